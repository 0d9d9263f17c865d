"""One training step of Hugging Face's GPT-2 architecture, compiled and eager."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel


def step(wrap):
    torch.manual_seed(0)
    config = GPT2Config(n_layer=2, resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0)
    model = GPT2LMHeadModel(config).cuda()
    tokens = torch.randint(config.vocab_size, (4, 128)).cuda()
    loss = wrap(model)(input_ids=tokens, labels=tokens).loss
    loss.backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    return loss, list(model.parameters())


torch.testing.assert_close(step(torch.compile), step(lambda model: model), rtol=1e-3, atol=1e-4)
assert torch._inductor.metrics.generated_kernel_count
