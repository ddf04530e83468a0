"""DataParallel wraps a model that lives on the second GPU while the first is its primary device.

source: https://github.com/google-research/big_transfer/issues/73
raises: RuntimeError
message: module must have its parameters and buffers on device cuda:0
"""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]


def spread(model, primary):
    model.to(primary)  # BORN
    if FIXED:
        return torch.nn.DataParallel(model, device_ids=[1, 0])
    return torch.nn.DataParallel(model)


layer = torch.nn.Linear(2, 1, bias=False)
torch.nn.init.ones_(layer.weight)
model = spread(layer, "cuda:1")
batch = torch.arange(8.0, device="cuda:1").view(4, 2)
out = model(batch)  # FAILS
assert out.flatten().tolist() == [1.0, 5.0, 9.0, 13.0]
print("ok")
