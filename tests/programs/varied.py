"""Run varied programs under torch.compile, and print all that they and torch can observe.

    python varied.py DEVICE [CASE...]

Each line names a case and holds its values and torch's counters. It knows nothing of tcprov.
"""

import json
import os
import subprocess
import sys
import tempfile

import torch
import torch._dynamo
import torch.distributed as dist
from torch.utils.checkpoint import checkpoint

DEVICE = sys.argv[1]
COUNTERS = ("frames", "stats", "graph_break", "unimplemented", "aot_autograd", "compiled_autograd")


def model(*more):
    return torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh(), *more).to(DEVICE)


def data(rows=3):
    return torch.randn(rows, 4, device=DEVICE)


def gradients(module):
    return [parameter.grad for parameter in module.parameters()]


def step_with_optimizer():
    net = model()
    optimizer = torch.optim.SGD(net.parameters(), 0.1, momentum=0.9)

    @torch.compile
    def step(x):
        optimizer.zero_grad()
        loss = net(x).square().sum()
        loss.backward()
        optimizer.step()
        return loss

    return [*(step(data()) for _ in range(3)), *net.parameters(), *gradients(net)]


def several_backward_graphs_in_compiled_steps():
    def sine(x):
        x.sin().sum().backward()

    def cosine(x):
        x.cos().sum().backward()

    x = data().requires_grad_()
    with torch._dynamo.config.patch(error_on_recompile=True):
        torch.compile(sine)(x)
        torch.compile(cosine)(x)
    return [x.grad]


def compiled_autograd():
    net = model()
    with torch._dynamo.config.patch(compiled_autograd=True):
        torch.compile(lambda x: net(x).sum().backward())(data())
    return gradients(net)


def dynamic_shapes_and_numbers():
    net = model()
    function = torch.compile(lambda x, step, scale: net(x).sum() * step * scale)
    losses = [function(data(rows), rows, 1 / rows) for rows in (2, 3, 4, 5)]
    sum(losses).backward()
    return losses + gradients(net)


def export():
    net, x = model(), data()
    programs = [torch.export.export(net, (x,), strict=strict) for strict in (True, False)]
    return [torch.compile(program.module())(x) for program in programs]


def dropout_in_checkpoint():
    net = model(torch.nn.Dropout(0.5))
    y = torch.compile(lambda x: checkpoint(net, x, use_reentrant=False))(data())
    y.sum().backward()
    return [y, *gradients(net), torch.rand(1, device=DEVICE), torch.rand(1)]


def branches_and_a_backward_graph_that_never_runs():
    net = model()
    function = torch.compile(lambda x: torch.cond(x.sum() > 0, net, torch.cos, (x,)))
    return [function(data().abs()), function(-data().abs())]


def graph_breaks_with_output_and_an_import():
    def function(x):
        print("between two graphs")
        __import__("torch.utils.model_dump")
        return x @ x.T

    return [torch.compile(function)(data())]


def named_backends_and_options():
    x = data()
    ways = [torch._dynamo.optimize("inductor"), torch.compile(backend="aot_eager")]
    ways.append(torch.compile(options={"freezing": True}))
    with torch.no_grad():
        return [way(model().eval())(x) for way in ways]


def errors_of_the_users_own():
    def broken(graph):
        raise ValueError("my pass is wrong")

    function = torch.compile(lambda x: x @ x.T, options={"post_grad_custom_pre_pass": broken})
    try:
        function(data())
    except Exception as error:
        print(type(error).__name__, repr(error.inner_exception))
    with torch._dynamo.config.patch(suppress_errors=True):
        return [function(data())]


def one_rank():
    rank, place = int(os.environ["RANK"]), os.environ["MEETING_PLACE"]
    dist.init_process_group("gloo", f"file://{place}", world_size=2, rank=rank)
    net = model()
    torch.compile(torch.nn.parallel.DistributedDataParallel(net))(data() + rank).sum().backward()
    dist.destroy_process_group()
    return gradients(net)


def two_ranks():
    """Each rank is started as this process was, and has a cache of its own so as not to race."""
    with tempfile.TemporaryDirectory() as folder:
        ranks = []
        for rank in "01":
            env = {"RANK": rank, "WORLD_SIZE": "2", "MEETING_PLACE": f"{folder}/store"}
            env["TORCH_COMPILE_CACHE_KEY_TAG"] = f"rank{rank}"
            command = [sys.executable, *sys.orig_argv[1 : -len(sys.argv) + 1], DEVICE, "one_rank"]
            ranks.append(subprocess.Popen(command, env=os.environ | env, stdout=subprocess.PIPE))
        for process in ranks:
            print(process.communicate()[0].decode(), end="")
            assert process.returncode == 0
    return []


CASES = (
    *(step_with_optimizer, several_backward_graphs_in_compiled_steps, compiled_autograd),
    *(dynamic_shapes_and_numbers, export, dropout_in_checkpoint, named_backends_and_options),
    *(branches_and_a_backward_graph_that_never_runs, graph_breaks_with_output_and_an_import),
    *(errors_of_the_users_own, two_ranks),
)

for case in [globals()[name] for name in sys.argv[2:]] or CASES:
    torch.manual_seed(0)
    torch._dynamo.reset()
    counters = torch._dynamo.utils.counters
    counters.clear()
    seen = {"values": [value.tolist() for value in case()]}
    seen.update((name, dict(counters[name])) for name in COUNTERS)
    if case is compiled_autograd:
        # Dynamo is handed some 900 frames of torch's own here, and no two runs agree on how many.
        del seen["frames"], seen["unimplemented"]
    seen["caches"] = {name: n for name, n in counters["inductor"].items() if "fxgraph" in name}
    print(case.__name__, json.dumps(seen, sort_keys=True), flush=True)
