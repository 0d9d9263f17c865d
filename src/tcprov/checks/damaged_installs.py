"""Find files of torch or Triton that are missing, changed, or left over from another release.

The contents are compared after a failure that nothing else explains. A dry run, as `doctor` makes,
always compares the names. tcprov changes no package, so each finding gives the commands to run.
"""

from __future__ import annotations

import os
from dataclasses import replace

from tcprov.activation.known_errors import signatures
from tcprov.detect import installed_files
from tcprov.detect.installed_files import Comparison
from tcprov.report import Finding, error, warning
from tcprov.system import native

from . import hints
from .context import CheckResult, Context, depending_on, noting, with_findings
from .notes import Withdrawn

_TITLES = {"torch": "torch", "triton": "Triton"}
# A finding with one of these codes can come from damage to the packages beside it.
_SYMPTOMS = {
    **dict.fromkeys(("torch-missing", "torch-broken", "eager-fails"), ("torch",)),
    **dict.fromkeys(("triton-missing", "triton-hidden", "triton-broken"), ("triton",)),
    "smoke-failed": ("triton",),
    "inductor-fails": ("torch", "triton"),
}
# The message of such a finding would only mislead beside the damage.
_NOT_FOUND = ("torch-missing", "triton-missing", "triton-hidden")
_NAMED_FILES = 5
_FILE_COMMANDS = {"Linux": ("rm", "mv"), "Windows": ("del", "move")}


def check(context: Context) -> CheckResult:
    result, faults = CheckResult(), context.so_far.faults
    unexplained = list(dict.fromkeys(f.finding for f in faults if _is_unexplained(f.finding)))
    for package in _TITLES:
        symptom = next((f for f in unexplained if package in _SYMPTOMS[f.code]), None)
        damage = _damage(context, package, symptom) if symptom or context.request.dry_run else None
        if damage and symptom and _may_explain(damage, symptom):
            unexplained.remove(symptom)
            result += _in_place_of(context, symptom, damage)
        elif damage:
            finding = warning("install-damaged", _described(damage), _cure(context, damage))
            result += with_findings(finding)
    return result


def _is_unexplained(finding: Finding) -> bool:
    known = signatures.known_cause(finding.message)
    has_other_cause = known and known.code not in (*_SYMPTOMS, "install-damaged", "triton-mismatch")
    lies_outside = hints.outside_cause(finding.message) or hints.blames_variable(finding)
    return finding.code in _SYMPTOMS and not has_other_cause and not lies_outside


def _may_explain(damage: Comparison, symptom: Finding) -> bool:
    """Return whether to blame the damage. Most stray files are never imported, and do no harm."""
    if damage.missing or damage.changed or symptom.code in _NOT_FOUND:
        return True
    known = signatures.known_cause(symptom.message)
    is_named = any(file in symptom.message for file in damage.leftover)
    return is_named or (known is not None and known.code == "install-damaged")


def _in_place_of(context: Context, symptom: Finding, damage: Comparison) -> CheckResult:
    """Give the symptom's faults the damage as their cause."""
    message = _described(damage)
    if symptom.code not in _NOT_FOUND:
        failure = symptom.message.replace(hints.UNKNOWN_CAUSE, "")
        message += f" That is probably the cause of this failure: {failure}"
    finding = error("install-damaged", message, _cure(context, damage))
    faults = [fault for fault in context.so_far.faults if fault.finding == symptom]
    renamed = tuple(replace(fault, finding=finding) for fault in faults)
    files = (*damage.leftover[:1], *damage.missing[:1], *damage.changed[:1])
    result = noting(*map(Withdrawn, faults)) + CheckResult((finding,), faults=renamed)
    return result + depending_on(*(damage.site / file for file in files))


def _damage(context: Context, package: str, symptom: Finding | None) -> Comparison | None:
    """Return those differences from the package's record that could matter, if there are any."""
    folders = _folders(context, package, has_failed=bool(symptom))
    compared = (installed_files.compare(folder, with_contents=bool(symptom)) for folder in folders)
    found = next(filter(None, compared), None)
    if not found:
        return None

    def is_needed(file: str) -> bool:
        # Slim images drop headers, tests and programs on purpose, and few programs miss them.
        is_named = symptom is not None and f"/{os.path.basename(file)}" in symptom.message
        return is_named or (installed_files.is_code(file) and "/test/" not in file)

    found = replace(found, missing=tuple(filter(is_needed, found.missing)))
    return found if found.missing or found.leftover or found.changed else None


def _folders(context: Context, package: str, has_failed: bool) -> list[str]:
    """Return the package's folder, or every place where it may be if it could not be imported."""
    machine = context.machine
    found = machine.torch if package == "torch" else machine.triton
    if found:
        return [found.folder]
    if package == "triton" and machine.hides_triton:
        return [machine.hides_triton]
    return [os.path.join(site, package) for site in machine.python.path] if has_failed else []


def _listed(files: tuple[str, ...]) -> str:
    # The file whose loss breaks the import comes first.
    shown = sorted(files, key=lambda file: (file.count("/"), not file.endswith("__init__.py")))
    more = f" and {len(files) - _NAMED_FILES} more" if len(files) > _NAMED_FILES else ""
    return ", ".join(shown[:_NAMED_FILES]) + more


def _described(damage: Comparison) -> str:
    sentences = [f"The {_TITLES[damage.package]} in {damage.site} is damaged."]
    if damage.missing:
        sentences.append(f"It lacks {_listed(damage.missing)}.")
    if damage.leftover:
        sentences.append(f"It holds {_listed(damage.leftover)}, which no installed package lists.")
    if damage.changed:
        sentences.append(f"Its installer wrote other contents into {_listed(damage.changed)}.")
    return " ".join(sentences)


def _cure(context: Context, damage: Comparison) -> str:
    delete, rename = _FILE_COMMANDS[native.NAME]
    has_many_leftovers = len(damage.leftover) > _NAMED_FILES
    commands = []
    if has_many_leftovers:
        # The folder is only moved, since the same build may no longer be on any index.
        folder = str(damage.site / damage.package)
        commands.append(f"{rename} {native.quoted(folder)} {native.quoted(f'{folder}.damaged')}")
    elif damage.leftover:
        paths = (native.quoted(str(damage.site / file)) for file in damage.leftover)
        commands.append(f"{delete} {' '.join(paths)}")
    needs_reinstall = damage.missing or damage.changed or has_many_leftovers
    if needs_reinstall:
        commands.append(_reinstall(context, damage))
    cure = f"run `{' && '.join(commands)}`"
    if needs_reinstall and "+" in damage.owner.version:
        cure = f"with the package index that this build came from, {cure}"
    return f"{cure}. A reinstall alone leaves such files in place." if damage.leftover else cure


def _reinstall(context: Context, damage: Comparison) -> str:
    """Return the command that installs the same release again, in the checked environment."""
    name, version, installer = damage.owner
    if installer == "conda":
        prefix = native.quoted(context.machine.python.prefix)
        return f"conda install --force-reinstall -p {prefix} {name}={version}"
    python = native.quoted(context.request.interpreter)
    pip = f"uv pip install --python {python}" if installer == "uv" else f"{python} -m pip install"
    requirement = native.quoted(f"{name}=={version}" if version else name)
    return f"{pip} --force-reinstall --no-deps {requirement}"
