"""A communicator works in call order, on the memory that it was given. For two ranks."""

import datetime
import os
import threading
import time

import pytest
import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook
from torch.nn.parallel import DistributedDataParallel

from _devcheck.simulator import native

dist.init_process_group("nccl")
rank = dist.get_rank()
other, device = 1 - rank, torch.device("cuda", rank)
torch.cuda.set_device(device)
store = dist.distributed_c10d._get_default_store()
dist.all_reduce(torch.ones(1, device=device))


def ones(count=4):
    return torch.ones(count, device=device)


def ahead(name, start):
    """`start()` on both ranks; rank 1's comes only once rank 0's has returned."""
    if rank == 1:
        store.wait([name])
        time.sleep(0.05)
    result = start()
    store.set(name, "")
    return result


def chain():
    x, shard, whole = ones(), ones(2), ones()
    dist.all_reduce(x, async_op=True)
    dist.all_reduce(x, async_op=True)
    dist.reduce_scatter_tensor(shard, x, async_op=True)
    return dist.all_gather_into_tensor(whole, shard, async_op=True), whole


work, whole = ahead("chain", chain)
work.wait()
assert whole.tolist() == [8] * 4


def rebind():
    x = ones()
    given, work = x.detach(), dist.all_reduce(x, async_op=True)
    x.data = ones() * 7
    return work, given, x


work, given, x = ahead("rebind", rebind)
work.wait()
assert (given.tolist(), x.tolist()) == ([2] * 4, [7] * 4)

WAITS = {
    "device": lambda work: torch.cuda.synchronize(),
    "accelerator": lambda work: torch.accelerator.synchronize(),
    "synchronize": lambda work: work.synchronize(),
    "block": lambda work: work.block_current_stream(),
    "future": lambda work: work.get_future().wait(),
    "result": lambda work: work.get_future_result().wait(),
    "barrier": lambda work: dist.barrier(),
    "backend": lambda work: dist.group.WORLD._get_backend(device)._wait_for_pending_works(),
}
for name, wait in WAITS.items():
    x = ones()
    wait(work := ahead(name, lambda x=x: dist.all_reduce(x, async_op=True)))
    assert x.tolist() == [2] * 4 and work.is_completed(), name


def time_out():
    work = dist.all_reduce(ones(), async_op=True)
    if rank == 0:
        with pytest.raises(RuntimeError, match="timed out"):
            work.wait(datetime.timedelta(milliseconds=10))
    return work


ahead("timeout", time_out).wait()


def then(future):
    assert threading.current_thread() is threading.main_thread()
    return torch.cuda.current_stream().stream_id, future.value()[0] + 1


with torch.cuda.stream(stream := torch.cuda.Stream()):
    records, x = [], ones()
    observation = native.Observation(lambda record: None, records.append, True)
    work = ahead("then", lambda: dist.all_reduce(x, async_op=True))
    observation.end()
    seen_stream, value = work.get_future().then(then).wait()
    assert seen_stream not in (0, stream.stream_id) and value.tolist() == [3] * 4
(record,) = records
assert (record.op, record.site[0], len(record.writes)) == ("c10d::allreduce_", __file__, 1)
assert record.stream.stream_id not in (0, stream.stream_id)  # it is NCCL's own
record.rerun()
assert x.tolist() == [4] * 4


def images(count):
    values = torch.arange(count * 8.0, device=device).view(count, 2, 2, 2)
    return values.contiguous(memory_format=torch.channels_last)


dist.all_gather_into_tensor(out := images(2) * 0, images(1) + 8 * rank)
assert torch.equal(out, images(2))
dist.reduce_scatter_tensor(out := images(1), images(2))
assert torch.equal(out, 2 * images(2)[rank : rank + 1])
dist.all_gather(parts := [images(1), images(1).contiguous()], images(1) + rank)
assert all(torch.equal(part, images(1) + r) for r, part in enumerate(parts))
dist.all_to_all_single(out := images(2), images(2))
assert torch.equal(out[other], images(2)[rank])

dist.all_reduce(
    x := torch.tensor([2**24 + 1, 2**60 + 3, -3 * rank], device=device), dist.ReduceOp.AVG
)
assert x.tolist() == [2**24 + 1, 2**60 + 3, -1]

for is_async in (True, False):
    xs = [ones(3), ones(2)]
    with dist._coalescing_manager(device=device, async_ops=is_async) as manager:
        for x in xs:
            dist.all_reduce(x)
    manager.wait()
    assert torch.cat(xs).tolist() == [2] * 5


def reduce_then_swap():
    x, got = ones() + rank, ones()
    dist.all_reduce(x, async_op=True)
    return got, dist.batch_isend_irecv(
        [dist.P2POp(dist.irecv, got, other), dist.P2POp(dist.isend, x, other)]
    )


reduce_then_swap()[1][0].wait()  # the first holds the host
got, (work,) = ahead("swap", reduce_then_swap)
work.wait()
assert got.tolist() == [3] * 4

# This hook starts collectives, and waits for them, in the callbacks of others.
torch.manual_seed(0)
layers = torch.nn.Sequential(*(torch.nn.Linear(32, 32) for _ in range(4))).cuda()
model = DistributedDataParallel(layers, [rank], bucket_cap_mb=0.001)
# Its error feedback frees a tensor that a callback's stream still reads.
state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2, use_error_feedback=False)
model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
for _ in range(4):
    model.zero_grad()
    model(ones(32) + rank).sum().backward()
dist.all_gather(parts := [ones(32), ones(32)], layers[0].weight.grad[0].clone())
assert torch.equal(*parts) and parts[0].any()


def descriptors_after_a_group():
    dist.all_reduce(ones(), group=(group := dist.new_group()))
    dist.destroy_process_group(group)
    del group
    dist.barrier()
    return len(os.listdir("/dev/fd"))


counts = [descriptors_after_a_group() for _ in range(5)]
assert min(counts[2:]) - counts[0] < 5, counts  # a lane's thread may hold the last group a moment

dist.destroy_process_group()
print("ok")
