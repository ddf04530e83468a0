"""The script relies on a CUDA default device, which torch.from_numpy does not follow.

source: https://github.com/pytorch/pytorch/issues/114691
raises: RuntimeError
message: unknown
"""

import sys

import numpy as np
import torch

FIXED = sys.argv[1:] == ["fixed"]


def predict(model, readings):
    if FIXED:
        x = torch.as_tensor(readings)
    else:
        x = torch.from_numpy(readings)  # BORN
    return model(x).squeeze(1)  # FAILS


torch.set_default_device("cuda")
model = torch.nn.Linear(3, 1)
torch.nn.init.ones_(model.weight)
torch.nn.init.zeros_(model.bias)
readings = np.arange(6, dtype=np.float32).reshape(2, 3)
assert predict(model, readings).tolist() == [3.0, 12.0]
print("ok")
