"""A helper calls bare .cuda(), which means the first GPU, while the model runs on the second.

source: https://github.com/coarse-graining/cgnet/issues/74
raises: RuntimeError
message: unknown
"""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]


class NearestDistance(torch.nn.Module):
    def forward(self, points):
        gaps = (points[:, None] - points[None, :]).abs()
        if FIXED:
            diagonal = torch.eye(len(points), device=points.device)
        else:
            diagonal = torch.eye(len(points)).cuda()  # BORN
        gaps = torch.add(gaps, diagonal, alpha=1e6)  # FAILS
        return gaps.amin(dim=1)


model = NearestDistance().to("cuda:1")
out = model(torch.tensor([0.0, 1.0, 4.0], device="cuda:1"))
assert out.tolist() == [1.0, 1.0, 3.0]
print("ok")
