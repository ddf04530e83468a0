"""A captured input is rebound to a new tensor instead of being copied into, so replay reads the old one.

source: https://github.com/jcelerier/librediffusion/pull/14
raises: nothing
shows: a wrong value
confidence: medium
"""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]


class Doubler:
    def __init__(self, example):
        self.prompt, self.graph = example, torch.cuda.CUDAGraph()
        self.out = self.prompt * 2  # warm-up
        with torch.cuda.graph(self.graph):
            self.out = self.prompt * 2

    def __call__(self, prompt):
        if FIXED:
            self.prompt.copy_(prompt)
        else:
            self.prompt = prompt
        self.graph.replay()  # FAILS
        return self.out.tolist()


example = torch.zeros(2, device="cuda")
doubler = Doubler(example)
assert doubler(torch.tensor([1.0, 2.0], device="cuda")) == [2.0, 4.0]
print("ok")
