"""`ensure` and `activate`: recall or work out a result, then fit it to this process."""

from __future__ import annotations

import os
import sys

from tcprov import settings
from tcprov.cache import keys, plans
from tcprov.environment.changes import Result, fit_to_process
from tcprov.system import native

from . import activation
from .report import Finding, OptionError, Report, ToolchainError, info, warning

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from tcprov.options.choices import Choices
    from tcprov.settings import Settings

    from .activation import ClientRequest, Response

_choices: Choices = {}  # made by earlier calls of `activate` in this process


def ensure(
    *,
    arch: str | Sequence[str] | None = None,
    driver_cuda: str | None = None,
    python: str | os.PathLike[str] | None = None,
    ptxas: str | os.PathLike[str] | None = None,
    no_system: bool | None = None,
    fallback: str | None = None,
    strict: bool | None = None,
    offline: bool | None = None,
    nvcc: bool | None = None,
    compat: str | None = None,
    require_gpu: bool | None = None,
    no_workarounds: bool | None = None,
    refresh: bool = False,
    dry_run: bool = False,
) -> Report:
    """Detect, repair, prove and remember. This process is left as it is.

    An option left out defers to its TCPROV_* variable. Raises OptionError, a ValueError, for a bad
    option, and ToolchainError only under `strict` or `require_gpu`.
    """
    from tcprov.options import choices

    if settings.is_disabled():
        return disabled_report()
    given = _given(
        arch=arch,
        driver_cuda=driver_cuda,
        ptxas=ptxas,
        no_system=no_system,
        fallback=fallback,
        strict=strict,
        offline=offline,
        nvcc=nvcc,
        compat=compat,
        require_gpu=require_gpu,
        no_workarounds=no_workarounds,
    )
    python = python or (settings.default_python() or [None])[0]
    asked = settings.read(python, refresh, dry_run, **given)
    path = None if asked.python else settings.own_path()
    asked = asked.replace(path=path, choices=choices.made_by(choices.APPLICATION, given, asked))
    return _resolve_aloud(asked).report


def activate(
    *,
    arch: str | Sequence[str] | None = None,
    driver_cuda: str | None = None,
    ptxas: str | os.PathLike[str] | None = None,
    no_system: bool | None = None,
    fallback: str | None = None,
    strict: bool | None = None,
    offline: bool | None = None,
    nvcc: bool | None = None,
    compat: str | None = None,
    require_gpu: bool | None = None,
    no_workarounds: bool | None = None,
    refresh: bool = False,
) -> Report:
    """`ensure()` for this interpreter; then apply the repairs here, and guard the compiles."""
    global _choices
    caller = str(sys._getframe().f_back and sys._getframe(1).f_globals.get("__name__"))
    given = _given(
        arch=arch,
        driver_cuda=driver_cuda,
        ptxas=ptxas,
        no_system=no_system,
        fallback=fallback,
        strict=strict,
        offline=offline,
        nvcc=nvcc,
        compat=compat,
        require_gpu=require_gpu,
        no_workarounds=no_workarounds,
        refresh=refresh or None,
    )
    with activation.lock():
        if settings.is_disabled():
            return disabled_report()
        if given or _choices or "TCPROV_CHOICES" in os.environ or "_tcprov_hook" in sys.modules:
            from tcprov.options.choices import settle

            asked = settle(given, caller, _choices)
        else:
            asked = settings.read()
        if "torch" in sys.modules:
            from .activation import driver

            asked = asked.replace(loaded_libcuda=driver.loaded())
        quick = keys.allows_quick_proof(asked)
        result = _resolve_aloud(asked.replace(path=settings.own_path(), quick=quick))
        _choices = asked.choices or {}
        activation.apply(result.report.env, result.guard_config, answer)
    return result.report


def _given(**options: object) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def answer(question: ClientRequest, python: str | None = None) -> Response:
    """Check the toolchain as a running program has it, for its hook or its guard."""
    from tcprov.options import choices

    earlier = {**choices.inherited(question["options"]), **_choices}
    options: dict[str, Any] = {name: text for name, (text, _) in earlier.items()}
    if question["fallback"]:  # the guard asks, and has its own way to fail and to say so
        options.update(fallback=question["fallback"], strict=False, require_gpu=False)
    asked = settings.read(python, question["refresh"], **options)
    asked = asked.replace(
        environ={**asked.environ, **question["variables"]},
        path=question["path"] or None,
        choices=earlier,
        needs_cpp=question["needs_cpp"],
        suspects=question["suspects"],
        loaded_libcuda=question["libcuda"],
        failed_ptxas=() if asked.ptxas else tuple(question.get("failed_ptxas", ())),
    )
    if not question["fallback"]:
        asked = asked.replace(quick=keys.allows_quick_proof(asked))
    if question["only_recall"]:
        result = _recalled(asked, keys.hardware(asked.environ)[0]) or Result(
            Report("unchecked", None)
        )
    elif question["fallback"]:
        result = resolve(asked)
    else:
        result = _resolve_aloud(asked)
    return {"report": result.report.to_dict(), "orders": result.guard_config}


def disabled_report() -> Report:
    return _unchecked(info("disabled", "TCPROV_DISABLE is set, so tcprov did nothing."))


def _unchecked(finding: Finding) -> Report:
    has_torch = "torch" in sys.modules or "torch" in settings.package_folders()
    return Report("unchecked", "inductor" if has_torch else None, findings=(finding,))


def warn_of_retired_options(asked: Settings) -> None:
    if asked.asked_for_cudagraphs:
        from .activation import messages

        messages.warn_once(messages.CUDAGRAPHS_RETIRED)


def _resolve_aloud(asked: Settings) -> Result:
    warn_of_retired_options(asked)
    result = resolve(asked)
    is_refused = result.is_refused_by(asked)
    if result.is_new or result.needs_warning or is_refused:
        from . import log, wording

        if is_refused:
            raise ToolchainError(wording.summary(result, "none", asked.dry_run), result.report)
        text = wording.summary(result, asked.fallback, asked.dry_run)
        if result.needs_warning:
            log.warn(text)
        else:
            log.announce(text)
    return result


def unserved(asked: Settings) -> Report | None:
    """The answer where no probe can or should run."""
    if getattr(sys, "frozen", False) and not asked.python:
        message = "This is a frozen application, so there is no interpreter to test Triton with."
        hint = "ship ptxas and Triton's sources with it, or compile with backend='aot_eager'."
        return _unchecked(warning("frozen-application", message, hint))
    name = native.unserved_name()
    if name:
        message = f"This is {name}. tcprov provisions only Linux and Windows, with NVIDIA GPUs."
        return _unchecked(info("platform-not-provisioned", message))
    return None


def _recalled(asked: Settings, hardware: object) -> Result | None:
    receipt = plans.recall(asked, keys.key(asked, hardware))
    if not receipt and not asked.python:
        # A command that is installed elsewhere may have served this interpreter.
        named = asked.replace(python=asked.interpreter, path=asked.path or settings.own_path())
        receipt = plans.recall(named, keys.key(named, hardware))
    return fit_to_process(receipt, asked, is_new=False) if receipt else None


def resolve(asked: Settings) -> Result:
    """Raises only for a bad option: whatever else goes wrong, the program must go on."""
    result = _found(asked)
    if asked.require_gpu:
        from .engine import gpu_gate

        return gpu_gate.checked(result, asked)
    return result


def _found(asked: Settings) -> Result:
    report = unserved(asked)
    if report:
        return Result(report)
    try:
        hardware, is_exact = keys.hardware(asked.environ)
        result = None if asked.refresh or asked.dry_run else _recalled(asked, hardware)
        if result:
            return result
        from .engine import coldstart

        return fit_to_process(coldstart.work_out(asked, hardware, is_exact), asked, is_new=True)
    except OptionError:
        raise
    except Exception as error:
        from . import wording

        return Result(_unchecked(wording.crashed("the toolchain", error)))
