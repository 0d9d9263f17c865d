"""Compile kernels for a named GPU with the environment as it is. It shares no code with tcprov.

    python witness.py CAPABILITY [KERNEL...]

The last line of output names the ptxas that Triton ran. Failure is a non-zero exit, also where a
cubin is one that this GPU could not load, or a driver of the CUDA major in WITNESS_DRIVER.
"""

import os
import re
import struct
import sys
import tempfile
from pathlib import Path
from unittest import mock

commands = []


def note_command(event, arguments):
    if event == "subprocess.Popen":
        words = arguments[1] if isinstance(arguments[1], list) else [arguments[1]]
        if os.name == "nt":  # there the event has the whole command line
            words = [word.strip('"') for word in re.findall(r'"[^"]*"|\S+', arguments[1])]
        commands.append(words)
    elif event == "os.system":
        commands.append(os.fsdecode(arguments[0]).split())


sys.addaudithook(note_command)
import triton  # noqa: E402
import triton.language as tl  # noqa: E402


@triton.jit
def scale(source, target):
    offsets = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(target + offsets, 3.0 * tl.load(source + offsets))


@triton.jit
def total(source, target):
    tl.store(target, tl.sum(tl.load(source + tl.arange(0, 512)), axis=0))


@triton.jit
def square(source, target):
    offsets = 32 * tl.arange(0, 32)[:, None] + tl.arange(0, 32)[None, :]
    block = tl.load(source + offsets).to(tl.float16)
    tl.store(target + offsets, tl.dot(block, block))


def compile_kernel(kernel, capability):
    release = tuple(map(int, triton.__version__.split(".")[:2]))
    keys = kernel.arg_names if release >= (3, 2) else range(2)
    signature = dict.fromkeys(keys, "*fp32")
    if release >= (3, 0):
        from triton.backends.compiler import GPUTarget

        source = triton.compiler.ASTSource(fn=kernel, signature=signature)
        return triton.compile(source, target=GPUTarget("cuda", capability, 32))
    # The launcher and the loading of the kernel need a GPU.
    module = sys.modules[triton.compile.__module__]
    module.CompiledKernel = module.make_stub = mock.Mock()
    module.is_hip, module.get_architecture_descriptor = bool, int
    if release < (2, 3):
        return triton.compile(kernel, signature=signature, cc=capability)
    module.CUDABackend.make_launcher_stub = mock.Mock()
    return triton.compile(module.ASTSource(kernel, signature), target=("cuda", capability))


def loads_on(cubin, capability):
    """Within one major, a later GPU takes an earlier one's code, unless that has the suffix `a`."""
    [flags] = struct.unpack_from("<I", cubin, 48)
    built = flags & 0xFF if cubin[8] < 8 else flags >> 8 & 0xFF  # byte 8 is the layout's version
    is_specific = re.search(rb"sm_%da\b" % built, cubin)
    in_family = built // 10 == capability // 10 and built < capability and not is_specific
    fits_driver = made_by(cubin) <= int(os.environ.get("WITNESS_DRIVER", 99))
    return cubin.startswith(b"\x7fELF") and fits_driver and (built == capability or in_family)


def made_by(cubin):
    """The assembler's CUDA major: in a note, or in older cubins in the header's version field."""
    note = re.search(rb"release (\d+)\.\d", cubin)
    return int(note[1]) if note else struct.unpack_from("<I", cubin, 20)[0] // 10


def check(capability, names=("scale", "total"), cache=None):
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRITON_CACHE_DIR"] = cache or folder
        for name in names:
            compile_kernel(globals()[name], capability)
            cubins = list(Path(cache or folder).glob(f"*/{name}.cubin"))
            assert cubins and all(loads_on(cubin.read_bytes(), capability) for cubin in cubins)
    return last_ptxas()


def last_ptxas():
    calls = [words for words in commands if re.search(r"ptxas\S*$|ptxas\S* -", str(words[0]))]
    assembling = [words for words in calls if "--gpu-name" in " ".join(map(str, words))]
    return re.sub(r" -.*", "", str((assembling or calls)[-1][0]))


if __name__ == "__main__":
    print(check(int(sys.argv[1]), sys.argv[2:] or ("scale", "total")))
