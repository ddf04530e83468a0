from support import python, succeeded


def test_exit_waits_until_a_lane_has_freed_its_last_job():
    program = """
import torch
from _devcheck.simulator.distributed import background

class Job:
    def __call__(self): pass
    def __del__(self):  # gives up the GIL within C++, as freeing a tensor or a work does
        for _ in range(300): torch.ones(200_000).sum()
        print("freed")

background.run("lane", Job())
"""
    assert succeeded(python("-c", program)) == "freed\n"
