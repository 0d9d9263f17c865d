"""Work out whether an error of Inductor's comes from Triton, ptxas, g++, a cache, or none."""

from __future__ import annotations

import errno
import os
import re
import traceback
from types import FrameType
from typing import NamedTuple

from .protocol import Fault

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
_CPP = re.compile(
    r"InvalidCxxCompiler|CppCompileError|_inductor[./](cpp_builder|cpu_vec_isa)"
    r"|\b(_load_library\w*|_precompile_header|compile_file|cpp_compiler_search)\b"
)
_TRITON = re.compile(r"triton|ptxas", re.I)
_PTXAS_SAYS = re.compile(r"ptxas[^\n]*\b(fatal|error) *:[^\n]*")
_PTXAS_FAILED = re.compile(r"`?ptxas`? failed[^\n]*|PTXASError[^\n]*|PTX codegen error[^\n]*")
_CACHE_VARIABLES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES)
_PATH = re.compile(r"/[^\s'\":,()]+")
_READ_FILES = (".json", ".cubin", ".py", ".best_config")
_DAMAGE = re.compile(
    r"JSONDecodeError|UnicodeDecodeError|UnpicklingError|EOFError|SyntaxError|image is invalid"
    r"|file too short|invalid ELF|undefined symbol|' not found \(required by"
    r"|cannot open shared object|has no attribute"
)
_NO_TOOLKIT = re.compile(
    r"CUDA_HOME|No such file or directory: '\S*nvcc'|cannot find -l(cuda|cublas)"
    r"|(cu\w+|crt/\w+|driver_types)\.h: No such file|nv/target: No such file"
)
MAX_SUSPECTS = 50
MAX_QUOTE = 400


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

    def comes_from(self, fault: Fault, devices: set[str]) -> bool:
        if fault["evidence"] and _plain(fault["evidence"]) in _plain(self.text):
            return True
        if fault["ability"] == "own-target":
            return self.is_triton and "not supported in this architecture" in self.text
        if fault["ability"] == "inductor-cpu":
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
    return any(_NO_TOOLKIT.search(str(link)) for link in _chain(error))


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
    is_cpp = bool(_CPP.search(f"{text} {places}"))
    is_triton = not is_cpp and bool(_TRITON.search(f"{text} {places}"))

    suspects = _suspects(text, frames) if _DAMAGE.search(text) else None
    kind = f"{type(chain[-1]).__name__} {is_cpp} {is_triton}"
    caches = tuple(filter(None, map(os.environ.get, _CACHE_VARIABLES)))
    is_cache = is_disk or any(path.startswith(caches) for path in suspects or ())
    said = _PTXAS_SAYS.search(text) or _PTXAS_FAILED.search(text)
    ptxas_error = said[0].strip()[:MAX_QUOTE] if said else None
    return Blame(
        kind, text, is_cpp or is_disk, is_triton or is_disk, suspects, is_cache, ptxas_error
    )
