"""The optimizer gets a copy of the leaf."""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]

gain = torch.zeros(2, requires_grad=not FIXED).cuda()
torch.optim.SGD([gain.requires_grad_()], lr=0.1)
