"""Compile kernels for Hopper without a GPU, and print what `tcprov verify` would do with each."""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import odd_kernels
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from tcprov.probes import smoke_kernels
from tcprov.verify.in_program.kernels import assemble, references, skips
from tcprov.verify.in_program.kernels.kernel import Kernel, Launch
from tcprov.verify.in_program.skipping import Skip


@triton.jit
def long_chain(x):
    at = x + tl.arange(0, 4096)
    values = tl.load(at)
    for _ in tl.static_range(20):
        values = tl.inline_asm_elementwise(
            "add.s16x2 $0, $1, $1;", "=r,r", [values], tl.int32, is_pure=True, pack=1
        )
    tl.store(at, values)


def compiled(function, *types, **options):
    source = ASTSource(function, dict(zip(function.arg_names, types, strict=True)))
    result = triton.compile(source, GPUTarget("cuda", 90, 32), options)
    kernel = Kernel(result.hash, result.metadata._asdict(), result.asm["ttir"], result.asm["ptx"])
    return kernel, Launch((1, 1, 1), 0, (), types, None, None), result.asm["cubin"]


def skipped(name, *types, **options):
    try:
        skips.refuse_unsafe(*compiled(getattr(odd_kernels, name), *types, **options)[:2])
    except Skip as reason:
        return str(reason)
    return None


def instructions(cubin):
    Path("kernel.cubin").write_bytes(cubin)
    listing = subprocess.check_output([sys.argv[1], "-c", "kernel.cubin"], text=True)
    return re.findall(r"/\*[0-9a-f]{4}\*/ +(.*);", listing)


def built(assembly):
    with tempfile.TemporaryDirectory() as folder:
        return Path(assemble.build(assembly, folder)).read_bytes()


def reference_of_large_kernel():
    """Fetch it twice. Return whether each call ran ptxas, and whether both gave the same code."""
    kernel = compiled(long_chain, "*i32")[0]
    assert kernel.original_ptx != kernel.ptx
    ran_ptxas, listings = [], []
    for _ in range(2):  # the first call takes away the file that the compile has left
        with tempfile.TemporaryDirectory() as folder:
            listings.append(instructions(Path(references.cubin_of(kernel, folder)).read_bytes()))
            ran_ptxas.append(Path(folder, "kernel.ptx").exists())
    return [*ran_ptxas, listings[0] == listings[1]]


reasons = {name: skipped(name, "*i32") for name in ("pure_assembly", "loading_assembly", "waiting")}
reasons |= {name: skipped(name, "*i32") for name in ("polling", "locking")}
reasons["math_library"] = skipped("math_library", "*fp32")
reasons["pointer_table"] = skipped("pointer_table", "*i64")
reasons["cooperative"] = skipped("cooperative", "*i32", launch_cooperative_grid=True)
if not triton.__version__.startswith("3.3"):
    reasons["host_descriptor"] = skipped("host_descriptor", "tensordesc<i32[16,16]>")
    reasons["device_descriptor"] = skipped("device_descriptor", "*i32")
if hasattr(tl, "atomic_poll"):
    reasons["built_in_poll"] = skipped("built_in_poll", "*i32")
kernel, _, cubin = compiled(smoke_kernels.packed_add, "*i32", enable_fp_fusion=False)
used, reference = assemble.as_in_program(kernel), assemble.reference(kernel)
facts = {
    "reasons": reasons,
    "source": kernel.source,
    "has_atomics": [
        kernel.has_atomics,
        compiled(odd_kernels.atomic_sum, "*fp32", "*fp32")[0].has_atomics,
    ],
    "has_packed_add": ["add.s16x2" in assembly.ptx for assembly in (used, reference)],
    "fuses": ["--fmad=false" not in assembly.flags for assembly in (used, reference)],
    "instructions": [instructions(code) for code in (cubin, built(used), built(reference))],
    "large_kernel": reference_of_large_kernel(),
    "is_hooked": hasattr(triton.compiler.CompiledKernel._init_handles, "tcprov__load_and_note"),
}
print(json.dumps(facts))
