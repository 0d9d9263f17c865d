"""Turn arguments, earlier choices and TCPROV_* variables into Options, for every way in.

An option that someone passes to `activate()`, `run` or `env`, or stores with the hook, becomes a
choice: it lasts for later calls, and child processes get it in TCPROV_CHOICES. Each choice records
who made it, so that a library's `activate()` cannot undo what the application or operator chose.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping
from typing import Any

from . import activation, log
from .activation import CHOICES_VARIABLE
from .gpu_names import brand_in
from .model import Choices, Options
from .parsing import PARSERS, switch
from .report import OptionError
from .system import native
from .versions import dotted

# Any other chooser is the top-level package of a library.
OPERATOR, HOOK, APPLICATION = "<operator>", "<hook>", "__main__"
_CHOOSER_NAMES = {
    OPERATOR: "`tcprov run` or `tcprov env`",
    HOOK: "`tcprov ensure --persist`",
    APPLICATION: "the main program",
}
# The other options, such as `strict`, hold for one call.
_LASTING = (
    *("arch", "driver_cuda", "ptxas", "no_system", "fallback", "offline", "nvcc", "compat"),
    *("no_workarounds", "kernel_cache"),
)

_chosen_in_this_process: dict[str, Any] = {}


def is_disabled() -> bool:
    return bool(_from_variable("disable", switch))


def declines_hook() -> bool:
    return bool(_from_variable("no_persist", switch))


def resolve_options(
    arguments: Mapping[str, object],
    chooser: str | None = APPLICATION,
    *,
    is_lasting: bool = False,
    inherits: bool = True,
    hook_options: Mapping[str, str] | None = None,
) -> Options:
    """Return the options in force. An argument beats a choice, and a choice beats a variable.

    An argument that is None is left out. The others are recorded as choices of `chooser`, if there
    is one. With `is_lasting` they will outlive this call, so they may not undo another's choice.
    """
    # Every argument is parsed, so that a bad one is refused even if it is then overruled.
    given = {
        name: PARSERS[name](arguments[name]) for name in PARSERS if arguments.get(name) is not None
    }
    earlier = _earlier_choices(hook_options or {}) if inherits else {}
    if chooser and not is_lasting:
        earlier = {name: choice for name, choice in earlier.items() if name in _LASTING}

    if chooser and is_lasting:
        if given.get("fallback") == "none" and _keeps_fallback(chooser, hook_options):
            del given["fallback"]
        given = _without_overruled(given, chooser, earlier)

    values: dict[str, Any] = {}
    for name, parse in PARSERS.items():
        if name in given:
            values[name] = given[name]
        elif name == "fallback" and arguments.get(name) and activation.fallback_in_force():
            values[name] = parse(activation.fallback_in_force())  # the argument was overruled
        elif name in earlier:
            values[name] = parse(earlier[name][0])
        elif (value := _from_variable(name, parse)) is not None:
            values[name] = value

    own = dict(_as_choices(given, chooser)) if chooser else {}
    if chooser == OPERATOR and given.get("strict"):
        own["fallback"] = ("none", OPERATOR)  # the hook would otherwise bring the fallback back
    # A GPU's name says more than its number, so the choice keeps the name.
    named = earlier["arch"][0] if "arch" in earlier else os.environ.get("TCPROV_ARCH", "")
    if "arch" in given:
        words = arguments["arch"]
        named = " ".join(map(str, words)) if isinstance(words, list | tuple | set) else str(words)
    values["arch_brand"] = brand_in(named)
    if "arch" in own and values["arch_brand"]:
        own["arch"] = (named, own["arch"][1])
    choices = {**earlier, **own}
    exports = CHOICES_VARIABLE in os.environ or (is_lasting and bool(own))
    return Options(**values, choices=choices, exports_choices=exports)


def keep_for_later_calls(choices: Choices) -> None:
    _chosen_in_this_process.update(choices)


def options_of_installed_hook() -> Mapping[str, str] | None:
    """Return what `ensure --persist` stored, or None if no hook is at work in this process."""
    for finder in sys.meta_path:
        if type(finder).__module__ == "_tcprov_hook" and vars(finder)["config"]:
            return dict(vars(finder)["config"]["options"])
    return None


def _from_variable(name: str, parse: Any) -> Any:
    variable = f"TCPROV_{name.upper()}"
    text = os.environ.get(variable, "").strip()
    try:
        return parse(text) if text else None
    except OptionError as error:
        raise OptionError(f"{variable}: {error}") from None


def _earlier_choices(hook_options: Mapping[str, str]) -> Choices:
    """Return the choices of the hook, of parent processes and of earlier calls. Later ones win."""
    inherited = {
        name: (text, HOOK)
        for name, text in hook_options.items()
        if f"TCPROV_{name.upper()}" not in os.environ  # a variable set for this run beats the hook
    }
    try:
        exported = json.loads(os.environ.get(CHOICES_VARIABLE, "{}"))
        for name in filter(exported.__contains__, _LASTING):
            inherited[name] = (str(exported[name][0]), str(exported[name][1]))
    except (ValueError, TypeError, LookupError, AttributeError):
        pass
    if native.has_gpu_device():
        # These two described a GPU that was absent when they were chosen, as in an image build.
        inherited.pop("arch", None)
        inherited.pop("driver_cuda", None)
    return {**inherited, **_chosen_in_this_process}


def _keeps_fallback(chooser: str, hook_options: Mapping[str, str] | None) -> bool:
    """Return whether a fallback is in force or awaited, which `fallback="none"` must not lift."""
    awaits_hook = hook_options is not None and chooser != APPLICATION
    return chooser != OPERATOR and (bool(activation.fallback_in_force()) or awaits_hook)


def _without_overruled(given: dict[str, Any], chooser: str, earlier: Choices) -> dict[str, Any]:
    """Drop each argument that would undo another's choice, and warn if its value differs."""
    allowed = {}
    for name, value in given.items():
        text, owner = earlier.get(name, ("", chooser))
        if owner == chooser or (chooser == APPLICATION and owner != OPERATOR):
            allowed[name] = value
        elif value != PARSERS[name](text) and not _leaves_choice_open(value, chooser):
            log.warn_once(
                f"{name}={_as_text(name, value)} from {_describe(chooser)} is ignored, because "
                f"{_describe(owner)} chose {name}={text}."
            )
    return allowed


def _describe(chooser: str) -> str:
    return _CHOOSER_NAMES.get(chooser, f"the package {chooser}")


def _leaves_choice_open(value: object, chooser: str) -> bool:
    """A library passes `fallback="none"` to leave the choice of backend to the application."""
    return value == "none" and chooser not in (OPERATOR, APPLICATION)


def _as_choices(given: Mapping[str, Any], chooser: str) -> Choices:
    return {
        name: (_as_text(name, value), chooser)
        for name, value in given.items()
        if name in _LASTING and not _leaves_choice_open(value, chooser)
    }


def _as_text(name: str, value: Any) -> str:
    """Write a parsed value as text. A path is absolute by now, so it holds in any folder."""
    if name == "arch":
        return " ".join(map(str, value))
    return dotted(value) if name == "driver_cuda" else str(value)
