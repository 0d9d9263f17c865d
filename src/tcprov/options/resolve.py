"""Turn flags, arguments, earlier calls, variables and the hook's options into Options.

The first of these that has a value wins: a flag of `run` or `env`, an argument, an earlier call, a
variable, the hook. A flag or an argument of `activate()` becomes a choice, which lasts for later
calls, and which child processes get in TCPROV_CHOICES.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping
from typing import Any, Literal

from tcprov import activation, log
from tcprov.activation import CHOICES_VARIABLE
from tcprov.report import OptionError
from tcprov.system import native
from tcprov.versions import dotted

from .declared import DESCRIBE_GPU, LASTING, OPTIONS, Choices, Options
from .gpu_names import brand_in
from .parsing import switch

# Who made a choice: `run` or `env`, or a call of `activate()`. Saved variables hold the first word.
Chooser = Literal["<operator>", "<call>"]
OPERATOR: Chooser = "<operator>"
CALL: Chooser = "<call>"

_chosen_in_this_process: dict[str, Any] = {}


def is_disabled() -> bool:
    return bool(_from_variable("disable", switch))


def declines_hook() -> bool:
    return bool(_from_variable("no_persist", switch))


def resolve_options(
    arguments: Mapping[str, object],
    chooser: Chooser | None = None,
    *,
    inherits: bool = True,
    hook_options: Mapping[str, str] | None = None,
) -> Options:
    """Return the options in force. An argument that is None is left out.

    With a `chooser`, the arguments become lasting choices. With none they hold for this call alone,
    and so beat every choice. Without `inherits`, earlier choices are ignored.
    """
    # Every argument is parsed, so that a bad one is refused even if it is then overruled.
    given = {
        name: option.parse(arguments[name])
        for name, option in OPTIONS.items()
        if arguments.get(name) is not None
    }
    earlier = _earlier_choices() if inherits else {}
    stored = _usable(hook_options or {}, "the hook")
    fallback_to_keep = None
    if chooser == CALL:
        if given.get("fallback") == "none":
            fallback_to_keep = activation.fallback_in_force()
            if fallback_to_keep or hook_options is not None:  # the hook's fallback counts too
                del given["fallback"]
        given = _without_overruled(given, earlier)

    texts = {name: choice[0] for name, choice in earlier.items()}
    texts.update({"fallback": fallback_to_keep} if fallback_to_keep else {})
    values: dict[str, Any] = {}
    for name, option in OPTIONS.items():
        if name in given:
            values[name] = given[name]
        elif name in texts:
            values[name] = option.parse(texts[name])
        elif (value := _from_variable(name, option.parse)) is not None:
            values[name] = value
        elif name in stored:
            values[name] = option.parse(stored[name])

    # A GPU's name says more than its number, so a choice keeps the name.
    arch = texts.get("arch") or os.environ.get("TCPROV_ARCH") or stored.get("arch", "")
    if "arch" in given:
        words = arguments["arch"]
        arch = " ".join(map(str, words)) if isinstance(words, list | tuple | set) else str(words)
    values["arch_brand"] = brand_in(arch)

    chosen = {name: _as_text(name, given[name]) for name in LASTING if name in given}
    if "arch" in chosen and values["arch_brand"]:
        chosen["arch"] = arch
    if chooser == OPERATOR and given.get("strict"):
        chosen["fallback"] = "none"  # the hook would otherwise bring the fallback back
    choices = {**earlier, **{name: (text, chooser or CALL) for name, text in chosen.items()}}
    exports = CHOICES_VARIABLE in os.environ or bool(chooser and chosen)
    return Options(**values, choices=choices, exports_choices=exports)


def keep_for_later_calls(choices: Choices) -> None:
    _chosen_in_this_process.update(choices)


def options_of_installed_hook() -> Mapping[str, str] | None:
    """Return what `ensure --persist` stored, or None if no hook is at work in this process."""
    for finder in sys.meta_path:
        if type(finder).__module__ == "_tcprov_hook" and vars(finder)["config"]:
            return dict(vars(finder)["config"]["options"])
    return None


def only_lasting(stored: Mapping[str, str] | None) -> dict[str, str]:
    """Return the hook's options without those, such as `strict`, that only its programs obey."""
    return {name: text for name, text in (stored or {}).items() if name in LASTING}


def _from_variable(name: str, parse: Any) -> Any:
    variable = f"TCPROV_{name.upper()}"
    text = os.environ.get(variable, "").strip()
    try:
        return parse(text) if text else None
    except OptionError as error:
        raise OptionError(f"{variable}: {error}") from None


def _earlier_choices() -> Choices:
    """Return the choices of parent processes and of earlier calls. Later ones win."""
    try:
        exported = json.loads(os.environ.get(CHOICES_VARIABLE, "{}"))
        texts = {name: str(exported[name][0]) for name in LASTING if name in exported}
        usable = _usable(texts, CHOICES_VARIABLE)
        inherited = {name: (text, str(exported[name][1])) for name, text in usable.items()}
    except (ValueError, TypeError, LookupError):
        inherited = {}
    return {**inherited, **_chosen_in_this_process}


def _usable(stored: Mapping[str, str], holder: str) -> dict[str, str]:
    """Return the stored values that still hold, and warn of each that is no longer valid."""
    usable = {}
    for name, text in stored.items():
        # A real GPU overrides one that was described while none was here, as in an image build.
        if name not in OPTIONS or (name in DESCRIBE_GPU and native.has_gpu_device()):
            continue
        try:
            OPTIONS[name].parse(text)
            usable[name] = text
        except OptionError as error:
            message = f"The {name} that is stored in {holder} is ignored: {error}."
            log.warn_once(message, "option-ignored")
    return usable


def _without_overruled(given: dict[str, Any], earlier: Choices) -> dict[str, Any]:
    """Drop each argument for which `run` or `env` was given a flag, and warn if it differs."""
    flags = {name: text for name, (text, chooser) in earlier.items() if chooser == OPERATOR}
    for name in flags.keys() & given.keys():
        if given[name] not in (OPTIONS[name].parse(flags[name]), "none"):
            log.warn_once(
                f"{name}={_as_text(name, given[name])} is ignored, because `tcprov run` or "
                f"`tcprov env` chose {name}={flags[name]}.",
                "option-ignored",
            )
    return {name: value for name, value in given.items() if name not in flags}


def _as_text(name: str, value: Any) -> str:
    """Write a parsed value as text. A path is absolute by now, so it holds in any folder."""
    if name == "arch":
        return " ".join(map(str, value))
    return dotted(value) if name == "driver_cuda" else str(value)
