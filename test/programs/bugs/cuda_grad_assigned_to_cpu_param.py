"""Gradients from the GPU replica are assigned straight to master weights kept on the CPU.

source: https://github.com/verl-project/verl/issues/1978
raises: RuntimeError
message: attempting to assign a gradient with device type
"""

import copy
import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]


def hand_over_gradients(replica, master):
    for source, target in zip(replica.parameters(), master.parameters()):
        grad = source.grad.to(target.device) if FIXED else source.grad
        target.grad = grad  # FAILS


master = torch.nn.Linear(2, 1, bias=False)
torch.nn.init.ones_(master.weight)
optimizer = torch.optim.SGD(master.parameters(), lr=0.5)
replica = copy.deepcopy(master).to("cuda")
replica(torch.tensor([[1.0, 4.0]], device="cuda")).sum().backward()
hand_over_gradients(replica, master)
optimizer.step()
assert master.weight.tolist() == [[0.5, -1.0]]
print("ok")
