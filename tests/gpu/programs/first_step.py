"""Run one compiled training step of two transformer blocks, and print its loss and a gradient."""

import torch

ON_GPU = {"device": "cuda", "dtype": torch.bfloat16}


def training_step():
    torch.manual_seed(0)
    blocks = [
        torch.nn.TransformerEncoderLayer(1024, 16, 4096, 0.0, "gelu", batch_first=True, **ON_GPU)
        for _ in range(2)
    ]
    model, x = torch.compile(torch.nn.Sequential(*blocks)), torch.randn(16, 1024, 1024, **ON_GPU)

    def step():
        loss = model(x).float().square().mean()
        loss.backward()
        return loss, blocks[1].norm2.weight.grad

    return step


if __name__ == "__main__":
    loss, gradient = training_step()()
    print(loss.item(), gradient.float().norm().item())
