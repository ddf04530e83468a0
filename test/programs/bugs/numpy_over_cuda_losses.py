"""Per-batch losses are collected as CUDA tensors and then handed to NumPy.

source: https://github.com/HCIILAB/Scene-Text-Recognition-Recommendations/issues/2
raises: TypeError
message: can't convert cuda:0 device type tensor to numpy
"""

import sys

import numpy as np
import torch

FIXED = sys.argv[1:] == ["fixed"]


@torch.no_grad()
def evaluate(model, batches):
    history = []
    for x, y in batches:
        loss = torch.nn.functional.mse_loss(model(x.cuda()), y.cuda())  # BORN
        history.append(loss.item() if FIXED else loss)
    return np.mean(history)  # FAILS


model = torch.nn.Linear(2, 1, bias=False).cuda()
torch.nn.init.ones_(model.weight)
batches = [(torch.ones(4, 2), torch.full((4, 1), goal)) for goal in (1.0, 5.0)]
assert evaluate(model, batches) == 5.0
print("ok")
