"""A checkpoint is mapped to a GPU number taken from the settings of a larger machine.

source: https://github.com/pytorch/pytorch/issues/15541
raises: RuntimeError
message: Attempting to deserialize object on CUDA device
"""

import io
import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]
SETTINGS = {"gpu": 3}


def load_weights(saved, gpu):
    if FIXED and gpu >= torch.cuda.device_count():
        gpu = 0
    return torch.load(saved, map_location=f"cuda:{gpu}")  # FAILS


saved = io.BytesIO()
torch.save({"scale": torch.tensor([1.0, 2.0, 3.0], device="cuda:0")}, saved)
saved.seek(0)
weights = load_weights(saved, SETTINGS["gpu"])
assert weights["scale"].sum().item() == 6.0
print("ok")
