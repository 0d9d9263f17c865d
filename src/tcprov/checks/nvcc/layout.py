"""Find a toolkit's files, and build a folder of links that holds them as a real toolkit does."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tcprov.checks.context import Context
from tcprov.detect import compilers, toolkits
from tcprov.detect.facts import Toolkit
from tcprov.download.errors import DownloadError
from tcprov.download.store import short_hash
from tcprov.versions import Version, dotted

PIECES = {
    "cuobjdump": "cuobjdump and nvdisasm",
    "cublas": "cuBLAS",
    "curand-headers": "curand's headers",
    "curand": "curand",
    "profiler-headers": "cuda_profiler_api.h",
    "ninja": "ninja",
}
DISASSEMBLERS = ("cuobjdump", "nvdisasm")
_NVCCS_PROGRAMS = (
    *("nvcc", "ptxas", "cudafe++", "fatbinary", "nvlink", "bin2c", "crt", "__nvcc_device_query"),
    *("cu++filt", "nvprune"),
)
# This matches CUDA's own libraries. A conda prefix or /usr holds many others, such as libcurl.
_LIBRARY = re.compile(
    r"lib(cublas|cuda|cudnn|cufft|cufile|culibos|cupti|curand|cusolver|cusparse|nccl|npp|nv(?!idia))"
)
_WHEELS_BEFORE_13 = re.compile(r"cuda_\w+|cu(blas|fft|file|rand|solver|sparse)|nvjitlink|nvtx")
_MATH_HEADER = "crt/math_functions.h"
_PROFILE = """TOP = $(_HERE_)/..
CICC_PATH = $(TOP)/nvvm/bin
NVVMIR_LIBRARY_DIR = $(TOP)/nvvm/libdevice
PATH += $(CICC_PATH):$(TOP)/libexec:$(_HERE_):
INCLUDES += "-I$(TOP)/include" $(_SPACE_)
SYSTEM_INCLUDES += "-isystem" "$(TOP)/include/cccl" $(_SPACE_)
LIBRARIES =+ $(_SPACE_) "-L$(TOP)/lib64" "-L$(TOP)/lib64/stubs"
LD_RUN_PATH += $(TOP)/lib64
"""
_STUB_LIBRARY_ERROR = 34


def folders(root: str, kind: str) -> list[str]:
    """Return the `include` or `lib` folders of a toolkit, a conda prefix or a wheel."""
    names = ("lib64", "lib", "lib/*-linux-gnu") if kind == "lib" else (kind,)
    patterns = (f"{glob.escape(root)}/{name}" for name in (f"targets/*/{kind}", *names))
    found = [folder for pattern in patterns for folder in sorted(glob.glob(pattern))]
    if kind == "include" and (len(found) > 1 or root == "/usr"):
        # The last folder is then a link to the first, or holds the headers of every package.
        return found[:-1]
    return found


def find(roots: Iterable[str], kind: str, pattern: str) -> str | None:
    places = (folder for root in roots for folder in folders(root, kind))
    return next((p for place in places for p in glob.glob(f"{glob.escape(place)}/{pattern}")), None)


def headers_version(roots: Iterable[str]) -> Version:
    header = find(roots, "include", "cuda_runtime_api.h")
    text = Path(header).read_text(errors="replace") if header else ""
    number = re.search(r"#define CUDART_VERSION +(\d+)(\d\d)0\b", text)
    return (int(number[1]), int(number[2])) if number else ()


def has_own_headers(toolkit: Toolkit) -> bool:
    """Return whether the toolkit has the headers of nvcc's own release.

    NVIDIA's wheels share one folder, so nvcc may lie beside another release's headers.
    """
    home = [toolkit.home]
    has_cccl = find(home, "include", "cub") or find(home, "include", "cccl/cub")
    has_rest = find(home, "include", _MATH_HEADER) and find(home, "lib", "libcudart_static.a")
    return bool(has_cccl and has_rest) and headers_version(home) == toolkit.version[:2]


def is_whole(toolkit: Toolkit) -> bool:
    """Return whether the toolkit has every file that some library looks for."""
    headers = ("cublas_v2.h", "cusparse.h", "curand.h", "cuda_profiler_api.h")
    libraries = ("libcudart.so", "libcublas.so", "libcurand.so", "stubs/libcuda.so")
    paths = [f"bin/{name}" for name in DISASSEMBLERS]
    paths += [*(f"include/{name}" for name in headers), *(f"lib64/{name}" for name in libraries)]
    return all(os.path.exists(f"{toolkit.home}/{p}") for p in paths) and has_own_headers(toolkit)


def library_roots(context: Context, major: int) -> list[str]:
    """Return the folders with CUDA's libraries of this major: torch's wheels, conda, toolkits."""
    python = context.machine.python
    roots = []
    for root in map(os.path.dirname, toolkits.wheel_folders(python, "include")):
        name = os.path.basename(root)
        if re.fullmatch(r"cu\d+", name):
            roots += [root] if name == f"cu{major}" else []
        elif major < 13 or not _WHEELS_BEFORE_13.fullmatch(name):
            roots.append(root)
    others = [] if context.options.no_system else toolkits.system_folders(context.request.environ)
    for root in dict.fromkeys([python.prefix, *(os.path.dirname(path) for path, _ in others)]):
        if find([root], "lib", f"libcublas.so.{major}"):
            roots.append(root)
    return roots


@dataclass(frozen=True)
class Contents:
    toolkit: Toolkit
    # The folders to take headers and libraries from. The first that has a file wins.
    roots: tuple[str, ...]
    programs: tuple[str, ...]  # programs to add to nvcc's own
    hides_ptxas: bool  # keep the toolkit's ptxas off PATH, where this Triton would find it
    # CUDA's functions to declare as noexcept, as a newer glibc does.
    not_throwing: tuple[str, ...] = ()


def build(context: Context, contents: Contents, compiler: str) -> Path:
    """Build the folder of links, and return it.

    Each program is linked by itself, since nvcc looks for its files beside the path that started
    it.
    """
    home = contents.toolkit.home
    links = {"nvvm": f"{home}/nvvm"}
    for path in [*(f"{home}/bin/{name}" for name in _NVCCS_PROGRAMS), *contents.programs]:
        name = os.path.basename(path)
        if os.path.exists(path):
            links[
                f"libexec/{name}" if name == "ptxas" and contents.hides_ptxas else f"bin/{name}"
            ] = path
    for root in reversed(contents.roots):
        links.update(_links_into(root))
    if contents.not_throwing:
        crt = links.pop("include/crt")
        links.update({f"include/crt/{name}": f"{crt}/{name}" for name in os.listdir(crt)})

    def fill(folder: Path) -> None:
        for name, target in links.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).symlink_to(target)
        (folder / "lib").symlink_to("lib64")
        (folder / "bin/nvcc.profile").write_text(_PROFILE)
        if contents.not_throwing:
            _declare_not_throwing(folder / "include" / _MATH_HEADER, contents.not_throwing)
        if "lib64/stubs/libcuda.so" not in links:
            _make_driver_stub(context, compiler, folder)

    identity = short_hash(sorted(links.items()), contents.not_throwing, _PROFILE)
    name = f"cuda-home-{dotted(contents.toolkit.version)}-{identity}"
    return context.downloader.plain_store.build(name, fill, "laying out a CUDA toolkit")


def _links_into(root: str) -> dict[str, str]:
    links = {}
    for folder in reversed(folders(root, "include")):
        links.update({f"include/{p.name}": str(p) for p in Path(folder).glob("[!_]*")})
    for folder in reversed(folders(root, "lib")):
        for path in sorted([*Path(folder).glob("lib*"), *Path(folder).glob("stubs/lib*")]):
            name = f"lib64/{path.relative_to(folder)}"
            # No libcuda may lie in this folder, since it is on programs' search paths and would
            # hide the real driver.
            is_driver = name.startswith("lib64/libcuda.so")
            if _LIBRARY.match(path.name) and path.exists() and not is_driver:
                links[name] = links[re.sub(r"\.so\..*", ".so", name)] = str(path)
    return links


def _declare_not_throwing(header: Path, functions: tuple[str, ...]) -> None:
    declaration = rf"^(extern __DEVICE_FUNCTIONS_DECL__ .*\b(?:{'|'.join(functions)})f?\([^)]*\));"
    text = re.sub(declaration, r"\1 noexcept(true);", header.read_text(), flags=re.M)
    header.unlink()
    header.write_text(text)


def _make_driver_stub(context: Context, compiler: str, home: Path) -> None:
    """Build a stub of libcuda to link against, which suits the driver of any node.

    The stub defines every function, or the linker's --as-needed would drop the dependency.
    """
    header = (home / "include/cuda.h").read_text(errors="replace")
    names = sorted(set(re.findall(r"\bcu[A-Z]\w+", header)))
    functions = (f"{name}{ending}" for name in names for ending in ("", "_ptds", "_ptsz"))
    source = "".join(
        f'extern "C" int {name}() {{ return {_STUB_LIBRARY_ERROR}; }}\n'
        for name in dict.fromkeys(functions)
    )
    stub = home / "lib64/stubs/libcuda.so"
    stub.parent.mkdir(parents=True, exist_ok=True)
    flags = ("-O0", "-nostdlib", "-Wl,-soname,libcuda.so.1")
    fault = compilers.Build(
        context.runner, compiler, *flags, source=source, suffix=".cpp", output=stub
    ).fault()
    if fault:
        raise DownloadError(f"{compiler} cannot build a stub of libcuda ({fault})")
