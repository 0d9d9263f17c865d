"""Save a function that ptxas miscompiles, or load it, and print whether its result is right.

python saved_kernels.py save|load FORM PATH
"""

import sys

import torch
import torch._inductor
from torch._dynamo.utils import counters
from torch.fx.experimental.proxy_tensor import make_fx


def largest(x, y, z):
    return torch.maximum(torch.maximum(x, -y), z)


class Largest(torch.nn.Module):
    def forward(self, x, y, z):
        return largest(x, y, z)


def save(form, path, inputs):
    if form.startswith("aot_compile"):
        torch._dynamo.config.enable_aot_compile = True
        options = {"use_aoti": True} if form.endswith("aoti") else None
        compiled = torch.compile(largest, fullgraph=True, options=options)
        compiled.aot_compile((inputs, {})).save_compiled_function(path)
    elif form.startswith("artifact"):
        torch._inductor.config.cpp_wrapper = form.endswith("cpp_wrapper")
        graph = make_fx(lambda x, y, z: (largest(x, y, z),))(*inputs)
        artifact = torch._inductor.standalone_compile(
            graph, list(inputs), dynamic_shapes="from_example_inputs"
        )
        artifact.save(path=path, format="unpacked" if form.endswith("unpacked") else "binary")
    elif form == "package":
        exported = torch.export.export(Largest(), inputs)
        torch._inductor.aoti_compile_and_package(exported, package_path=f"{path}.pt2")
    elif form == "library":
        options = {"aot_inductor.output_path": f"{path}.so"}
        torch._export.aot_compile(Largest(), inputs, options=options)
    else:
        torch.compile(largest)(*inputs)
        with open(path, "wb") as file:
            file.write(torch.compiler.save_cache_artifacts()[0])


def load(form, path):
    if form.startswith("aot_compile"):
        with open(path, "rb") as file:
            return torch.compiler.load_compiled_function(file)
    if form.startswith("artifact"):
        layout = "unpacked" if form.endswith("unpacked") else "binary"
        artifact = torch._inductor.CompiledArtifact.load(path=path, format=layout)
        return lambda *inputs: artifact(*inputs)[0]
    if form == "package":
        return torch._inductor.aoti_load_package(f"{path}.pt2")
    if form == "library":
        return torch._export.aot_load(f"{path}.so", "cuda")
    with open(path, "rb") as file:
        torch.compiler.load_cache_artifacts(file.read())
    return torch.compile(largest)


def main(action, form, path):
    torch.manual_seed(0)
    inputs = tuple(torch.randint(-99, 99, (4096,), dtype=torch.int32).cuda() for _ in range(3))
    if action == "save":
        save(form, path, inputs)
    else:
        is_right = torch.equal(load(form, path)(*inputs), largest(*inputs))
        print("hits in Dynamo's cache:", counters["dynamo_cache"]["dynamo_cache_hit"])
        print("right" if is_right else "wrong")


if __name__ == "__main__":
    main(*sys.argv[1:])
