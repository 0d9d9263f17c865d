"""The served interpreter, its torch and its Triton."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tcprov.manifest import Version
from tcprov.process.children import Event, Result, Runner

from .facts import Lookup, Packages, Python, Torch, Triton


class SurveyFailed(Exception):
    def __init__(self, result: Result) -> None:
        super().__init__(result.last_words)
        self.timed_out = result.stopped == "timeout"


def _release(version: str) -> Version:
    return tuple(int(part) for part in re.findall(r"\d+", version)[:2])


def _torch(found: Event) -> Torch | None:
    if "folder" not in found:
        return None
    wants = found["wants_triton"]
    return Torch(
        found["folder"],
        found["version"],
        _release(found["version"]),
        _release(found["cuda"]) if found["cuda"] else None,
        found["other_platform"],
        (wants[0], wants[1]) if wants else None,
        found["has_bytecode"],
    )


def _triton(result: Result, gpus: Sequence[int]) -> Triton | None:
    found = result.event("triton") or {}
    if "folder" not in found:
        return None
    asked = result.event("ask_triton") or {"error": f"the import {result.ending}"}
    targets = result.event("ask_targets") or {}
    build = result.event("ask_build") or {}
    unknown = [None] * len(gpus)
    lookups = map(
        Lookup,
        asked.get("variables", unknown),
        asked.get("defaults", unknown),
        targets.get("targets", unknown),
    )
    libcuda_folders = build.get("libcuda_folders")
    return Triton(
        found["folder"],
        found["version"],
        _release(found["version"]),
        tuple(found["owners"]),
        tuple(found["backends"]),
        asked.get("error") if gpus else None,
        result.stopped == "timeout",
        tuple(zip(gpus, lookups, strict=True)),
        None if libcuda_folders is None else tuple(libcuda_folders),
        build.get("links_soname", False),
        tuple(build.get("includes", ())),
    )


def find_packages(runner: Runner, gpus: Sequence[int], variables: Sequence[str]) -> Packages:
    """Triton is asked how it finds ptxas for `gpus`; `variables` are those it may read."""
    result = runner.probe("list_packages", {"gpus": gpus, "variables": variables}).result()
    python, torch = result.event("python"), result.event("torch")
    if not python or "error" in python or torch is None or result.event("triton") is None:
        raise SurveyFailed(result)
    return Packages(
        Python(
            tuple(python["version"]),
            python["abi"],
            python["prefix"],
            python["include"],
            tuple(python["path"]),
        ),
        _torch(torch),
        _triton(result, gpus),
        torch.get("error"),
    )
