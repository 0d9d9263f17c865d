"""Right programs that a careless check would flag or change. See cases.py."""

import random as python_random
import weakref

import torch
import torch.nn.functional as F
from cases import DEVICE, case, main, random, trained
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint


def weights(*shape, **named):
    return random(*shape, **named).requires_grad_()


@case
def autocast():
    layers = torch.nn.Linear(32, 64), torch.nn.GELU(), torch.nn.LayerNorm(64)
    net = torch.nn.Sequential(*layers, torch.nn.Linear(64, 10)).to(DEVICE)

    def autocast(x, labels):
        logits = net(x)
        return F.cross_entropy(logits, labels), logits

    with torch.autocast(DEVICE, torch.bfloat16):
        loss = torch.compile(autocast)(random(16, 32), torch.arange(16, device=DEVICE) % 10)[0]
    loss.backward()
    return [parameter.grad for parameter in net.parameters()]


@case
def dropout_in_checkpoint():
    def dropout_in_checkpoint(x, w):
        y = checkpoint(lambda x: F.dropout((x @ w).tanh(), 0.2), x, use_reentrant=False)
        return y.square() + torch.randn_like(y)

    return trained(dropout_in_checkpoint, weights(4, 8), weights(8, 8))


@case
def dropout_in_attention():
    def dropout_in_attention(query, key, value):
        scores = torch.matmul(query, key.transpose(-2, -1)).div(4.0)
        return F.dropout(scores.softmax(dim=-1), 0.3).matmul(value)

    return trained(dropout_in_attention, *(weights(2, 4, 8, 16) for _ in range(3)))


@case
def dropout_after_convolution():
    def dropout_after_convolution(x, w):
        return F.conv2d(F.dropout(F.conv2d(x, w).relu(), 0.3), w)

    return trained(dropout_after_convolution, random(2, 96, 8, 8), weights(96, 96, 3, 3))


@case
def unused_random_numbers():
    def unused_random_numbers(x):
        first, _, third = torch.rand_like(x), torch.rand_like(x), torch.rand_like(x)
        return (x * third).sum(0) + first

    return trained(unused_random_numbers, weights(8, 8))


@case
def other_random_numbers():
    def other_random_numbers(x):
        y = x.T.sigmoid()
        likes = torch.rand_like(y), torch.randn(24, 32, device=DEVICE), y.bernoulli()
        in_place = torch.empty_like(y).bernoulli_(0.3), F.dropout(y * 2, inplace=True)
        return likes, in_place, y.multinomial(2), F.dropout2d(y[None, :, :, None])

    return trained(other_random_numbers, random(32, 24))


@case
def views():
    def views(x):
        y = x + 1
        return y, y[0], y.T, y[:, :1].expand(4, 9), x[1:], x.contiguous(), torch.cat([y, x * 2])

    return trained(views, random(4, 4)), trained(views, weights(4, 4) * 2)


@case
def dropout_turned_off():
    def dropout_turned_off(x):
        return F.dropout(x, 0.1, training=False), F.dropout(x.sin(), 0.0)

    return trained(dropout_turned_off, random(8))


@case
def cancellation():
    def cancellation(cents, x):
        centred = cents / 100 - (cents / 100).mean()
        return centred.cumsum(0)[-1], centred.sum(), (x + 300) - 300, 1 - (x.float() / 99).cos()

    cents = torch.randint(100000, (20000,), device=DEVICE).float()
    return trained(cancellation, cents, random(99, dtype=torch.bfloat16))


@case
def more_accurate_than_eager():
    def more_accurate_than_eager(table, rows, factors):
        return F.embedding(rows, table).sum(), factors.prod()

    table, factors = weights(2, 8, dtype=torch.bfloat16), (1 + random(2000) / 300).bfloat16()
    trained(more_accurate_than_eager, table, torch.randint(2, (3000,), device=DEVICE), factors)


@case
def edge_of_domain():
    def edge_of_domain(x):
        return F.cosine_similarity(x, 3 * x).acos()

    return trained(edge_of_domain, random(64, 32))


@case
def no_float_input():
    def no_float_input(steps):
        rates = torch.exp(torch.arange(64, device=DEVICE) * -9.21 / 64)
        return (steps[:, None] * rates).sin(), torch.full((3,), 0.1, dtype=torch.bfloat16).float()

    return trained(no_float_input, torch.arange(5000, 5032, device=DEVICE))


@case
def uninitialised():
    def uninitialised(x):
        half = x.new_empty(2, 16, dtype=torch.int32)
        half[0] = 7
        return x.sin(), torch.empty_like(x), half

    return trained(uninitialised, random(16, 16))[0][0]


@case
def ties():
    def ties(x, few):
        near = x.softmax(-1).sum(-1)
        return near.argmax(-1), near.topk(2), few.sort(), few.topk(5).indices, few.argmax(-1)

    return trained(ties, random(6, 8, 50), torch.randint(3, (9, 60), device=DEVICE))


@case
def repeated_writes():
    def repeated_writes(x, at):
        table = x.new_zeros(4, 8)
        table[at] = x
        return table, x.new_zeros(4, 8).scatter(0, at[:, None].expand(-1, 8), x)

    trained(repeated_writes, random(4096, 8), torch.randint(4, (4096,), device=DEVICE))


@case
def quantising():
    def quantising(x):
        scaled = x * (127 / x.abs().amax(-1, keepdim=True))
        return scaled.round().to(torch.int8), (x * 3).to(torch.float8_e4m3fn)

    return trained(quantising, random(64, 256, dtype=torch.bfloat16))


@case
def probabilities():
    def probabilities(a, b, labels):
        # A divisor that is moved toward zero would take this share past 1.
        share = a.exp() / (a.exp() * (1 + 2e-6 * b.exp()))
        return F.binary_cross_entropy(share, labels) + 1, (a * 3.3 + 300).bfloat16() - 300

    b, labels = torch.rand(999, device=DEVICE), torch.ones(999, device=DEVICE)
    return trained(probabilities, random(999), b, labels)


@case
def hooks():
    calls, w = [], weights(6)
    w.register_hook(lambda _: calls.append("gradient"))

    def hooks(x):
        return (x.tanh() * w).sum()

    with torch.autograd.graph.saved_tensors_hooks(lambda x: calls.append("save") or x, lambda x: x):
        loss = torch.compile(hooks)(w * 3)
    loss.backward()
    return w.grad, calls


@case
def lifetimes():
    def lifetimes(x):
        return x.sin()

    compiled, w = torch.compile(lifetimes), weights(8)
    compiled(w)
    # The compile itself may keep the first call's tensors, so this looks at the check after a step.
    w.data += 1
    x = weights(8)
    references = [weakref.ref(t.untyped_storage()) for t in (x, compiled(x))]
    del x
    return [reference() is None for reference in references]


@case
def retained_graph():
    def retained_graph(x, w):
        return F.layer_norm(x @ w, (8,)).tanh().sum()

    w = weights(8, 8)
    loss = torch.compile(retained_graph)(random(4, 8), w)
    loss.backward(retain_graph=True)
    loss.backward()
    return w.grad


@case
def compiled_inside_checkpoint():
    def compiled_inside_checkpoint(x):
        return F.dropout(x.sin(), 0.5) * x

    x, compiled = weights(32), torch.compile(compiled_inside_checkpoint)
    for is_reentrant in (False, True):
        checkpoint(compiled, x * 2, use_reentrant=is_reentrant).sum().backward()
    return x.grad


@case
def buffers():
    norm, count = torch.nn.BatchNorm1d(8).to(DEVICE), torch.zeros((), device=DEVICE).long()

    def buffers(x):
        count.add_(1)
        return norm(x.mul_(0.5)).relu().mean()

    x = weights(16, 8)
    for _ in range(2):
        torch.compile(buffers)(x * 2).backward()
    return x.grad, count, norm.state_dict()


@case
def optimizer():
    net = torch.nn.Linear(8, 4).to(DEVICE)
    torch.nn.init.zeros_(net.bias)
    adam = torch.optim.AdamW(net.parameters(), lr=0.01, foreach=True)
    step = torch.compile(adam.step)
    for _ in range(3):
        adam.zero_grad()
        net(random(16, 8)).square().mean().backward()
        step()
    return net.state_dict(), adam.state_dict()["state"]


@case
def overlapping_inputs():
    def overlapping_inputs(left, right, gain):
        left.mul_(2)
        return left + right + gain

    results = []
    for source in (random(12), weights(12)):
        signal = source * 2
        results += [trained(overlapping_inputs, signal[:8], signal[4:], random(1).expand(3, 8))[0]]
        results += [signal, source.grad]
    return results


@case
def subclass():
    def subclass(state, x):
        return state.mul_(0.5) + x.sin()

    state, x = TwoTensor(random(4), random(4)), TwoTensor(random(4), random(4)).requires_grad_()
    output = torch.compile(subclass)(state.detach(), x.detach())
    torch.compile(subclass)(TwoTensor(random(4), random(4)), x).sum().backward()
    return output.a, output.b, state.a, x.grad.b


@case
def changing_numbers():
    def changing_numbers(x, scale, count):
        return (x * scale)[:count].softmax(0)

    return [trained(changing_numbers, weights(9 + n, 4), 0.3 * n, n + 1) for n in range(1, 9)]


@case
def sizes_from_data():
    def sizes_from_data(x, lengths):
        return x[x > 0].cos().sum() * lengths.sum().item()

    settings = {"capture_scalar_outputs": True, "capture_dynamic_output_shape_ops": True}
    with torch._dynamo.config.patch(settings):
        return trained(sizes_from_data, weights(50), torch.arange(4, device=DEVICE))


@case
def control_flow():
    def control_flow(x):
        slopes = torch.func.vmap(torch.func.grad(lambda row: row.sin().square().sum()))(x.detach())
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)) * slopes

    return trained(control_flow, weights(5, 4))


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 2

    @staticmethod
    def backward(context, gradient):
        return -2 * gradient


@case
def custom_backward():
    def custom_backward(x, rows):
        return Reverse.apply(x).exp(), torch.fft.rfft(x), F.embedding(rows, x)

    x = weights(8, 8)
    outputs = torch.compile(custom_backward)(x, torch.arange(3, device=DEVICE))
    outputs[0].sum().backward()
    return outputs, x.grad


@torch.library.custom_op("sound::jitter", mutates_args=["total"])
def jitter(x: torch.Tensor, total: torch.Tensor) -> None:
    total += x + 0 * python_random.random()


TABLE = torch.linspace(0.1, 0.9, 99, device=DEVICE)


@torch.library.custom_op("sound::table", mutates_args=[])
def table(x: torch.Tensor) -> torch.Tensor:
    return TABLE


table.register_fake(torch.empty_like)


@case
def kept_table():
    def kept_table(x):
        return (x + 300) - 300, table(x.float()).sum() + x

    return trained(kept_table, random(99, dtype=torch.bfloat16)), TABLE


@case
def overflow():
    def overflow(x):
        return x * x / 1000

    return trained(overflow, (random(64) * 300).half())


@case
def custom_op():
    def custom_op(x, total):
        jitter(x.sin(), total)
        return total * 2

    total = random(8)
    python_random.seed(0)
    return trained(custom_op, random(8), total), total, python_random.random()


@case
def inference_mode():
    linear = torch.nn.Linear(8, 8).to(DEVICE).half()

    def inference_mode(x, cache, mask):
        cache[1] = linear(x)
        return cache.sum(0) + (1 - mask) * torch.finfo(torch.half).min

    with torch.inference_mode():
        cache, mask = random(3, 8).half(), (random(8) > 0).half()
        return torch.compile(inference_mode)(random(8).half(), cache, mask), cache


if __name__ == "__main__":
    main()
