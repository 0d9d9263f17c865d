"""Read the manifest: the tools to download, each Triton release's rules, and advisories."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from tcprov.versions import dotted, parse_version

from .report import OptionError
from .versions import Version

FORMAT = 1
MAX_BYTES = 8 << 20

T = TypeVar("T")


def within(version: Version, low: Version, high: Version | None) -> bool:
    """Return whether the version lies in this range, ends included.

    A short upper end covers all of its patches, so 12.9.86 is within 12 to 12.9.
    """
    return low <= version and (high is None or version[: len(high)] <= high)


@dataclass(frozen=True)
class Member:
    """A file inside a wheel, and where its deflate stream lies."""

    name: str
    path: str
    offset: int
    packed: int
    size: int
    sha256: str


@dataclass(frozen=True)
class Artifact:
    package: str | None  # None for one of NVIDIA's archives
    file: str  # for an archive or a conda package, its path within the source
    size: int
    sha256: str
    unpacked: int
    members: tuple[Member, ...] = ()  # if any are given, only these files are needed

    @property
    def kind(self) -> Literal["wheel", "archive", "conda"]:
        if self.file.endswith(".conda"):
            return "conda"
        return "wheel" if self.package else "archive"

    @property
    def filename(self) -> str:
        return self.file.rsplit("/", 1)[-1]


@dataclass(frozen=True)
class Tool:
    name: str
    machine: str
    version: Version
    targets: frozenset[str]
    options: tuple[tuple[Artifact, ...], ...]  # each is a set of packages that makes the tool
    # What a compatibility driver serves. Both are empty in a manifest that does not say.
    branches: tuple[int, ...] = ()  # of the kernel's driver, such as 570
    brands: tuple[str, ...] = ()  # of GPU, such as "tesla"

    def __str__(self) -> str:
        return f"{self.name} {dotted(self.version)}"

    @property
    def size(self) -> int:
        """The size of the tool's program, or 0 if the manifest does not know it."""
        return next((member.size for member in self.options[0][0].members), 0)

    @property
    def options_to_try(self) -> list[tuple[Artifact, ...]]:
        """The options in the order to download them, with NVIDIA's archives last."""
        return sorted(self.options, key=lambda option: option[0].kind == "archive")

    @property
    def download_size(self) -> int:
        parts = self.options_to_try[0]
        return sum(sum(member.packed for member in part.members) or part.size for part in parts)


@dataclass(frozen=True)
class SecondPtxas:
    variable: str
    bundled: Version
    from_gpu: int


@dataclass(frozen=True)
class TritonRules:
    release: Version
    torch: tuple[Version, ...]
    bundled: Version
    second: SecondPtxas | None
    accepts: tuple[Version, Version | None]
    newest_gpu: int
    missing_gpus: frozenset[int]
    quirks: frozenset[str]

    def knows_gpu(self, capability: int) -> bool:
        return capability <= self.newest_gpu and capability not in self.missing_gpus


@dataclass(frozen=True)
class Advisory:
    summary: str
    source: str
    ptxas: tuple[tuple[Version, Version | None], ...]
    triton: tuple[Version, Version | None]
    gpus: tuple[int, int | None]
    reproduced: bool
    is_packed_add: bool  # this is the first fault in tcprov's table of workarounds

    def covers_gpu(self, capability: int) -> bool:
        return self.gpus[0] <= capability <= (self.gpus[1] or capability)

    def applies(self, ptxas: Version, triton: Version, capability: int) -> bool:
        is_listed = any(within(ptxas, *span) for span in self.ptxas)
        return is_listed and within(triton, *self.triton) and self.covers_gpu(capability)


@dataclass(frozen=True)
class Manifest:
    tools: tuple[Tool, ...]
    triton: tuple[TritonRules, ...]
    advisories: tuple[Advisory, ...]

    def releases(self, name: str, machine: str) -> list[Tool]:
        """Return a tool's releases, oldest first.

        A Jetson gets the Arm server build of any release that has no build for Jetsons.
        """
        machines = ("aarch64", machine) if machine == "jetson" else (machine,)
        by_version = {
            tool.version: tool
            for wanted in machines
            for tool in self.tools
            if (tool.name, tool.machine) == (name, wanted)
        }
        return [by_version[version] for version in sorted(by_version)]

    def find(self, name: str, machine: str, version: Version = ()) -> Tool:
        """Return the last release that starts with `version`, or raise OptionError."""
        releases = self.releases(name, machine)
        matching = [tool for tool in releases if tool.version[: len(version)] == version]
        if matching:
            return matching[-1]
        if machine == "windows" and not releases:
            raise OptionError(f"tcprov provides {name} on Linux only")
        patches = [tool.version for tool in releases if tool.version[:2] == version[:2]]
        known = dict.fromkeys(map(dotted, patches or [tool.version[:2] for tool in releases]))
        wanted = f"{name} {dotted(version)}".strip()
        raise OptionError(
            f"there is no {wanted} for {machine}; known: {', '.join(known) or 'none'}"
        )

    def rules_for(self, triton: Version) -> TritonRules:
        """Return this Triton's rules.

        A release that is not listed gets those of the one before it.
        """
        earlier = [rules for rules in self.triton if rules.release <= triton[:2]]
        return earlier[-1] if earlier else self.triton[0]


def load(path: str) -> Manifest:
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES >> 20} MB")
        data = json.loads(content)
        if data["format"] != FORMAT:
            raise ValueError(f"its format is {data['format']!r}, and this tcprov reads {FORMAT}")
        triton = sorted(map(_triton_rules, data["triton"]), key=lambda rules: rules.release)
        if not triton:
            raise ValueError("it lists no Triton release")
        advisories = tuple(map(_advisory, data["advisories"]))
        return Manifest(tuple(map(_tool, data["tools"])), tuple(triton), advisories)
    except KeyError as error:
        cause = f"the field {error} is missing"
    except (OSError, ValueError, TypeError, AttributeError, RecursionError) as error:
        cause = getattr(error, "strerror", None) or str(error)
    raise OptionError(
        f"cannot use the manifest {path} ({cause}): "
        "set TCPROV_MANIFEST to a whole manifest, or unset it for the shipped one"
    )


def _version(text: str) -> Version:
    version = parse_version(text)
    if version is None:
        raise ValueError(f"{text!r} is not a version")
    return version


def _number(value: Any) -> int:
    if not isinstance(value, int) or value < 0:
        raise ValueError(f"{value!r} is not a whole number")
    return value


def _matching(pattern: str, what: str, text: str) -> str:
    if not re.fullmatch(pattern, text):
        raise ValueError(f"{text!r} is not {what}")
    return text


def _hash(text: str) -> str:
    return _matching("[0-9a-f]{64}", "a SHA-256 hash", text.lower())


def _name(text: str) -> str:
    return _matching(r"\w[\w.+-]*(/\w[\w.+-]*)*", "a plain relative name", text)


def _span(pair: Any, parse: Callable[[Any], T]) -> tuple[T, T | None]:
    low, high = pair
    return parse(low), None if high is None else parse(high)


def _member(data: Any) -> Member:
    offset, packed, size = (_number(data[name]) for name in ("offset", "packed", "size"))
    return Member(_name(data["name"]), data["path"], offset, packed, size, _hash(data["sha256"]))


def _artifact(data: Any) -> Artifact:
    package = _name(data["package"]) if "package" in data else None
    size, unpacked = _number(data["size"]), _number(data["unpacked"])
    members = tuple(map(_member, data.get("members", ())))
    return Artifact(package, _name(data["file"]), size, _hash(data["sha256"]), unpacked, members)


def _tool(data: Any) -> Tool:
    options = tuple(tuple(map(_artifact, option)) for option in data["options"])
    if not options or not all(options):
        raise ValueError(f"{data['name']} {data['version']} has no files")
    targets = frozenset(map(_name, data["targets"] if data["name"] == "ptxas" else ()))
    name, machine = _name(data["name"]), _name(data["machine"])
    branches = tuple(map(_number, data.get("branches", ())))
    brands = tuple(map(_name, data.get("brands", ())))
    return Tool(name, machine, _version(data["version"]), targets, options, branches, brands)


def _triton_rules(data: Any) -> TritonRules:
    second = data.get("second")
    if second is not None:
        variable = _name(second["variable"])
        second = SecondPtxas(variable, _version(second["bundled"]), _number(second["from_gpu"]))
    return TritonRules(
        _version(data["release"]),
        tuple(map(_version, data["torch"])),
        _version(data["bundled"]),
        second,
        _span(data["accepts"], _version),
        _number(data["newest_gpu"]),
        frozenset(map(_number, data.get("missing_gpus", ()))),
        frozenset(data.get("quirks", ())),
    )


def _advisory(data: Any) -> Advisory:
    return Advisory(
        str(data["summary"]),
        str(data["source"]),
        tuple(_span(span, _version) for span in data["ptxas"]),
        _span(data["triton"], _version),
        _span(data["gpus"], _number),
        bool(data["reproduced"]),
        data.get("canary") == "packed_add",
    )
