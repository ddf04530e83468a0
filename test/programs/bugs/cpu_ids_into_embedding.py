"""Token ids are left on the CPU while the embedding table is on the GPU.

source: https://github.com/bigscience-workshop/lm-evaluation-harness/pull/72
raises: RuntimeError
message: Expected all tensors to be on the same device
"""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]
VOCABULARY = {"red": 0, "green": 1, "blue": 2}


def encode(text):
    return torch.tensor([[VOCABULARY[word] for word in text.split()]])  # BORN


def sentence_vector(table, text):
    ids = encode(text)
    if FIXED:
        ids = ids.to(table.weight.device)
    return table(ids).mean(dim=1)  # FAILS


table = torch.nn.Embedding.from_pretrained(torch.arange(6.0).view(3, 2)).to("cuda")
assert sentence_vector(table, "red blue").tolist() == [[2.0, 3.0]]
print("ok")
