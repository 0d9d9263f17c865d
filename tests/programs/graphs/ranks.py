"""Train under DDP on the CPU, beside graphs that one rank must not run again. Use torchrun."""

import torch
import torch.distributed as dist
from torch.distributed._functional_collectives import all_reduce


@torch.library.custom_op("ranks::summed", mutates_args=[])
def summed(x: torch.Tensor) -> torch.Tensor:
    total = x.clone()
    dist.all_reduce(total)
    return total


summed.register_fake(torch.empty_like)


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(600, 600) for _ in range(2))

    def forward(self, x):
        return self.layers[1](self.layers[0](x).tanh()).tanh()


def open_collective(x):
    return all_reduce(x, "sum", dist.group.WORLD).tanh()


def hidden_collective(x):
    return summed(x).tanh()


dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())
# Each layer fills a bucket, so that DDP splits the graph and calls the parts with fake tensors.
model = torch.nn.parallel.DistributedDataParallel(Net(), bucket_cap_mb=1)
compiled, optimizer = torch.compile(model), torch.optim.SGD(model.parameters(), 0.1)
for _ in range(3):
    optimizer.zero_grad()
    compiled(torch.randn(4, 600)).square().mean().backward()
    optimizer.step()
sums = [torch.compile(f)(torch.randn(4, 600)).sum() for f in (open_collective, hidden_collective)]
if not dist.get_rank():
    print([value.item() for value in (*sums, *(weight.sum() for weight in model.parameters()))])
dist.destroy_process_group()
