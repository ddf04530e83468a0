"""Every collective over "nccl", against values worked out by hand. Argument: how to initialise."""

import datetime
import os
import sys

import pytest
import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as functional
from torch.distributed.device_mesh import init_device_mesh

rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
device = torch.device("cuda", rank)
torch.cuda.set_device(device)
how = sys.argv[1]
dist.init_process_group(
    **{"default": {}, "bound": {"device_id": device}}.get(how, {"backend": how})
)
ranks, total = list(range(size)), size * (size + 1) / 2


def own(*shape, dtype=torch.float32):
    return torch.full(shape or (1,), rank + 1, dtype=dtype, device=device)


def reduced(op, **options):
    dist.all_reduce(x := own(**options), op)
    return x.item()


assert reduced(dist.ReduceOp.SUM, dtype=torch.bfloat16) == total
assert reduced(dist.ReduceOp.AVG) == total / size
assert (reduced(dist.ReduceOp.MAX), reduced(dist.ReduceOp.MIN, dtype=torch.int8)) == (size, 1)
assert reduced(dist.ReduceOp.SUM, dtype=torch.bool) is True
assert reduced(dist._make_nccl_premul_sum(0.5)) == total / 2
with pytest.raises(ValueError, match="BAND with NCCL"):
    reduced(dist.ReduceOp.BAND, dtype=torch.int32)
with pytest.raises(ValueError, match="contiguous"):
    dist.all_reduce(own(4)[::2])

dist.broadcast(x := own(2, dtype=torch.complex64), 1)
assert x.tolist() == [2, 2]
dist.reduce(x := own(), 1)
assert x.item() == (total if rank == 1 else rank + 1)
dist.all_gather(parts := [own(r + 1) for r in ranks], own(rank + 1))
assert [part.tolist() for part in parts] == [[r + 1] * (r + 1) for r in ranks]
dist.all_gather_into_tensor(x := own(size, 2), own(2))
assert x.tolist() == [[r + 1] * 2 for r in ranks]
dist.gather(own(), parts := [own() for _ in ranks] if rank == 0 else None, 0)
assert rank != 0 or [part.item() for part in parts] == [r + 1 for r in ranks]
dist.scatter(x := own(), [own() * r for r in ranks] if rank == 0 else None, 0)
assert x.item() == rank
dist.reduce_scatter(x := own(), [own() * r for r in ranks])
assert x.item() == total * rank
dist.reduce_scatter_tensor(x := own(), own() * torch.arange(size, device=device), dist.ReduceOp.AVG)
assert x.item() == total * rank / size
dist.all_to_all(parts := [own() for _ in ranks], [own() * 10 + r for r in ranks])
assert [part.item() for part in parts] == [(r + 1) * 10 + rank for r in ranks]
dist.all_to_all_single(
    x := own(int(total)), own(size * (rank + 1)), [r + 1 for r in ranks], [rank + 1] * size
)
assert x.tolist() == [r + 1 for r in ranks for _ in range(r + 1)]

after, before = (rank + 1) % size, (rank - 1) % size
calls = [(dist.send, own(), after), (dist.recv, x := own(), before)]
for function, tensor, peer in calls[:: 1 if rank else -1]:  # a pair's first call holds the host
    function(tensor, peer)
assert x.item() == before + 1
for work in dist.batch_isend_irecv(
    [dist.P2POp(dist.irecv, x, after), dist.P2POp(dist.isend, own(), before)]
):
    work.wait()
assert x.item() == after + 1

# Rank 0 must not be held by its collective, or rank 1 would wait for ever.
pairs = dist.new_group() if how == "bound" else None  # a bound group has one lane for all calls
if rank == 1:
    dist.recv(x, 0, pairs)
work = dist.all_reduce(x := own(), async_op=True)
if rank == 0:
    assert not work.is_completed()
    dist.send(own(), 1, pairs)
doubled = work.get_future().then(lambda done: done.value()[0] * 2)
assert work.wait(datetime.timedelta(seconds=60)) and work.is_completed()
assert (doubled.wait().item(), doubled.wait().device) == (2 * total, device)

dist.all_gather_object(objects := [None] * size, {"rank": rank})
assert objects == [{"rank": r} for r in ranks]
dist.barrier()

group = dist.new_group([0, 1])
if rank < 2:
    dist.all_reduce(x := own(), group=group)
    assert x.item() == 3
mesh = init_device_mesh("cuda", (size // 2, 2), mesh_dim_names=("data", "model"))
assert functional.all_reduce(own(), "sum", mesh["model"]).tolist() == [rank // 2 * 4 + 3]
if how == "cpu:gloo,cuda:nccl":
    dist.all_reduce(x := torch.ones(1))
    assert x.item() == size
dist.destroy_process_group()
print("ok")
