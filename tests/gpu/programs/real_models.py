"""Train real models for three steps, so that `tcprov verify` sees many sound kernels.

    python real_models.py NAME [--time]

With --time, print the seconds of the first step, and then of a later step for each line of input.
"""

import sys
import time

import torch

BFLOAT16 = {"device": "cuda", "dtype": torch.bfloat16}


def training(model, loss_of, mode=None):
    compiled = torch.compile(model, mode=mode)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 1e-4)

    def step():
        optimizer.zero_grad()
        loss_of(compiled).backward()
        optimizer.step()

    return step


def language_model(family):
    import transformers

    sizes = {"hidden_size": 512, "intermediate_size": 1408, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 64}
    config = transformers.AutoConfig.for_model(
        family, vocab_size=8000, pad_token_id=0, use_cache=False, **sizes, **heads
    )
    return transformers.AutoModelForCausalLM.from_config(config).to(**BFLOAT16)


def next_token_loss(length=256):
    tokens = torch.randint(8000, (4, length), device="cuda")
    return lambda model: model(input_ids=tokens, labels=tokens).loss


def lora(family="llama"):
    import peft

    config = peft.LoraConfig(r=8, lora_dropout=0.05, target_modules="all-linear")
    model = peft.get_peft_model(language_model(family), config)
    with torch.no_grad():  # LoRA starts with zeros, which would make many kernels compute zeros
        for name, parameter in model.named_parameters():
            if "lora_B" in name:
                parameter.normal_(std=0.02)
    return training(model.train(), next_token_loss())


def timm_model(name):
    import timm

    model = timm.create_model(name, num_classes=100).cuda().train()
    images = torch.randn(16, 3, 224, 224, device="cuda")
    labels = torch.randint(100, (16,), device="cuda")

    def loss_of(compiled):
        with torch.autocast("cuda", torch.bfloat16):
            return torch.nn.functional.cross_entropy(compiled(images), labels)

    return training(model, loss_of)


def liger():
    from liger_kernel import transformers as kernels
    from liger_kernel.transformers.functional import liger_geglu, liger_swiglu

    def step():
        for dtype in (torch.bfloat16, torch.float16, torch.float32):
            for width in (512, 1000, 4096):
                like = {"device": "cuda", "dtype": dtype}
                x = torch.randn(256, width, **like, requires_grad=True)
                weight = (torch.randn(3000, width, **like) / 30).requires_grad_()
                labels = torch.randint(3000, (256,), device="cuda")
                y = kernels.LigerRMSNorm(width).to(**like)(x)
                y = kernels.LigerLayerNorm(width).to(**like)(y)
                y = liger_swiglu(y, x) + liger_geglu(y, x)
                loss = kernels.LigerFusedLinearCrossEntropyLoss()(weight, y, labels)
                (loss + kernels.LigerCrossEntropyLoss()(y @ weight.T, labels)).backward()

    return step


def flex():
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    attend = torch.compile(flex_attention, dynamic=False)
    documents = torch.arange(1024, device="cuda") // 300
    masks = [
        lambda b, h, q, k: q >= k,
        lambda b, h, q, k: (q >= k) & (q - k < 200),
        lambda b, h, q, k: documents[q] == documents[k],
    ]
    scores = [
        None,
        lambda s, b, h, q, k: 20 * (s / 20).tanh(),
        lambda s, b, h, q, k: s - (q - k) / 99,
    ]

    def step():
        for mask, score, dtype in zip(
            masks, scores, ("bfloat16", "float16", "float32"), strict=True
        ):
            like = {"device": "cuda", "dtype": getattr(torch, dtype), "requires_grad": True}
            inputs = [torch.randn(2, 8, 1024, 64, **like) for _ in range(3)]
            output = attend(*inputs, score, create_block_mask(mask, None, None, 1024, 1024))
            output.backward(torch.randn_like(output))

    return step


def max_autotune():
    layers = torch.nn.Linear(512, 512), torch.nn.GELU(), torch.nn.Dropout(), torch.nn.LayerNorm(512)
    block = torch.nn.Sequential(*layers).to(**BFLOAT16)
    x = torch.randn(8, 256, 512, **BFLOAT16)
    return training(block, lambda model: model(x).float().square().mean(), "max-autotune")


WORKLOADS = {
    "lora": lora,
    "lora-gemma": lambda: lora("gemma2"),
    "qwen": lambda: training(language_model("qwen3"), next_token_loss(200)),
    "resnet": lambda: timm_model("resnet18"),
    "convnext": lambda: timm_model("convnext_atto"),
    "liger": liger,
    "flex": flex,
    "max-autotune": max_autotune,
}


def seconds(step, repeats):
    start = time.perf_counter()
    for _ in range(repeats):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


if __name__ == "__main__":
    torch.manual_seed(0)
    step = WORKLOADS[sys.argv[1]]()
    first = seconds(step, 1)
    seconds(step, 2)
    if "--time" in sys.argv:
        print(first, flush=True)
        for _ in sys.stdin:
            print(seconds(step, 10), flush=True)
