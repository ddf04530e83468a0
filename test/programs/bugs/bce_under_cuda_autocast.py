"""Binary cross entropy on probabilities is called inside CUDA autocast, which refuses it.

source: https://github.com/Megvii-BaseDetection/YOLOX/issues/336
raises: RuntimeError
message: unsafe to autocast
"""

import math
import sys

import torch
import torch.nn.functional as F

FIXED = sys.argv[1:] == ["fixed"]


def objectness_loss(model, x, present):
    with torch.autocast("cuda", dtype=torch.float16):
        logits = model(x).squeeze(1).float()
        if FIXED:
            return F.binary_cross_entropy_with_logits(logits, present)
        return F.binary_cross_entropy(logits.sigmoid(), present)  # FAILS


model = torch.nn.Linear(4, 1, bias=False).to("cuda")
torch.nn.init.zeros_(model.weight)
present = torch.tensor([1.0, 0.0, 1.0], device="cuda")
loss = objectness_loss(model, torch.ones(3, 4, device="cuda"), present)
assert abs(loss.item() - math.log(2)) < 1e-3
print("ok")
