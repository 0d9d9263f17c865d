"""Decide what `tcprov ensure` does about the hook, and tell the user."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any

from tcprov import hook
from tcprov.interpreters import lasting_interpreter
from tcprov.model import Request
from tcprov.options.declared import DESCRIBE_GPU, FLAGS
from tcprov.system import native

from . import flags

# A hook with no options would download, patch, fall back or choose a ptxas against these flags.
_AGAINST_PLAIN_HOOK = ("offline", "no_workarounds", "fallback", "ptxas")
HOW_TO_RENEW = "`tcprov ensure` renews it, and keeps its options."
_HOW_TO_USE = (
    "To get the repairs, start your program with `tcprov run -- python train.py`, or call "
    "tcprov.activate() in it."
)


def environment_of(request: Request) -> hook.Environment:
    """Return the environment in which this request's hook belongs."""
    python = lasting_interpreter(request.interpreter)
    is_own = not request.python and python == request.interpreter
    return hook.Environment.own() if is_own else hook.Environment.of(python)


def installed_hook(request: Request) -> hook.Hook | None:
    return hook.find(environment_of(request))


def options_to_store(request: Request, chosen: Mapping[str, Any]) -> dict[str, str]:
    """Return the flags that a hook can keep, as text that means the same in any folder."""
    given = flags.given(chosen)
    parsed = {
        name: getattr(request.options, name) for name in ("ptxas", "kernel_cache", "fallback")
    }
    values = {**given, **parsed, "arch": " ".join(given.get("arch", ()))}
    return {name: str(values[name]) for name in FLAGS if name in given and values[name]}


def not_kept(options: Mapping[str, str], stored: Mapping[str, str]) -> list[str]:
    """Return the names of the options that a hook with the `stored` ones would not follow."""
    return [name for name, value in options.items() if stored.get(name) != value]


def install(request: Request, options: Mapping[str, str]) -> str:
    """Install the hook with these options, and return the line that says so."""
    return _announced("Installed", hook.install(lasting_interpreter(request.interpreter), options))


def by_default(request: Request, installed: hook.Hook | None, options: Mapping[str, str]) -> str:
    """Install or renew the hook where a plain `ensure` may. Return what to say, which may be ""."""
    if installed and not _needs_renewal(installed):
        return _with_options_not_kept("", options, installed)
    environment = installed.environment if installed else environment_of(request)
    refusal = _reason_to_leave_alone(environment, bool(installed), options)
    if not refusal:
        try:
            new = hook.install(environment.python, installed.options if installed else {})
            fault = new.fault()
            if not fault:
                line = _announced("Renewed" if installed else "Installed", new)
                return _with_options_not_kept(line, options, new)
            if not installed:
                hook.remove(environment)
            refusal = fault
        except OSError as error:
            refusal = f"{environment.site} cannot be written ({error.strerror})"
    if installed:
        return f"warning: The hook is outdated, and was not renewed: {refusal}.\n{_HOW_TO_USE}"
    return f"The hook was not installed: {refusal}.\n{_HOW_TO_USE}"


def left_alone(installed: hook.Hook | None, has_repairs: bool) -> str:
    """Return what to say when the user has declined the hook, which may be ""."""
    fault = installed and _needs_renewal(installed) and installed.fault()
    if fault:
        return f"warning: The hook does not work: {fault}. {HOW_TO_RENEW}"
    return _HOW_TO_USE if has_repairs and not installed else ""


def _needs_renewal(installed: hook.Hook) -> bool:
    # Trying the hook takes a process. That is spared where the hook runs this very tcprov.
    runs_another = installed.config.get("python") != sys.executable
    return installed.is_outdated or (runs_another and bool(installed.fault()))


def _reason_to_leave_alone(
    environment: hook.Environment, has_hook: bool, options: Mapping[str, str]
) -> str | None:
    against = [name for name in _AGAINST_PLAIN_HOOK if name in options]
    if against and not has_hook:
        return f"it would act against {_as_flags(against)}. Add --persist to store that with it"
    if not environment.is_virtual and str(environment.site) != environment.site_with_tcprov:
        return (
            f"{environment.python} is not in a venv or a conda environment. "
            "Add --persist to install it there anyway"
        )
    if os.stat(environment.site).st_uid != native.user_id():
        return f"{environment.site} belongs to another user"
    return None


def _announced(verb: str, new: hook.Hook) -> str:
    site, undo = new.environment.site, "`tcprov hook remove` removes it."
    return f"{verb} the hook in {site}, so every program there gets the repairs. {undo}"


def _with_options_not_kept(line: str, options: Mapping[str, str], kept_by: hook.Hook) -> str:
    # The hook sees the real GPU, so it has no need of the flags that describe one.
    lost = [name for name in not_kept(options, kept_by.options) if name not in DESCRIBE_GPU]
    note = f"The hook does not keep {_as_flags(lost)}. Add --persist if it should." if lost else ""
    return "\n".join(filter(None, [line, note]))


def _as_flags(names: list[str]) -> str:
    return " and ".join(map(flags.spelling, names))
