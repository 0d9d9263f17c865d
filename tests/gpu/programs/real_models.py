"""Train real models for three steps, so that `tcprov verify` sees many sound graphs and kernels.

    python real_models.py NAME [--time]

With --time, print what the first three steps took, and then the seconds of a later step for each
line of input.
"""

import json
import os
import resource
import sys
import tempfile
import time

import torch

BFLOAT16 = {"device": "cuda", "dtype": torch.bfloat16}


def training(model, loss_of, mode=None, compiles_optimizer=False, options=None):
    compiled = torch.compile(model, mode=mode, options=options)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 1e-4)
    update = torch.compile(optimizer.step) if compiles_optimizer else optimizer.step

    def step():
        optimizer.zero_grad()
        loss_of(compiled).backward()
        update()

    return step


def language_model(family, dtype=torch.bfloat16, **settings):
    import transformers

    sizes = {"hidden_size": 512, "intermediate_size": 1408, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 64}
    config = transformers.AutoConfig.for_model(
        family, vocab_size=8000, pad_token_id=0, use_cache=False, **(sizes | heads | settings)
    )
    return transformers.AutoModelForCausalLM.from_config(config).to("cuda", dtype)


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


def timm_model(name, **settings):
    import timm

    model = timm.create_model(name, num_classes=100, **settings).cuda().train()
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


def trainer():
    import transformers

    rows = torch.randint(8000, (8, 128))
    settings = transformers.TrainingArguments(
        tempfile.mkdtemp(),
        max_steps=3,
        per_device_train_batch_size=4,
        warmup_steps=1,
        bf16=True,
        torch_compile=True,
        save_strategy="no",
        report_to=[],
    )
    data = [{"input_ids": row, "labels": row} for row in rows]
    steps = [
        transformers.Trainer(language_model("llama", torch.float32), settings, None, data).train
    ]
    return lambda: steps and steps.pop()()  # the Trainer makes its three steps in one call


def experts():
    settings = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 256}
    return training(language_model("qwen3_moe", **settings), next_token_loss())


def with_dropout(family, attention, checkpoints=False):
    import transformers

    sizes = {"hidden_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.AutoConfig.for_model(family, vocab_size=8000, use_cache=False, **sizes)
    kind = getattr(transformers, f"AutoModelFor{'Masked' if family == 'bert' else 'Causal'}LM")
    model = kind.from_config(config, attn_implementation=attention).cuda().train()
    if checkpoints:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    return training(model, torch.autocast("cuda", torch.bfloat16)(next_token_loss(128)))


def large():
    """Return the step of a Llama with 410 million parameters."""
    sizes = {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 8}
    heads = {"num_attention_heads": 32, "num_key_value_heads": 16}
    return training(language_model("llama", **sizes, **heads), next_token_loss(1024))


def changing_lengths():
    lengths = iter(range(100, 1000, 28))
    return training(language_model("llama"), lambda model: next_token_loss(next(lengths))(model))


def generation():
    """With a static cache, transformers compiles each step under `reduce-overhead`."""
    model = language_model("llama").eval()
    prompt = torch.randint(1, 8000, (2, 16), device="cuda")
    settings = {"use_cache": True, "cache_implementation": "static"}
    return lambda: model.generate(prompt, max_new_tokens=6, do_sample=False, **settings)


def two_ranks():
    """Start this under torchrun. Both ranks share one GPU, which NCCL would refuse."""
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(language_model("llama"), bucket_cap_mb=8)
    torch.manual_seed(int(os.environ["RANK"]))
    return training(model, next_token_loss())


def planted(fault, dtype):
    """Return a Llama's step, with a pass of Inductor's that makes the model wrong."""

    def run_pass(graph):
        for node in graph.nodes:
            if fault == "cosine" and node.target is torch.ops.aten.sin.default:
                node.target = torch.ops.aten.cos.default
            if fault == "epsilon" and node.op == "call_function" and node.args[1:] == (1e-6,):
                node.update_arg(1, 1e-4)

    options = {"post_grad_custom_post_pass": run_pass}
    return training(language_model("llama", dtype), next_token_loss(), options=options)


WORKLOADS = {
    "lora": lora,
    "lora-gemma": lambda: lora("gemma2"),
    "qwen": lambda: training(language_model("qwen3"), next_token_loss(200)),
    "resnet": lambda: timm_model("resnet18"),
    "convnext": lambda: timm_model("convnext_atto"),
    "liger": liger,
    "flex": flex,
    "max-autotune": max_autotune,
    "trainer": trainer,
    "experts": experts,
    "checkpointing": lambda: with_dropout("bert", "sdpa", checkpoints=True),
    "gpt2": lambda: with_dropout("gpt2", "eager"),
    "optimizer": lambda: training(
        language_model("llama", torch.float32), next_token_loss(), compiles_optimizer=True
    ),
    "reduce-overhead": lambda: training(
        language_model("llama"), next_token_loss(), "reduce-overhead"
    ),
    "lengths": changing_lengths,
    "generation": generation,
    "swin": lambda: timm_model("swin_tiny_patch4_window7_224", depths=(1, 2, 1, 1)),
    "large": large,
    "two-ranks": two_ranks,
    "wrong-cosine": lambda: planted("cosine", torch.bfloat16),
    "wrong-epsilon": lambda: planted("epsilon", torch.float32),
    "wrong-epsilon-bfloat16": lambda: planted("epsilon", torch.bfloat16),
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
    costs = {"first": seconds(step, 1), "next_two": 2 * seconds(step, 2)}
    if "--time" in sys.argv:
        costs["gpu_bytes"] = torch.cuda.max_memory_allocated()
        costs["host_bytes"] = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(json.dumps(costs), flush=True)
        for _ in sys.stdin:
            print(seconds(step, 10), flush=True)
