"""Liger Kernel's RMSNorm, which launches Triton kernels itself, against torch's."""

import torch
from liger_kernel.ops.rms_norm import LigerRMSNormFunction

x = torch.randn(64, 512, device="cuda", requires_grad=True)
weight = torch.rand(512, device="cuda", requires_grad=True)
outputs = LigerRMSNormFunction.apply(x, weight, 1e-6), torch.rms_norm(x, [512], weight, 1e-6)
results = [(y, torch.autograd.grad(y.square().sum(), (x, weight))) for y in outputs]
torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)
