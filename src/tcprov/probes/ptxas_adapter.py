"""The ptxas adapter, which edits Triton's PTX and hands it to a real ptxas or to nvJitLink.

A copy lies in tcprov's cache beside its plan.json, and Triton runs it for every kernel.
"""

from __future__ import annotations

import json
import os
import re
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_NVJITLINK_PTX = 2
# A family's target accepts only the second name of each scale layout. The machine code is the same.
_SCALE_LAYOUTS = {"1X": "block32", "2X": "block32", "4X": "block16"}


def nvjitlink_version(library: str) -> str:
    import ctypes

    major, minor = ctypes.c_uint(), ctypes.c_uint()
    ctypes.CDLL(library).nvJitLinkVersion(ctypes.byref(major), ctypes.byref(minor))
    return f"{major.value}.{minor.value}"


def with_nvjitlink(library: str, ptx: str, target: str, flags: list[str], output: str) -> int:
    import ctypes

    nvjitlink, handle, size = ctypes.CDLL(library), ctypes.c_void_p(), ctypes.c_size_t()

    def fetch(what: str) -> bytes:
        getattr(nvjitlink, f"nvJitLinkGet{what}Size")(handle, ctypes.byref(size))
        content = ctypes.create_string_buffer(size.value + 1)
        getattr(nvjitlink, f"nvJitLinkGet{what}")(handle, content)
        return content.raw[: size.value]

    words = [f"-arch={target}", *(f"-Xptxas={flag}" for flag in flags if flag != "-v")]
    options = (ctypes.c_char_p * len(words))(*map(os.fsencode, words))
    text = ptx.encode() + b"\0"
    length = ctypes.c_size_t(len(text))
    status = (
        nvjitlink.nvJitLinkCreate(ctypes.byref(handle), len(words), options)
        or nvjitlink.nvJitLinkAddData(handle, _NVJITLINK_PTX, text, length, b"kernel")
        or nvjitlink.nvJitLinkComplete(handle)
    )
    if status:
        log = fetch("ErrorLog").decode(errors="replace").strip("\0") if handle else ""
        print(f"{log}\nptxas fatal   : nvJitLink failed with status {status}", file=sys.stderr)
        return 1
    # This holds the warning that `setmaxnreg` was ignored, among others.
    print(fetch("InfoLog").decode(errors="replace").strip("\0"), end="", file=sys.stderr)
    with open(output, "wb") as file:
        file.write(fetch("LinkedCubin"))
    return 0


def with_ptxas(program: str, ptx: str, target: str, flags: list[str], output: str) -> int:
    edited = f"{output}.ptx"
    with open(edited, "w") as file:
        file.write(ptx)
    try:
        command = [program, *flags, f"--gpu-name={target}", edited, "-o", output]
        return os.spawnv(os.P_WAIT, program, command)
    finally:
        os.unlink(edited)


def assemble(plan: dict[str, Any], arguments: list[str]) -> int | None:
    """Assemble the PTX and return the exit status, or None if the plan does not cover this call."""
    line = "\n".join(arguments)
    named = re.search(r"^(?:--gpu-name|-arch)[=\n]sm_(\d+)\w*$", line, re.M)
    output, source = re.search(r"^-o\n(.*)$", line, re.M), re.search(r"^.*\.ptx$", line, re.M)
    if not (named and output and source):
        return None
    with open(source[0]) as file:
        ptx = file.read()
    # activation/patches/targets.py writes this where Triton was given another target.
    marked = re.search(r"^// tcprov: for sm_(\d+)$", ptx, re.M)
    route = plan["routes"].get((marked or named)[1])
    if not route or bool(marked) != bool(route["compiled_as"]):
        return None
    ptx = re.sub(r"(?m)^\.version .*$", f".version {route['ptx_version']}", ptx, count=1)
    ptx = re.sub(r"(?m)^\.target sm_\w+", f".target {route['target']}", ptx, count=1)
    if route["target"].endswith("f"):
        scaled = r"(tcgen05\.mma\S*\.)scale_vec::([124]X)"
        ptx = re.sub(scaled, lambda match: match[1] + _SCALE_LAYOUTS[match[2]], ptx)
    for used in (named, output, source):
        line = line.replace(used[0], "", 1)
    flags = re.sub(r"(?m)^(--opt-level)\n", r"\1=", line).split()
    flags = [flag for flag in flags if flag.partition("=")[0] not in route["unknown_flags"]]
    assembler = with_nvjitlink if route["is_nvjitlink"] else with_ptxas
    status = assembler(route["assembler"], ptx, route["target"], flags, output[1])
    if status and marked:
        print(f"tcprov compiles for sm_{marked[1]} as sm_{named[1]}.", file=sys.stderr)
    return status if status >= 0 else 128 - status


def main(arguments: list[str]) -> int:
    if arguments[:1] == ["--nvjitlink"]:
        print("release", nvjitlink_version(arguments[1]))
        return 0
    with open(os.path.join(os.path.dirname(__file__), "plan.json")) as file:
        plan = json.load(file)
    # If Triton should have been given another target and was not, the adapter passes every call on
    # to the former ptxas.
    is_whole = not plan["targets"] or os.environ.get("TCPROV_TARGETS_IN_USE") == plan["name"]
    if is_whole and "--version" in arguments:
        # Triton hashes this text, which keeps these kernels apart from all others in its cache.
        release = plan["claims"]
        print(f"Cuda compilation tools, release {release}, V{release}.0 ({plan['name']})")
        return 0
    status = assemble(plan, arguments) if is_whole else None
    if status is None:
        os.execv(plan["former"], [plan["former"], *arguments])
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
