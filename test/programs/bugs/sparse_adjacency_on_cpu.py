"""The node features move to the GPU, but the sparse adjacency matrix does not.

source: https://github.com/pytorch/pytorch/issues/29026
raises: RuntimeError
message: unknown
"""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]


def adjacency(edges, size):
    pairs, ones = torch.tensor(edges).t(), torch.ones(len(edges))
    return torch.sparse_coo_tensor(pairs, ones, (size, size), check_invariants=True)  # BORN


def sum_neighbours(links, features):
    if FIXED:
        links = links.to(features.device)
    return torch.sparse.mm(links, features)  # FAILS


links = adjacency([(0, 1), (0, 2), (1, 2), (2, 0)], 3)
features = torch.tensor([[1.0, 0.0], [2.0, 1.0], [4.0, 3.0]], device="cuda")
assert sum_neighbours(links, features).tolist() == [[6.0, 4.0], [4.0, 3.0], [1.0, 0.0]]
print("ok")
