"""The parts of a cold run, in order. A new repair is one file in parts/, and one line here."""

from __future__ import annotations

from tcprov.parts import (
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
    nvcc,
    old_gpus,
    platform,
    ptxas,
    python_headers,
    torch_code,
    torch_install,
    triton_install,
    usual,
)
from tcprov.parts.context import Part

Parts = tuple[tuple[str, Part], ...]  # each with the name by which a crash is reported

# What is to be served. These are quick, and run again before the extras.
TARGETS: Parts = (
    ("the platform", platform.check),
    ("the driver", driver.check),
    ("the forward-compatibility driver", compat_driver.check),
    ("torch", torch_install.check),
    ("the GPUs", old_gpus.check),
)
TOOLCHAIN: Parts = (
    ("Triton", triton_install.check),
    ("torch's build", usual.check),
    ("the cache folders", folders.check),
    ("ptxas", ptxas.rule_out),
    ("the C++ compiler", cxx_compiler.check),
    ("the C compiler", c_compiler.check),
    ("Python's headers", python_headers.check),
    ("cuda.h", cuda_header.check),
    ("the C compiler under Triton", c_compiler.prove),
    ("libcuda", libcuda.check),
    ("libdevice", libdevice.check),
    ("torch's kernels", torch_code.check),
    ("ptxas and the test kernels", ptxas.check),
    ("the C++ compiler under Inductor", cxx_compiler.prove_on_cpu),
    ("Inductor", inductor.check),
    ("the kernel caches", folders.leave_damaged_caches),
    ("the fallback", fallback.check),
)
# Wanted only by some. They are remembered apart, so that their failure expires alone.
EXTRAS: Parts = (("the C++ compiler", cxx_compiler.for_a_graph), ("nvcc", nvcc.check))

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
