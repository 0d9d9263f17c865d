"""Work out what torch, the GPUs and the installed libraries require of nvcc."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tcprov import system
from tcprov.checks.context import Context
from tcprov.manifest import Tool
from tcprov.report import OptionError
from tcprov.versions import Version, dotted


@dataclass(frozen=True)
class Library:
    module: str
    name: str
    uses: tuple[str, ...] = ()  # the keys of layout.PIECES that it cannot do without
    oldest_nvcc: Version = ()
    # From this CUDA major on, the library accepts only the nvcc of torch's own minor.
    wants_torchs_minor_from: int | None = None
    # A file of the library, and the text in it that marks the releases which are so strict.
    strict_releases_have: tuple[str, str] | None = None


LIBRARIES = (
    Library("flashinfer", "FlashInfer", ("ninja", "curand-headers", "cublas")),
    # VLLM includes DeepGEMM.
    Library("vllm", "vLLM", ("ninja", "curand-headers", "cublas"), (12, 9)),
    Library("deep_gemm", "DeepGEMM", ("cuobjdump",), (12, 9)),
    Library(
        "deepspeed",
        "DeepSpeed",
        ("ninja", "curand", "cublas", "profiler-headers"),
        wants_torchs_minor_from=13,
        strict_releases_have=("ops/op_builder/builder.py", "cuda_minor_mismatch_ok"),
    ),
    Library("tilelang", "TileLang"),
)


@dataclass(frozen=True)
class Needs:
    # The CUDA version of torch, or else of the driver. It may be a major alone, or empty.
    cuda: Version
    libraries: tuple[Library, ...]

    def is_of_its_major(self, version: Version) -> bool:
        return not self.cuda or version[0] == self.cuda[0]

    def rejection_reason(self, library: Library, version: Version) -> str | None:
        """Return why this library would refuse that nvcc, as the rest of a sentence."""
        if version < library.oldest_nvcc:
            return f"needs nvcc {dotted(library.oldest_nvcc)} or later"
        first = library.wants_torchs_minor_from
        if first and self.cuda >= (first, 0) and version[:2] != self.cuda:
            return f"needs the nvcc of torch's own CUDA, {dotted(self.cuda)}"
        return None

    def rejection_reasons(self, version: Version) -> list[str]:
        found = (
            (library.name, self.rejection_reason(library, version)) for library in self.libraries
        )
        return [
            f"{name} {rejection_reason}" for name, rejection_reason in found if rejection_reason
        ]

    def users_of(self, piece: str) -> list[str]:
        return [library.name for library in self.libraries if piece in library.uses]


def find(context: Context) -> Needs:
    machine = context.machine
    torchs = machine.torch.cuda if machine.torch else None
    cuda = torchs or (machine.target_driver or context.options.driver_cuda or ())[:2]
    installed = (_as_installed(library, machine.python.path) for library in LIBRARIES)
    return Needs(cuda, tuple(filter(None, installed)))


def _as_installed(library: Library, path: Sequence[str]) -> Library | None:
    """Return what the installed release of this library requires, or None if there is none."""
    folders = (f"{site}/{library.module}" for site in path)
    folder = next((f for f in folders if os.path.isfile(f"{f}/__init__.py")), None)
    if folder and library.strict_releases_have:
        file, text = library.strict_releases_have
        if text not in system.read_text(f"{folder}/{file}"):
            return replace(library, wants_torchs_minor_from=None)
    return library if folder else None


def unknown_gpus(context: Context, version: Version) -> list[str]:
    """Return the GPUs that this nvcc cannot compile for, judged by the ptxas of its release."""
    releases = context.manifest.releases("ptxas", context.machine.kind)
    targets = next((tool.targets for tool in releases if tool.version[:2] == version[:2]), None)
    return [gpu.arch for gpu in context.machine.gpus if targets and gpu.arch not in targets]


def releases(context: Context, needs: Needs) -> list[Tool]:
    """Return the releases to download, best first: torch's own minor, then later ones."""
    known = context.manifest.releases("nvcc", context.machine.kind)
    fitting = [
        tool
        for tool in reversed(known)
        if needs.is_of_its_major(tool.version) and not unknown_gpus(context, tool.version)
    ]
    if not fitting:
        archs = " and ".join(gpu.arch for gpu in context.machine.gpus)
        raise OptionError(f"no release of that major compiles for {archs or 'this machine'}")

    def rank(tool: Tool) -> tuple[int, bool, int]:
        distance = tool.version[1] - needs.cuda[1] if len(needs.cuda) > 1 else 0
        return len(needs.rejection_reasons(tool.version)), distance < 0, abs(distance)

    return sorted(fitting, key=rank)
