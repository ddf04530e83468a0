"""A reduce-overhead output is kept across the next call."""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]

embed = torch.compile(lambda x: x + 1, mode="reduce-overhead")
first = embed(torch.ones(2, device="cuda"))
first = first.clone() if FIXED else first
second = embed(torch.zeros(2, device="cuda"))
distance = second - first
