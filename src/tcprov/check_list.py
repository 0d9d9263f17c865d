"""Every check, in the order in which they run, with the inputs that each one reads.

The key of a cached plan is built from these inputs. A cached call needs that key and must not pay
for importing the checks, so this file names each function instead of importing it.
"""

from __future__ import annotations

from typing import NamedTuple

from .system import native


class Check(NamedTuple):
    """One entry of the list. The check itself names the files that it reads, in its result."""

    function: str  # its module within `tcprov.checks`, and its name
    subject: str  # completes "The check of ... crashed"
    only_on: str | None = None  # "Linux" or "Windows"
    variables: tuple[str, ...] = ()  # a name that ends in * stands for all that start so
    programs: tuple[str, ...] = ()  # looked up on PATH; $NAME stands for the words in a variable
    packages: tuple[str, ...] = ()  # how their folders' names start, in lower case


LINUX, WINDOWS = "Linux", "Windows"
_TOOLKIT = ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")
_GCC = ("CPATH", "LIBRARY_PATH", "GCC_EXEC_PREFIX", "COMPILER_PATH")

# Which GPUs, driver and torch are served. These checks are quick, and run again before the extras.
TARGETS = (
    Check("platform.check", "the platform"),
    Check("windows_limits.rule_out_last_resorts", "the last resorts", WINDOWS),
    Check("driver.check", "the driver", variables=("LD_PRELOAD", "TRITON_LIBCUDA_PATH")),
    Check("compat_driver.check", "the forward-compatibility driver", LINUX, variables=_TOOLKIT),
    Check(
        "torch_install.check",
        "torch",
        variables=("PYTHONHOME", "PYTHONUSERBASE", "PYTHONNOUSERSITE"),
        packages=("torch", "pytorch", "__editable__", "sitecustomize"),
    ),
    Check("old_gpus.check", "the GPUs"),
)

# Three stages provide what a compile needs, before the smoke test tries it all together.
TRITON = (
    Check("msvc.check_runtime", "the Visual C++ runtime", WINDOWS),
    Check("triton_install.check", "Triton", packages=("triton", "setuptools")),
    Check("old_gpus.note_lack_of_bfloat16", "bfloat16"),
    Check("nvrtc.check", "NVRTC", packages=("nvidia",)),
    Check("folders.check", "the cache folders"),
    Check(
        "ptxas.rule_out",
        "ptxas",
        variables=("TRITON_PTXAS*", *_TOOLKIT),
        programs=("ptxas",),
        packages=("nvidia",),
    ),
)

# These do not depend on the GPU, so what an image build has found for them is used again.
COMPILERS = (
    Check(
        "cxx_compiler.check",
        "the C++ compiler",
        LINUX,
        variables=(
            "CXX",
            "CPLUS_INCLUDE_PATH",
            "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS",
            *_GCC,
        ),
        programs=("$CXX", "g++", "as", "ld", "openssl"),
    ),
    Check(
        "msvc.check_compiler",
        "the C++ compiler",
        WINDOWS,
        variables=("CXX", "VCINSTALLDIR"),
        programs=("$CXX", "cl"),
    ),
    Check(
        "c_compiler.check",
        "the C compiler",
        LINUX,
        variables=("CC", "C_INCLUDE_PATH", *_GCC),
        programs=("$CC", "gcc", "clang", "as", "ld"),
    ),
    Check("python_headers.check", "Python's headers", variables=("CPATH", "CONDA_PREFIX")),
    Check(
        "cuda_header.check",
        "cuda.h",
        LINUX,
        variables=("CPATH", "TRITON_CUDACRT_PATH", "TRITON_CUDART_PATH", *_TOOLKIT),
    ),
    Check("c_compiler.test_with_triton", "the C compiler under Triton", LINUX),
)

LIBRARIES = (
    Check("libcuda.check", "libcuda", LINUX, variables=("LIBRARY_PATH",), programs=("ldconfig",)),
    Check(
        "bundled_tools.check",
        "Triton's bundled tools",
        WINDOWS,
        variables=("CC", *_TOOLKIT),
        programs=("$CC", "clang"),
    ),
    Check("libdevice.check", "libdevice", variables=("TRITON_LIBDEVICE_PATH",)),
)

# The smoke test that imports no torch. If one of these ends the run, the full test runs instead.
QUICK_TEST = (
    Check("quick_test.check", "torch's build", packages=("vllm",)),
    Check("ptxas.test_quickly", "the test kernels"),
)

# The smoke test for a GPU that `ensure --arch` has prepared for. It imports no torch either.
KERNEL_TEST = (
    Check("quick_test.after_image_build", "torch's build"),
    Check("ptxas.choose_without_torch", "ptxas and the test kernels"),
    Check("cxx_compiler.after_image_build", "the C++ compiler", LINUX),
)

FULL_TEST = (
    Check(
        "torch_code.check",
        "torch's kernels",
        variables=("CUDA_CACHE_DISABLE", "CUDA_CACHE_MAXSIZE", "CUDA_FORCE_PTX_JIT"),
    ),
    Check(
        "ptxas.check",
        "ptxas and the test kernels",
        variables=("PTXAS_OPTIONS", "TRITON_OVERRIDE_ARCH", "TORCH_COMPILE_CACHE_KEY_TAG"),
    ),
    Check("cxx_compiler.test_with_inductor", "the C++ compiler under Inductor", LINUX),
    Check("msvc.test_with_inductor", "the C++ compiler under Inductor", WINDOWS),
    Check("inductor.check", "Inductor"),
    Check("windows_limits.doubt_failed_tests", "the failed tests", WINDOWS),
)

AFTER_TEST = (
    Check("folders.leave_damaged_caches", "the kernel caches"),
    Check("fallback.check", "the fallback"),
    Check("packed_adds.check", "the packed adds"),
)

# Only some requests want these. Their plan is cached apart, so that a failure expires alone.
EXTRAS = (
    Check("cxx_compiler.for_a_graph", "the C++ compiler", LINUX),
    Check(
        "nvcc.check",
        "nvcc",
        LINUX,
        variables=(
            *("NVCC_CCBIN", "NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS"),
            *("TORCH_CUDA_ARCH_LIST", "FLASHINFER_CUDA_ARCH_LIST"),
        ),
        programs=("nvcc", "ninja", "c++", "tileiras"),
        packages=("ninja", "flashinfer", "vllm", "deep_gemm", "deepspeed", "tilelang"),
    ),
    Check("windows_limits.refuse_nvcc", "nvcc", WINDOWS),
)

TOOLS = TRITON + COMPILERS + LIBRARIES
MAIN = TARGETS + TOOLS + QUICK_TEST + KERNEL_TEST + FULL_TEST + AFTER_TEST
ALL = MAIN + EXTRAS


def for_this_system(checks: tuple[Check, ...]) -> list[Check]:
    return [check for check in checks if check.only_on in (None, native.NAME)]
