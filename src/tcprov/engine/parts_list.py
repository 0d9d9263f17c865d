"""The parts of a cold run, in order. A new repair is one file in parts/, and one line here."""

from __future__ import annotations

from tcprov.checks import (
    bundled_tools,
    c_compiler,
    compat_driver,
    cuda_header,
    cxx_compiler,
    driver,
    fallback,
    folders,
    gxx,
    inductor,
    libcuda,
    libdevice,
    msvc,
    nvcc,
    old_gpus,
    packed_adds,
    platform,
    ptxas,
    python_headers,
    quick_test,
    torch_code,
    torch_install,
    triton_install,
    windows_limits,
)
from tcprov.checks.context import Check
from tcprov.system import native

Parts = tuple[tuple[str, Check], ...]  # each with the name by which a crash is reported

# What is to be served. These are quick, and run again before the extras.
_TARGETS: Parts = (
    ("the platform", platform.check),
    ("the driver", driver.check),
    ("the forward-compatibility driver", compat_driver.check),
    ("torch", torch_install.check),
    ("the GPUs", old_gpus.check),
)
_TOOLCHAIN: Parts = (
    ("Triton", triton_install.check),
    ("torch's build", quick_test.check),
    ("the cache folders", folders.check),
    ("ptxas", ptxas.rule_out),
    ("the C++ compiler", cxx_compiler.check),
    ("the C compiler", c_compiler.check),
    ("Python's headers", python_headers.check),
    ("cuda.h", cuda_header.check),
    ("the C compiler under Triton", c_compiler.test_with_triton),
    ("libcuda", libcuda.check),
    ("libdevice", libdevice.check),
    ("torch's kernels", torch_code.check),
    ("ptxas and the test kernels", ptxas.check),
    ("the C++ compiler under Inductor", cxx_compiler.test_with_inductor),
    ("Inductor", inductor.check),
    ("the kernel caches", folders.leave_damaged_caches),
    ("the fallback", fallback.check),
    ("the packed adds", packed_adds.check),
)
# Wanted only by some. They are remembered apart, so that their failure expires alone.
_EXTRAS: Parts = (("the C++ compiler", cxx_compiler.for_a_graph), ("nvcc", nvcc.check))

_WINDOWS_TARGETS: Parts = (
    ("the platform", platform.check),
    ("the last resorts", windows_limits.rule_out_last_resorts),
    ("the driver", driver.check),
    ("torch", torch_install.check),
    ("the GPUs", old_gpus.check),
)
_WINDOWS_TOOLCHAIN: Parts = (
    ("the Visual C++ runtime", msvc.check_runtime),
    ("Triton", triton_install.check),
    ("the cache folders", folders.check),
    ("ptxas", ptxas.rule_out),
    ("the C++ compiler", msvc.check_compiler),
    ("Python's headers", python_headers.check),
    ("Triton's bundled tools", bundled_tools.check),
    ("libdevice", libdevice.check),
    ("torch's kernels", torch_code.check),
    ("ptxas and the test kernels", ptxas.check),
    ("the C++ compiler under Inductor", msvc.test_with_inductor),
    ("Inductor", inductor.check),
    ("the failed tests", windows_limits.doubt_failed_tests),
    ("the kernel caches", folders.leave_damaged_caches),
    ("the fallback", fallback.check),
    ("the packed adds", packed_adds.check),
)
TARGETS, TOOLCHAIN, EXTRAS = {
    "Linux": (_TARGETS, _TOOLCHAIN, _EXTRAS),
    "Windows": (_WINDOWS_TARGETS, _WINDOWS_TOOLCHAIN, (("nvcc", windows_limits.refuse_nvcc),)),
}[native.NAME]

# What `tcprov install` and `tcprov download` offer.
_RECIPES = (
    ptxas.RECIPE,
    *nvcc.RECIPES,
    c_compiler.RECIPE,
    gxx.RECIPE,
    compat_driver.RECIPE,
    cuda_header.RECIPE,
    python_headers.RECIPE,
    python_headers.FREE_THREADED_RECIPE,
)
RECIPES = {recipe.tool: recipe for recipe in _RECIPES}
