"""Faults that are planted in each layer, and graphs that cannot be checked. See cases.py."""

import torch
import torch.nn.functional as F
from cases import DEVICE, case, main, random, trained
from torch._inductor.decomposition import decompositions, fast_random_decomps

aten = torch.ops.aten


def planting(target, change):
    """Return the arguments of torch.compile under which Inductor changes each call of `target`."""

    def run_pass(graph):
        for node in graph.find_nodes(op="call_function", target=target):
            change(node)

    return {"options": {"post_grad_custom_post_pass": run_pass}}


def replacing(target, other):
    return planting(target, lambda node: setattr(node, "target", other))


def with_argument(target, position, value):
    return planting(target, lambda node: node.update_arg(position, value))


def dropping(target):
    def drop(node):
        node.replace_all_uses_with(node.args[0])
        node.graph.erase_node(node)

    return planting(target, drop)


@case
def output():
    def output(x):
        return x.sigmoid() * 2

    trained(output, random(64), **replacing(aten.sigmoid.default, aten.tanh.default))


@case
def gradient():
    def gradient(x, weight):
        return x * weight.sin()

    weight = random(64, requires_grad=True)
    trained(gradient, random(64), weight, **replacing(aten.cos.default, aten.sin.default))


@case
def gradient_of_loss():
    def gradient_of_loss(x):
        logits = x * 2
        return logits.sin().mean(), logits

    x = random(256, 256, dtype=torch.bfloat16, requires_grad=True)
    trained(gradient_of_loss, x, **replacing(aten.cos.default, aten.sin.default))


@case
def changed_input():
    def changed_input(state):
        state.exp_()

    trained(changed_input, random(8), **replacing(aten.exp.default, aten.expm1.default))


@case
def shared_memory():
    def shared_memory(x):
        return x.abs()

    trained(shared_memory, random(8).abs(), **dropping(aten.abs.default))


@case
def one_integer():
    def one_integer(x, counts):
        return x.sin(), counts.clamp(max=999_998) + 1

    counts = torch.arange(1_000_000, device=DEVICE)
    trained(one_integer, random(8), counts, **with_argument(aten.clamp_max.default, 1, 999_999))


@case
def moved_values():
    def moved_values(x):
        return x * 3, x.flip(0)

    # Neighbours are one rounding step apart, so only a test for equality sees the fault.
    x = 1 + torch.arange(2, device=DEVICE, dtype=torch.bfloat16) / 128
    trained(moved_values, x, **with_argument(torch.ops.prims.rev.default, 1, []))


@case
def beside_mask():
    def beside_mask(x, causal, padding):
        return x.sin() + causal + padding

    causal = torch.full((32, 32), -1e9, device=DEVICE).triu(1)
    padding = (torch.arange(32, device=DEVICE) > 20) * -1e9
    fault = replacing(aten.sin.default, aten.cos.default)
    trained(beside_mask, random(32, 32), causal, padding, **fault)


@case
def after_repeated_write():
    def after_repeated_write(x, at):
        table = x.clone()
        table[at] = x[:1].expand(2, -1) + at[:, None].cumsum(0) * 1e-4
        return table.sin().sum()

    at, fault = torch.ones(2, device=DEVICE).long(), replacing(aten.sin.default, aten.cos.default)
    trained(after_repeated_write, random(8, 8), at, **fault)


@case
def lost_infinity():
    def lost_infinity(x):
        return (x * 2).masked_fill(x > 0, -torch.inf)

    fault = planting(aten.where.self, lambda node: node.update_arg(1, node.args[2]))
    trained(lost_infinity, random(8).half(), **fault)


@case
def beside_dropout():
    def beside_dropout(x):
        return F.dropout(x.sin(), 0.1)

    x = random(256, requires_grad=True)
    trained(beside_dropout, x, **replacing(aten.sin.default, aten.tanh.default))


@case
def later_shape():
    def later_shape(x):
        return x.clamp(max=20) * 2

    fault = with_argument(aten.clamp_max.default, 1, 21)
    for length in (4, 8, 32):
        trained(later_shape, torch.arange(length, device=DEVICE).float(), dynamic=True, **fault)


@case
def later_number():
    def later_number(x, scale):
        return (x * scale).abs() + 1

    x = random(8).abs()
    compiled = torch.compile(later_number, dynamic=True, **dropping(aten.abs.default))
    for scale in (0.5, 1.5, -2.5):
        compiled(x, scale)


@case
def after_step():
    def after_step(x, weight):
        return x * weight.tanh()

    weight = torch.zeros(8, device=DEVICE, requires_grad=True)
    compiled = torch.compile(after_step, **replacing(aten.tanh.default, aten.sinh.default))
    for rate in (0, 1, 1):  # a warm-up starts with no step at all
        compiled(random(8), weight).sum().backward()
        weight.data -= rate * weight.grad


@case
def decomposition():
    def decomposition(x):
        return x.erfinv()

    decompositions[aten.erfinv.default] = lambda x: x * 0.9
    fast_random_decomps.cache_clear()
    with torch._inductor.config.patch(force_disable_caches=True):
        trained(decomposition, torch.rand(8, device=DEVICE))


@torch.library.custom_op("planted::undeclared", mutates_args=[])
def undeclared(x: torch.Tensor) -> torch.Tensor:
    return x.add_(1).clone()


undeclared.register_fake(torch.empty_like)


@case
def undeclared_change():
    def undeclared_change(x):
        y = x * 2
        undeclared(y)
        return y + 1

    trained(undeclared_change, random(8))


@torch.fx.node.has_side_effect
@torch.library.custom_op("planted::logged", mutates_args=[])
def logged(x: torch.Tensor) -> torch.Tensor:
    print("the logged call")
    return x.clone()


logged.register_fake(torch.empty_like)


@case
def declared_effect():
    def declared_effect(x):
        return logged(x)

    trained(declared_effect, random(8))


@case
def side_effect():
    def side_effect(x):
        aten._print("the side effect")
        return x + 1

    trained(side_effect, random(8))


if __name__ == "__main__":
    main()
