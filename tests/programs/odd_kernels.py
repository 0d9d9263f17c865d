"""Hand-written kernels that `tcprov verify` must check, judge by their noise, or skip.

As a program, this launches them on a GPU and checks that its own memory holds what it would hold
without tcprov. The tests without a GPU only compile them.
"""

import sys

import triton
import triton.language as tl
from triton.language.extra import libdevice

N = tl.constexpr(128)


@triton.jit
def increment(x):
    place = x + tl.arange(0, N)
    tl.store(place, tl.load(place) + 1)


@triton.jit
def through_alias(first, second, out):
    """Reads through `second` what it wrote through `first`, and reads past the end of its view."""
    n = tl.arange(0, N)
    tl.store(first + n, n * 3)
    tl.debug_barrier()
    tl.store(out + n, 1000 // (tl.load(second + n) + 1))


@triton.jit
def math_library(x):
    place = x + tl.arange(0, N)
    tl.store(place, libdevice.tanh(tl.load(place)) * 3.3 + 1.7)


@triton.jit
def pure_assembly(x):
    place = x + tl.arange(0, N)
    ptx: tl.constexpr = "{\n.reg .b32 first;\nadd.s32 first, $1, 1;\nmov.b32 $0, first;\n}"
    tl.store(place, tl.inline_asm_elementwise(ptx, "=r,r", [tl.load(place)], tl.int32, True, 1))


@triton.jit
def in_tuple(pair):
    n = tl.arange(0, N)
    tl.store(pair[0] + n, tl.load(pair[1] + n) * 2)


@triton.jit
def atomic_sum(values, total):
    n = tl.arange(0, N)
    tl.atomic_add(total + n, tl.load(values + tl.program_id(0) * N + n), sem="relaxed")


@triton.jit
def order_of_arrival(counter, tickets):
    tl.store(tickets + tl.program_id(0), tl.atomic_add(counter, 1))


@triton.jit
def pointer_table(table):
    place = tl.load(table).to(tl.pointer_type(tl.int32)) + tl.arange(0, N)
    tl.store(place, tl.load(place) + 1)


@triton.jit
def loading_assembly(x):
    place = x + tl.arange(0, N)
    ptx: tl.constexpr = "{\nld.global.b32 $0, [$1];\n}"
    tl.store(place, tl.inline_asm_elementwise(ptx, "=r,l", [place], tl.int32, False, 1) + 1)


@triton.jit
def waiting(flag):
    while tl.load(flag, volatile=True) == 0:
        pass


@triton.jit
def polling(flag):
    while tl.atomic_cas(flag, 1, 1) != 1:
        pass


@triton.jit
def built_in_poll(flag):
    tl.atomic_poll(flag, 1, scope="sys")


@triton.jit
def locking(lock):
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.atomic_xchg(lock, 0)


@triton.jit
def host_descriptor(descriptor):
    descriptor.store([0, 0], descriptor.load([0, 0]) + 1)


@triton.jit
def device_descriptor(x):
    descriptor = tl.make_tensor_descriptor(x, [16, 16], [16, 1], [16, 16])
    descriptor.store([0, 0], descriptor.load([0, 0]) + 1)


@triton.jit
def cooperative(x):
    increment(x)


@triton.jit
def captured(x):
    increment(x)


@triton.jit
def on_side_stream(x):
    increment(x)


@triton.jit
def too_large(x):
    increment(x)


def launch_all(torch):
    def zeros(*shape, dtype=torch.int32):
        return torch.zeros(shape or 128, dtype=dtype, device="cuda")

    def adds_one(launch, x):
        launch(x)
        torch.cuda.synchronize()
        assert (x == 1).all(), launch

    for kernel in (increment, pure_assembly, loading_assembly):
        adds_one(kernel[(1,)], zeros())
    adds_one(lambda x: cooperative[(1,)](x, launch_cooperative_grid=True), zeros())
    adds_one(lambda x: pointer_table[(1,)](torch.tensor([x.data_ptr()], device="cuda")), zeros())
    with torch.cuda.stream(torch.cuda.Stream()):
        adds_one(on_side_stream[(1,)], zeros())

    shared, out = zeros(300) - 1, zeros()
    through_alias[(1,)](shared[5:], shared[5:6], out)
    assert out[1] == 250
    math_library[(1,)](torch.randn(128, device="cuda"))
    in_tuple[(1,)]((out, zeros() + 4))
    assert (out == 8).all()
    waiting[(1,)](zeros() + 1)
    atomic_sum[(20000,)](torch.randn(20000, 128, device="cuda").half(), zeros(dtype=torch.half))
    order_of_arrival[(20000,)](zeros(), zeros(20000))

    x, graph = zeros(), torch.cuda.CUDAGraph()
    captured.warmup(x, grid=(1,))._init_handles()
    with torch.cuda.graph(graph):
        captured[(1,)](x)
    adds_one(lambda _: graph.replay(), x)

    if not triton.__version__.startswith("3.3"):
        from triton.tools.tensor_descriptor import TensorDescriptor

        def describe(x):
            host_descriptor[(1,)](TensorDescriptor.from_tensor(x, [16, 16]))

        adds_one(describe, zeros(16, 16))
        requests = []
        triton.set_allocator(lambda size, *_: requests.append(size) or zeros(size))
        adds_one(device_descriptor[(1,)], zeros(16, 16))
        assert len(requests) == 1

    torch.cuda.set_per_process_memory_fraction(2e9 / torch.cuda.mem_get_info()[1])
    adds_one(too_large[(1,)], zeros(300_000_000)[:128])


if __name__ == "__main__":
    import torch

    launch_all(torch)
    if "--miscompiled" in sys.argv:
        from tcprov.probes import smoke_kernels

        for kernel in (smoke_kernels.packed_add, smoke_kernels.packed_add_pair):
            kernel[(1,)](torch.zeros(128, dtype=torch.int32, device="cuda"))
