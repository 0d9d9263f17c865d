"""Every option, declared once.

The parsers, the flags, the options that last, those that a hook stores and the key of a cached plan
all follow from the fields of `Options`. An option's variable is TCPROV_ and its name in capitals.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple

from tcprov.report import Fallback
from tcprov.versions import Version

from . import parsing

# Each option that someone has chosen, as (its value as text, who chose it). See resolve.py.
Choices = Mapping[str, Sequence[str]]


class Option(NamedTuple):
    parse: Callable[[object], Any]
    # With help, the option is a flag of the commands too, and the hook can store it.
    help: str | None = None
    metavar: str | None = None  # None for a flag that takes no value
    lasts: bool = True  # a choice of it holds for later calls and for child processes
    # What a cached plan no longer holds for once the option changes: any result, or only a failure.
    changes: Literal["result", "failure"] | None = None


def _option(default: Any, *facts: Any, **named: Any) -> Any:
    """Return a field with this default. The other arguments are those of `Option`."""
    return field(default=default, metadata={"option": Option(*facts, **named)})


@dataclass(frozen=True, repr=False)  # its URLs may hold passwords
class Options:
    """What the user chose. docs/reference.md explains each option."""

    arch: tuple[int, ...] = _option(
        (),
        parsing.archs,
        "Prepare for another machine's GPU, such as H100 or sm_121.",
        "GPU",
        changes="result",
    )
    driver_cuda: Version | None = _option(
        None,
        parsing.driver_cuda,
        "With --arch: the CUDA version that nvidia-smi shows on that machine.",
        "X.Y",
        changes="result",
    )
    ptxas: str | None = _option(
        None,
        parsing.ptxas,
        "Use this ptxas, NVIDIA's assembler: a version, a path or 'bundled'.",
        "WHICH",
        changes="result",
    )
    no_system: bool = _option(
        False,
        parsing.switch,
        "Ignore CUDA toolkits, compilers and headers outside the Python environment. Compilers on "
        "PATH still count.",
        changes="result",
    )
    fallback: Fallback = _option(
        "aot_eager",
        parsing.fallback,
        "What to run on if compiling cannot work: aot_eager (default), eager or none.",
        "NAME",
        changes="failure",
    )
    strict: bool = _option(
        False,
        parsing.switch,
        "Fail unless compiling works, with no warning of wrong numbers.",
        lasts=False,
    )
    require_gpu: bool = _option(
        False, parsing.switch, "Fail unless kernels run on a visible GPU.", lasts=False
    )
    offline: bool = _option(False, parsing.switch, "Use no network.", changes="failure")
    nvcc: bool = _option(
        False,
        parsing.switch,
        "Also provide a CUDA toolkit, for vLLM or CUDA extensions.",
        changes="result",
    )
    compat: str = _option(
        "auto",
        parsing.compat,
        "Bring a newer driver library for an old driver: auto (default), off or a version.",
        "WHEN",
        changes="result",
    )
    no_workarounds: bool = _option(
        False,
        parsing.switch,
        "Turn off the workarounds for ptxas bugs that give wrong numbers.",
        changes="result",
    )
    kernel_cache: str | None = _option(
        None,
        parsing.folder,
        "Keep all compiled kernels under DIR, such as a container's volume.",
        "DIR",
    )

    # These have only a variable.
    timeout: float = _option(300, parsing.seconds, changes="failure")
    no_bytecode: bool = _option(False, parsing.switch)
    record_dir: str | None = _option(None, parsing.absolute_path)
    cache_dir: str | None = _option(None, parsing.absolute_path)
    manifest: str | None = _option(None, parsing.absolute_path, changes="result")
    index_url: str | None = _option(None, parsing.url_or_path, changes="failure")
    redist_url: str | None = _option(None, parsing.url_or_path, changes="failure")
    find_links: str | None = _option(None, parsing.url_or_path, changes="failure")
    conda_channel: str | None = _option(None, parsing.url_or_path, changes="failure")

    # These are no options. They come from resolving the others.
    arch_brand: str | None = None  # set if `arch` was given as a model's name; see gpu_names.py
    choices: Choices = field(default_factory=dict)
    exports_choices: bool = False  # child processes must obey the choices even with no guard

    def that_change(self, what: Literal["result", "failure"]) -> list[object]:
        """Return the values of the options that go into this part of a cached plan's key."""
        return [getattr(self, name) for name, option in OPTIONS.items() if option.changes == what]

    @property
    def manifest_path(self) -> str:
        package = os.path.dirname(os.path.dirname(__file__))
        shipped = os.path.join(package, "manifest.json")
        if self.manifest or os.path.exists(shipped):
            return self.manifest or shipped
        # In a source checkout, the manifest lies outside the package.
        return os.path.normpath(os.path.join(package, "../../manifests/manifest.json"))


OPTIONS: Mapping[str, Option] = {
    f.name: f.metadata["option"] for f in fields(Options) if f.metadata
}
FLAGS = tuple(name for name, option in OPTIONS.items() if option.help)
LASTING = tuple(name for name in FLAGS if OPTIONS[name].lasts)
# These options describe a GPU that is in another machine.
DESCRIBE_GPU = ("arch", "driver_cuda")
