"""Train a small model under torch.compile and in eager mode. It knows nothing of repairs."""

import json
import sys

import torch


def train(wrap):
    torch.manual_seed(0)
    layers = [
        torch.nn.Linear(32, 64),
        torch.nn.GELU(),
        torch.nn.LayerNorm(64),
        torch.nn.Linear(64, 4),
    ]
    model = torch.nn.Sequential(*layers).cuda()
    optimizer, forward = torch.optim.SGD(model.parameters(), 0.1), wrap(model)
    x, labels = torch.randn(128, 32).cuda(), torch.randint(4, (128,)).cuda()
    for _ in range(10):
        loss = torch.nn.functional.cross_entropy(forward(x), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return loss.item()


def main():
    compiled, eager = train(lambda model: torch.compile(model, fullgraph=True)), train(lambda m: m)
    kernels = getattr(sys.modules.get("torch._inductor.metrics"), "generated_kernel_count", 0)
    graphs = torch._dynamo.utils.counters["aot_autograd"]["ok"]
    print(json.dumps({"loss": compiled, "eager": eager, "kernels": kernels, "aot_graphs": graphs}))


if __name__ == "__main__":
    main()
