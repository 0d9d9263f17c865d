"""Run the checks of `tcprov verify` on CPU tensors, and print the verdict of each case.

Python functions stand in for a kernel's two assemblies. Like kernels, they get only addresses.
"""

import ctypes
import itertools
import json

import torch

from tcprov.verify.in_program.kernels import assemble, bug_report, check, gpu
from tcprov.verify.in_program.kernels.kernel import Kernel, Launch
from tcprov.verify.in_program.skipping import Skip

gpu.device, gpu.wait = lambda: torch.device("cpu"), lambda: None
assemble.reference = assemble.build = bug_report.save = lambda *_: None
assemble.alternatives = lambda _: ()
N = 4096
torch.manual_seed(0)
VALUES = torch.randn(N, dtype=torch.float64)
ROUNDS_TO_BFLOAT16 = "%1 = arith.truncf %0 : tensor<64x8xf32> to tensor<64x8xbf16>"
ATOMIC = "%1 = tt.atomic_rmw fadd, relaxed, gpu, %0"


def at(address, dtype, count=N):
    memory = (ctypes.c_char * (count * dtype.itemsize)).from_address(address)
    return torch.frombuffer(memory, dtype=dtype)


def verdict(tensors, ours, reference, ir=""):
    """Return "agreed", "skipped", or the counts of wrong values and of all values."""
    storages = [tensor.untyped_storage() for tensor in tensors]
    before = [storage.tolist() for storage in storages]
    runners = [lambda addresses, run=run: run(*addresses) for run in (ours, reference)]
    launch = Launch((1, 1, 1), 0, tensors, ["*"] * len(tensors), runners[0], lambda _: runners[1])
    try:
        *_, (name, details) = check.verdicts(Kernel("hash", {"name": "k"}, ir, ""), launch)
    except Skip as skip:
        name = "may have a race" if skip.details["may_have_race"] else "skipped"
    assert before == [storage.tolist() for storage in storages]
    return [details["wrong_values"], details["values"]] if name == "differed" else name


def writing(dtype, ours, reference=lambda: VALUES, ir="", start=None):
    def kernel(values):
        return lambda out: at(out, dtype).copy_(values().to(dtype))

    out = torch.zeros(N, dtype=dtype) if start is None else start.to(dtype)
    return verdict([out], kernel(ours), kernel(reference), ir)


def changed(value, count=1, values=VALUES):
    return lambda: torch.cat([torch.full((count,), value, dtype=values.dtype), values[count:]])


def next_float(dtype):
    bits = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[dtype.itemsize]
    return lambda: (VALUES.to(dtype).view(bits) + 1).view(dtype)


def noisy(size, bias=0.0):
    return lambda: VALUES + torch.randn(N) * size + bias


def wrong_once(later=None):
    runs = itertools.count()

    def values():
        if not next(runs):
            return VALUES + 100
        if later:
            raise later
        return VALUES

    return values


def aliasing():
    whole = torch.arange(2 * N, dtype=torch.int32)
    other_storage = torch.from_dlpack(whole[3:].__dlpack__())

    def through_both(first, second, out):
        assert second - first == 12 and first % 64 == whole.data_ptr() % 64
        at(first, torch.int32).add_(1)
        at(out, torch.int32).copy_(at(second, torch.int32))

    def expected(first, second, out):
        at(first, torch.int32).add_(1)
        at(out, torch.int32).copy_(torch.arange(3, N + 3) + (torch.arange(N) < N - 3))

    return verdict([whole[:1], other_storage, torch.zeros(N).int()], through_both, expected)


def two_types(float_change, integer_change):
    whole = torch.zeros(8 * N, dtype=torch.uint8)
    floats = whole[4 * N :].view(torch.float32)

    def kernel(scale, number):
        def run(first, second):
            at(first, torch.uint8)[0] = number
            at(second, torch.float32).copy_(VALUES * scale)

        return run

    return verdict([whole, floats], kernel(1 + float_change, 7 + integer_change), kernel(1, 7))


cases = {}
for name in ("float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"):
    dtype = getattr(torch, name)
    cases[f"{name}, last place"] = writing(dtype, next_float(dtype))
    cases[f"{name}, three wrong"] = writing(dtype, changed(20, 3))
    cases[f"{name}, one NaN"] = writing(dtype, changed(torch.nan))
for name in ("uint8", "int16", "uint32", "int64", "bool"):
    cases[f"{name}, off by one"] = writing(getattr(torch, name), changed(1), changed(0))
masked = changed(-3e38, N // 3)()
tiny, mostly_masked = changed(1e-7), changed(-1e9, N * 3 // 4)().flip(0)
two_masks = changed(-2e9, N // 4, mostly_masked.flip(0))().flip(0)
cases |= {
    "two masks": writing(torch.float32, changed(5, N // 4, two_masks), lambda: two_masks),
    "float32, a thousandth": writing(torch.float32, lambda: VALUES * 1.001) != "agreed",
    "float64, as if float32": writing(torch.float64, lambda: VALUES.float()) != "agreed",
    "float32 through bfloat16": writing(
        torch.float32, lambda: VALUES * 1.005, ir=ROUNDS_TO_BFLOAT16
    ),
    "same NaN and infinity": [
        writing(torch.float32, lambda x=x: x() * (1 + 1e-7), x)
        for x in (changed(torch.nan), changed(torch.inf))
    ],
    "infinity for a number": writing(torch.float32, lambda: VALUES, changed(torch.inf)),
    "cancellation": writing(torch.bfloat16, changed(0), tiny),
    "cancellation over an old result": writing(torch.bfloat16, changed(0), tiny, start=tiny()),
    "beside a mask": writing(torch.float32, changed(5, 1, masked.flip(0)), lambda: masked.flip(0)),
    "a store is lost": writing(torch.float32, changed(9), start=torch.full((N,), 9)),
    "atomics": writing(torch.float32, noisy(0.01), noisy(0.01), ATOMIC),
    "atomics, and wrong": writing(torch.float32, noisy(0.01, 1), noisy(0.01), ATOMIC),
    "only ours varies": writing(torch.float32, noisy(1)) not in ("agreed", "skipped"),
    "wrong only once": writing(torch.float32, wrong_once()),
    "atomics, and only ours varies widely": writing(torch.float32, noisy(1000), ir=ATOMIC)
    not in ("agreed", "skipped"),
    "atomics, and wrong only once": writing(torch.float32, wrong_once(), ir=ATOMIC),
    "atomics, and only ours varies a little": writing(torch.float32, noisy(1e-4), ir=ATOMIC),
    "floats in order of arrival": writing(
        torch.float32, *[lambda: VALUES[torch.randperm(N)]] * 2, ATOMIC
    ),
    "mostly a mask": writing(torch.float32, changed(5, 1, mostly_masked), lambda: mostly_masked),
    "no memory to measure noise": writing(torch.float32, wrong_once(later=MemoryError)),
    "a race": writing(torch.float32, noisy(1), noisy(1)),
    "order of arrival": writing(torch.int32, *[lambda: torch.randperm(N)] * 2, ATOMIC),
    "aliasing": aliasing(),
    "two types, rounding": two_types(1e-6, 0),
    "two types, wrong integer": two_types(1e-6, 1),
}
print(json.dumps(cases))
