"""A seeded CPU generator is asked to fill a CUDA tensor.

source: https://github.com/huggingface/diffusers/issues/6501
raises: RuntimeError
message: Expected a 'cuda' device type for generator but found 'cpu'
"""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]


def unit_latents(count, width, seed, device):
    source = torch.Generator(device) if FIXED else torch.Generator()
    source.manual_seed(seed)
    noise = torch.randn(count, width, generator=source, device=device)  # FAILS
    return noise / noise.norm(dim=1, keepdim=True)


first = unit_latents(3, 16, seed=7, device="cuda")
second = unit_latents(3, 16, seed=7, device="cuda")
assert torch.equal(first, second)
assert abs(first.square().sum().item() - 3.0) < 1e-4
print("ok")
