"""Save and load compiled functions on the CPU, as if their graphs had Triton kernels.

python saved_on_cpu.py save FILE      $GPU is the compute capability that the graph names
python saved_on_cpu.py load FILE...   prints whether each file's own kernels are loaded
python saved_on_cpu.py precompile     prints the hits in Dynamo's cache
"""

import os
import sys

import torch
from torch._dynamo.utils import counters
from torch._inductor.output_code import CompiledFxGraph
from torch._inductor.triton_bundler import TritonBundler

X = torch.ones(4, 4)


def square(x):
    return x @ x  # Inductor needs no C++ compiler for this


def save(path):
    prepare, gpu = CompiledFxGraph.prepare_for_serialization, os.environ.get("GPU", "90")

    def prepare_as_for_gpu(graph):
        graph.source_code += f"\n# DeviceProperties(type='cuda', index=0, cc={gpu}, major=9)\n"
        prepare(graph)

    CompiledFxGraph.prepare_for_serialization = prepare_as_for_gpu
    torch._dynamo.config.enable_aot_compile = True
    torch.compile(square, fullgraph=True).aot_compile(((X,), {})).save_compiled_function(path)


def load(*paths):
    bundles, load_code = [], CompiledFxGraph.after_deserialization

    def load_code_unless_it_must_compile(graph, constants):
        if os.environ.get("CANNOT_COMPILE") and not bundles:
            raise RuntimeError("Failed to find C compiler")
        return load_code(graph, constants)

    TritonBundler.read_and_emit = bundles.append
    CompiledFxGraph.after_deserialization = load_code_unless_it_must_compile
    for path in paths:
        bundles.clear()
        with open(path, "rb") as file:
            assert torch.equal(torch.compiler.load_compiled_function(file)(X), square(X))
        print("uses its own" if bundles else "compiles again")


def precompile():
    torch.compile(square)(X)
    torch.compiler.save_cache_artifacts()
    print(counters["dynamo_cache"]["dynamo_cache_hit"])


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
