from support import LOOPBACK, python, succeeded


def test_exit_waits_until_a_lane_has_freed_its_last_job():
    program = """
import torch, torch_devcheck
from _devcheck.simulator.distributed import background

torch_devcheck.simulate()

class Job:
    def __call__(self): pass
    def __del__(self):  # gives up the GIL within C++, as freeing a tensor or a work does
        for _ in range(300): torch.ones(200_000).sum()
        print("freed")

background.run("lane", Job())
"""
    assert succeeded(python("-c", program)) == "freed\n"


def test_gloos_threads_hold_nothing_of_pythons():
    """They drop their work at any time, and taking the GIL for that at exit aborts the process."""
    program = """
import gc
import weakref

import torch
import torch.distributed as dist

from _devcheck.simulator import native

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
gloo = dist.group.WORLD._get_backend(torch.device("cpu"))
arrived, sent = torch.zeros(4, dtype=torch.uint8), torch.ones(4, dtype=torch.uint8)
with torch.overrides.BaseTorchFunctionMode() as mode:
    work = native.exchange_bytes(gloo, arrived, sent, [4], [4])
work.wait()
assert arrived.tolist() == [1] * 4

held = [weakref.ref(each) for each in (arrived, sent, mode)]
del arrived, sent, mode
gc.collect()
assert [each() for each in held] == [None] * 3, "the work keeps Python's objects alive"
"""
    succeeded(python("-c", program, env={"GLOO_SOCKET_IFNAME": LOOPBACK}))
