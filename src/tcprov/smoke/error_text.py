"""Read the cause of a failed test from its text."""

from __future__ import annotations

import re

_PTXAS_COULD_CURE = re.compile(
    r"ptxas.{0,80}(fatal|error|failed)|PTXASError|PTX codegen error|Cannot find ptxas"
    r"|Triton only support CUDA|Triton requires CUDA|PTX version .{0,20}does not support"
    r"|kernel image is invalid|unsupported toolchain",
    re.I,
)
# The last pattern matches a library that Inductor has just built, and that does not load.
_CPP_COMPILERS = re.compile(r"CppCompileError|InvalidCxxCompiler|/inductor/\S+\.so\b")
_GPU_IS_BUSY = re.compile(r"out of memory|busy or unavailable|OutOfMemoryError", re.I)
_LLVM_LACKS_GPU = re.compile(r"Cannot select|is not a recognized processor")
# The most telling words come first. An exception's message may begin on the line after its name.
_CAUSES = (
    r"ptxas[^\n]*(fatal|error) +:[^\n]*",
    r"LLVM ERROR[^\n]*",
    r"[^\n]*(Assertion `|: error: |fatal error)[^\n]*",
    r"[^\n]*(cannot find -l|undefined reference)[^\n]*",
    r"^(ModuleNotFound|Import)Error:\s+\S[^\n]*",
    r"^[\w.]*(Error|Exception|Failed)\w*:\s+\S[^\n]*",
)
# Messages leave the scratch folder out, since it is gone by the time the user reads them.
_SCRATCH_FOLDER = re.compile(r"(?<![\w/.-])/\S*/tcprov-scratch-\S*/")
GAP = " ... "
_KEPT_START, _KEPT_END = 100, 200


def ptxas_could_cure(text: str) -> bool:
    return bool(_PTXAS_COULD_CURE.search(text))


def is_cpp_compilers(text: str) -> bool:
    return bool(_CPP_COMPILERS.search(text))


def is_about_cuda_header(text: str) -> bool:
    return bool(re.search(r"cuda\.h:\d.*error|error.*\bCU[A-Za-z_]", text))


def gpu_is_busy(text: str) -> bool:
    return bool(_GPU_IS_BUSY.search(text))


def llvm_lacks_gpu(text: str) -> bool:
    return bool(_LLVM_LACKS_GPU.search(text))


def shortened(text: str) -> str:
    """Return the text on one line. A long one keeps both ends, since the cause often comes last."""
    line = " ".join(text.split()).rstrip(". ")
    if len(line) <= _KEPT_START + _KEPT_END:
        return line
    return line[:_KEPT_START] + GAP + line[-_KEPT_END:]


def cause(text: str, otherwise: str) -> str:
    """Return the line of a failure's output that best gives its cause, or else `otherwise`."""
    text = _SCRATCH_FOLDER.sub("", text)
    lines = "\n".join(map(shortened, text.splitlines()))
    for pattern in _CAUSES:
        match = re.search(pattern, lines, re.M)
        if match:
            return shortened(match[0])
    return shortened(otherwise)
