"""For an image without objects the overlap matrix is made on the CPU, and its labels inherit that.

source: https://github.com/facebookresearch/detectron2/pull/1528
raises: RuntimeError
message: unknown
"""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]


def closeness(objects, proposals):
    if len(objects) == 0 and not FIXED:
        return torch.zeros(0, len(proposals))  # BORN
    return -(objects[:, None] - proposals[None, :]).abs()


def assign(scores):
    if len(scores) == 0:
        return scores.new_full((scores.shape[1],), -1, dtype=torch.long)
    return scores.argmax(dim=0)


proposals = torch.tensor([1.0, 8.0], device="cuda")
images = [torch.tensor(spots, device="cuda") for spots in ([9.0, 0.0], [])]
per_image = [assign(closeness(objects, proposals)) for objects in images]
labels = torch.cat(per_image)  # FAILS
assert labels.tolist() == [1, 0, -1, -1]
print("ok")
