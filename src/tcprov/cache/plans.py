"""Save and load plans. Each is one JSON file, which is named after its key and its scope.

A plan is private to the release that saved it. Every other release ignores it.
"""

from __future__ import annotations

import json
import os
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import get_args

from tcprov import system
from tcprov.interpreters import own_path, package_folders
from tcprov.model import Plan, Request, Scope
from tcprov.report import FrozenDict, __version__

from . import file_states, hardware, keys, location, search_paths, volume

FAILURE_SECONDS = 300
_TOUCH_AFTER_SECONDS = 86400


def load(request: Request) -> Plan | None:
    """Return a cached plan that still holds for this request."""
    gpus, _ = hardware.fingerprint(request.environ)
    requests = [request]
    if not request.python:
        # A tcprov command in another environment may have checked this interpreter by its name.
        path = request.path or own_path()
        requests.append(replace(request, python=request.interpreter, path=path))
    for variant in requests:
        for file, plan in matching(variant, keys.key(variant, gpus)):
            if not is_expired(plan):
                _mark_as_used(file)
                return replace(plan, is_cached=True)
    return None


def matching(request: Request, key: str) -> Iterator[tuple[str, Plan]]:
    """Yield the file and the plan of each match, best first, whether it has expired or not."""
    roots = list(location.cache_roots(request))
    # The writable cache comes last in that list, and what it holds is newer than a read-only one.
    for root in reversed(roots):
        yield from _matching_in(root, request, key)
    # Another image may lack what no key shows, such as the C++ headers. So its result only spares a
    # start the smoke test, and never answers a caller that asks for proof.
    may_share = not request.only_reports and not request.options.strict
    shared = volume.own_files(request) if may_share else None
    for file, plan in _matching_in(shared, request, key) if shared else ():
        # Another container's tools may be in sight, but this one has no reason to trust them.
        if all(path.startswith(tuple(root + os.sep for root in roots)) for path in tools_of(plan)):
            yield file, plan


def _matching_in(root: str, request: Request, key: str) -> Iterator[tuple[str, Plan]]:
    for scope in get_args(Scope):
        wanted = _scoped_key(request, key, scope)
        found, plan = read(_path(root, wanted)) or (None, None)
        if plan and found == wanted and _still_holds(plan, request):
            yield _path(root, wanted), _with_current_search_paths(plan, request)


def tools_of(plan: Plan) -> list[str]:
    """Return the files in a cache of tcprov's that the plan needs."""
    paths = (file.path for file in plan.files if file.state)
    return [path for path in paths if f"/{location.LAYOUT}/tools/" in path.replace(os.sep, "/")]


def is_expired(plan: Plan) -> bool:
    # A date far ahead comes from a wrong clock, and must not keep a failure for ever.
    left = None if plan.expires is None else plan.expires - time.time()
    return left is not None and not 0 < left < 2 * FAILURE_SECONDS


def save(request: Request, key: str, root: str, plan: Plan) -> None:
    """Write the plan by one rename, and remove the plans of other scopes that it outdates."""
    scoped_key = _scoped_key(request, key, plan.scope)
    extended = (name for name in search_paths.VARIABLES if name in plan.report.env)
    plan = replace(
        plan,
        report=plan.report.replace(downloaded_bytes=0),
        based_on={name: request.environ.get(name, "") for name in extended},
    )
    body = json.dumps({"key": scoped_key, "plan": plan.to_dict()})[1:] + "\n"
    path = _path(root, scoped_key)
    system.make_folder(os.path.dirname(path))
    system.write_atomically(path, _header(body) + body)
    if plan.scope != "node":  # one node's trouble does not outdate what other nodes have shown
        for scope in get_args(Scope):
            if scope != plan.scope:
                with suppress(FileNotFoundError):
                    os.unlink(_path(root, _scoped_key(request, key, scope)))


def share(request: Request, key: str, root: str, plan: Plan) -> None:
    """Save a lasting success for other containers, or else remove the one that it outdates."""
    if plan.scope == "everywhere" and plan.expires is None:
        save(request, key, root, plan)
    elif plan.scope != "node":
        with suppress(FileNotFoundError):
            os.unlink(_path(root, key))


def read(path: str) -> tuple[str, Plan] | None:
    """Return the key and the plan in a file, or None if it is missing or cannot be used."""
    try:
        with open(path, encoding="utf-8") as file:
            header, body = file.readline(100), file.read(1 << 22)
        if header != _header(body):
            return None
        data = json.loads(header + body)
        return data["key"], Plan.from_dict(data["plan"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def name_of(key: str) -> str:
    """Return a short file name. The file holds its whole key, so a collision is only a miss."""
    data = key.encode()
    return f"{zlib.crc32(data):08x}{zlib.adler32(data):08x}"


def _path(root: str, key: str) -> str:
    return os.path.join(root, "receipts", name_of(key) + ".json")


def _header(body: str) -> str:
    return f'{{"release": "{__version__}", "crc32": "{zlib.crc32(body.encode()):08x}",\n'


def _scoped_key(request: Request, key: str, scope: Scope) -> str:
    if scope == "everywhere":
        return key
    key += keys.settings_hash(request)
    return key + keys.node(request) if scope == "node" else key


def _still_holds(plan: Plan, request: Request) -> bool:
    if plan.is_quick and request.smoke_test != "quick":
        return False
    if request.python and request.path:
        # A command knows no sys.path, so the key for a named interpreter does not cover it.
        found = package_folders(request.path)
        if any(plan.packages.get(name, folder) != folder for name, folder in found.items()):
            return False
    return all(file_states.is_current(*signature) for signature in plan.files)


def _with_current_search_paths(plan: Plan, request: Request) -> Plan:
    """Where a repair adds to PATH or its like, add the same to the value that it has now."""
    env = dict(plan.report.env)
    for name, former in plan.based_on.items():
        env[name] = search_paths.rebased(str(env[name]), former, request.environ.get(name, ""))
    return replace(plan, report=plan.report.replace(env=FrozenDict(env)))


def _mark_as_used(path: str) -> None:
    """Renew the file's date now and then, since plans that look unused are cleared away."""
    with suppress(OSError):
        if time.time() - os.stat(path).st_mtime > _TOUCH_AFTER_SECONDS:
            os.utime(path)
