"""A forked child uses CUDA after its parent."""

import sys

import torch

FIXED = sys.argv[1:] == ["fixed"]


def work():
    torch.ones(2, device="cuda")


if __name__ == "__main__":
    work()
    child = torch.multiprocessing.get_context("spawn" if FIXED else "fork").Process(target=work)
    child.start()
    child.join()
    sys.exit(child.exitcode)
