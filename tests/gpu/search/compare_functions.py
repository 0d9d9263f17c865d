"""Compile the torch functions of some seeds, and print the outcome of each.

    tcprov verify -- python compare_functions.py FIRST COUNT [FAMILY...]

If a function differs and `verify` flags none of its kernels, the fault lies above ptxas.
"""

import argparse
import json
import sys

import torch
from function_families import FAMILIES, generate
from inputs import random_tensor


def outcome(generated, seed):
    names = {}
    exec(generated.source, names)
    torch.manual_seed(seed)
    inputs = [random_tensor(generated.shape, generated.type, "cuda") for _ in range(2)]
    torch.compiler.reset()
    compiled = torch.compile(names["function"], fullgraph=True, dynamic=False)
    try:
        result = compiled(*inputs)
    except torch._inductor.exc.InductorError as error:  # Inductor has bugs that it does notice
        print(f"{generated.name} failed: {str(error)[:200]}", file=sys.stderr)
        return "failed"
    if torch.equal(result, names["function"](*inputs)):
        return "equal"
    print(f"{generated.name} differs for {generated[2:]}:\n{generated.source}", file=sys.stderr)
    return "differs"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int, help="the number of seeds in each family")
    parser.add_argument("families", nargs="*", default=FAMILIES, help=", ".join(FAMILIES))
    chosen, outcomes = parser.parse_args(), {}
    for seed in range(chosen.first, chosen.first + chosen.count):
        for family in chosen.families:
            generated = generate(family, seed)
            outcomes[generated.name] = outcome(generated, seed)
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main()
