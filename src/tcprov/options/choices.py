"""Who chose which option, so that a library's `activate()` undoes nobody else's choice.

A choice is `{option: (text, chooser)}`. The chooser is the operator (`run` or `env`), the hook's
installer, or the top-level package that called `activate()`. Children get them in TCPROV_CHOICES.
"""

from __future__ import annotations

import os
import sys

from tcprov import activation, quickjson, settings
from tcprov.system import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence
    from typing import Any

    from tcprov.settings import Settings

    Choices = Mapping[str, Sequence[str]]

VARIABLE = "TCPROV_CHOICES"
OPERATOR, HOOK, APPLICATION = "<operator>", "<hook>", "__main__"
_LASTING = (
    *("arch", "driver_cuda", "ptxas", "no_system", "fallback", "offline", "nvcc", "compat"),
    "no_workarounds",
)


def installed_hooks_options() -> Mapping[str, str] | None:
    """What `ensure --persist` stored; None where no hook is at work."""
    for finder in sys.meta_path:
        if type(finder).__module__ == "_tcprov_hook":
            return dict(vars(finder)["config"]["options"])
    return None


def inherited(hooks_options: Mapping[str, str]) -> Choices:
    """The choices made before this process began."""
    choices = {
        name: (text, HOOK)
        for name, text in hooks_options.items()
        if f"TCPROV_{name.upper()}" not in os.environ  # a variable set for this run beats them
    }
    try:
        handed_on = quickjson.loads(os.environ.get(VARIABLE, "{}"))
        choices.update(
            (n, (str(handed_on[n][0]), handed_on[n][1])) for n in _LASTING if n in handed_on
        )
    except (ValueError, TypeError, LookupError):
        pass
    if "arch" in choices or "driver_cuda" in choices:  # noqa: SIM102 (spares a warm call two stats)
        if native.has_gpu_device():
            # These described a GPU that was out of sight when they were chosen. Now one is here.
            return {name: choices[name] for name in choices if name not in ("arch", "driver_cuda")}
    return choices


def handed_on(made: Choices, carries_guard: bool) -> dict[str, str]:
    """Children need them for their guard, and must in any case obey the operator."""
    by_operator = any(chooser == OPERATOR for _, chooser in made.values())
    return {VARIABLE: quickjson.dumps(made)} if carries_guard or by_operator else {}


def may_change(caller: str, chooser: str) -> bool:
    return caller == chooser or (caller == APPLICATION and chooser != OPERATOR)


def made_by(chooser: str, names: Iterable[str], asked: Settings) -> Choices:
    """The values are taken as parsed, so that a relative path means the same in any folder."""
    choices = {}
    for name in names:
        value = getattr(asked, name, None)
        if name == "arch":
            value = " ".join(map(str, asked.arch))
        elif name == "driver_cuda" and value:
            value = ".".join(map(str, value))
        # A library says "none" to leave the choice to the application.
        is_abstention = value == "none" and chooser not in (OPERATOR, APPLICATION)
        if name in _LASTING and not is_abstention:
            choices[name] = (str(value), chooser)
    return choices


def settle(given: dict[str, Any], module: str, in_this_process: Choices) -> Settings:
    """The caller's options, where they undo nothing that another has chosen."""
    caller = module.replace("__mp_main__", APPLICATION).partition(".")[0]
    hooks_options = installed_hooks_options()
    asked = settings.read(**given)  # also refuses a bad option that is then overruled
    earlier = {**inherited(hooks_options or {}), **in_this_process}
    own = {
        name: value
        for name, value in given.items()
        if name not in earlier or may_change(caller, earlier[name][1])
    }
    in_force = activation.fallback_in_force()
    awaits_hook = hooks_options is not None and caller != APPLICATION
    if "fallback" in own and asked.fallback == "none" and (in_force or awaits_hook):
        del own["fallback"]
    options: dict[str, Any] = {name: text for name, (text, _) in earlier.items()}
    if "fallback" in given and "fallback" not in own and in_force:
        options["fallback"] = in_force
    options.update(own)
    if options != given:
        asked = settings.read(**options)
    return asked.replace(choices={**earlier, **made_by(caller, own, asked)})
