"""Work out whether an error of Inductor's comes from Triton, ptxas, g++, a cache, or none."""

from __future__ import annotations

import errno
import os
import re
import traceback
from types import FrameType
from typing import NamedTuple

from ..known_errors import error_text, signatures
from ..protocol import GuardFault

# These are Dynamo's own control flow, errors of tracing, and a lack of memory.
_NOT_THE_TOOLCHAIN = {
    *("RestartAnalysis", "SkipFrame", "Unsupported", "UserError", "GuardOnDataDependentSymNode"),
    *(
        "UnsupportedFakeTensorException",
        "DynamicOutputShapeException",
        "DataDependentOutputException",
    ),
    *("UnsupportedOperatorException", "FakeTensorDeviceMismatchError", "MetadataMismatchError"),
    *("MemoryError", "OutOfMemoryError"),
}
_CPP_PLACES = re.compile(
    r"_inductor[./](cpp_builder|cpu_vec_isa)"
    r"|\b(_load_library\w*|_precompile_header|compile_file|cpp_compiler_search)\b"
)
_TRITON = re.compile(r"triton|ptxas", re.I)
_CACHE_VARIABLES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES)
_PATH = re.compile(r"/[^\s'\":,()]+")
_READ_FILES = (".json", ".cubin", ".py", ".best_config")
MAX_SUSPECTS = 50


class Blame(NamedTuple):
    kind: str  # a label that is the same when the same fault hits another graph
    text: str
    is_cpp: bool
    is_triton: bool
    suspects: list[str] | None  # files that may be damaged; None where nothing points to damage
    points_to_cache: bool
    ptxas_error: str | None  # the line in which ptxas says why it failed

    @property
    def points_to_toolchain(self) -> bool:
        return self.is_cpp or self.is_triton or self.points_to_cache

    @property
    def limit_of_gpu(self) -> str | None:
        """Why no ptxas at all could assemble this kernel for this GPU, if that is known."""
        known = signatures.known_cause(self.text)
        return known.cause if known and signatures.KERNEL in known.traits else None

    def comes_from(self, fault: GuardFault, devices: set[str]) -> bool:
        if fault["evidence"] and _plain(fault["evidence"]) in _plain(self.text):
            return True
        if fault["feature"] == "own-target":
            return self.is_triton and "not supported in this architecture" in self.text
        if fault["feature"] == "inductor-cpu":
            return self.is_cpp
        return self.is_triton and "cuda" in devices


def _plain(text: str) -> str:
    """Remove the paths and the spacing, which differ between a probe's error and the program's."""
    return "".join(re.sub(r"([A-Z]:)?[/\\]\S*[/\\]", "", text).split())


def _chain(error: BaseException) -> list[BaseException]:
    chain: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and link not in chain:
        chain.append(link)
        inner = getattr(link, "inner_exception", None)
        link = inner if isinstance(inner, BaseException) else link.__cause__ or link.__context__
    return chain


def passes_through(error: BaseException) -> bool:
    names = {kind.__name__ for link in _chain(error) for kind in type(link).__mro__}
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    is_fake = any(f.f_globals.get("__name__") == "torch._subclasses.fake_tensor" for f in frames)
    return is_fake or bool(names & _NOT_THE_TOOLCHAIN) or "out of memory" in str(error)


def lacks_toolkit(error: BaseException) -> bool:
    return any(signatures.find_trait(str(link), signatures.NO_TOOLKIT) for link in _chain(error))


def _suspects(text: str, frames: list[FrameType]) -> list[str]:
    """Return the files that may be damaged, from the error's text and its frames' variables.

    The text names a library that did not load, but only a frame knows which JSON file was bad.
    """
    files = [path for path in _PATH.findall(text) if path.endswith((".so", *_READ_FILES))]
    for frame in reversed(frames):
        values = list(frame.f_locals.values())
        paths = (str(value) for value in values if issubclass(type(value), (str, os.PathLike)))
        files += [path for path in paths if len(path) < 4096 and path.endswith(_READ_FILES)]
    return list(dict.fromkeys(files))[:MAX_SUSPECTS]


def of(error: BaseException) -> Blame:
    chain = _chain(error)
    frames = [frame for link in chain for frame, _ in traceback.walk_tb(link.__traceback__)]
    text = "\n".join(f"{type(link).__name__}: {link}" for link in chain)
    places = " ".join(f"{f.f_globals.get('__name__')} {f.f_code.co_name}" for f in frames)
    is_disk = any(getattr(link, "errno", None) in _DISK_ERRORS for link in chain)
    # Triton's C compiler fails with some of the same words as Inductor's C++ compiler.
    says_cpp = signatures.find_trait(text, signatures.CPP) and "triton.runtime.build" not in places
    is_cpp = bool(says_cpp or _CPP_PLACES.search(f"{text} {places}"))
    is_triton = not is_cpp and bool(_TRITON.search(f"{text} {places}"))

    suspects = _suspects(text, frames) if signatures.find_trait(text, signatures.DAMAGE) else None
    kind = f"{type(chain[-1]).__name__} {is_cpp} {is_triton}"
    caches = tuple(filter(None, map(os.environ.get, _CACHE_VARIABLES)))
    is_cache = is_disk or any(path.startswith(caches) for path in suspects or ())
    is_ptxas = signatures.find_trait(text, signatures.PTXAS_FAILED)
    ptxas_error = error_text.cause(text, text) if is_ptxas else None
    return Blame(
        kind, text, is_cpp or is_disk, is_triton or is_disk, suspects, is_cache, ptxas_error
    )
