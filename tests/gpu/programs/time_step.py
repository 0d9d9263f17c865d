"""Print the milliseconds of a training step and of flex attention, and the seconds to compile."""

import json
import statistics
import time

import torch
from first_step import ON_GPU, training_step
from torch.nn.attention.flex_attention import flex_attention


def seconds(work, repeats=1):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


def main():
    attend, query = torch.compile(flex_attention), torch.randn(4, 16, 2048, 64, **ON_GPU)
    works = [training_step(), lambda: attend(query, query, query)]
    compiling = sum(map(seconds, works))
    times = [statistics.median(seconds(work, 10) for _ in range(9)) * 1e3 for work in works]
    print(json.dumps([*times, compiling]))


if __name__ == "__main__":
    main()
