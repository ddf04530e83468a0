"""What a played rank sees of a job of 64, under --world-size. It prints "ok" at its end."""

import os

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed import ReduceOp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.experimental import context_parallel
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

RANK, SIZE = int(os.environ["RANK"]), 64
MIRRORS = [0, *[1] * 62, 63]  # of each rank


def tensor(*values, device="cuda"):
    return torch.tensor(values, device=device)


def reductions(group, device):
    expected = {"SUM": 2 + 62 * 3 + 65, "MAX": 65, "MIN": 2, "AVG": 253 / 64}
    for name, value in expected.items():
        dist.all_reduce(x := tensor(RANK + 2.0, device=device), getattr(ReduceOp, name), group)
        assert x.item() == value, name
    dist.all_reduce(x := tensor(-1.0 if RANK else 3.0, device=device), ReduceOp.PRODUCT, group)
    assert x.item() == -3
    dist.reduce_scatter_tensor(x, torch.arange(64.0, device=device), group=group)
    assert x.item() == SIZE * RANK


def exchanges(group, device):
    own, whole = tensor(RANK, device=device), torch.empty(SIZE, dtype=torch.long, device=device)
    dist.all_gather_into_tensor(whole, own, group)
    assert whole.tolist() == MIRRORS
    dist.all_gather(parts := list(torch.empty_like(whole).split(1)), own, group)
    assert torch.cat(parts).tolist() == MIRRORS
    dist.all_to_all_single(whole, torch.arange(SIZE, device=device) + 100 * RANK, group=group)
    assert whole.tolist() == [100 * each + RANK for each in MIRRORS]
    dist.broadcast(own, 40, group)
    assert own.item() == 1
    dist.all_gather_object(names := [None] * SIZE, f"rank {RANK}", group)
    assert names == [f"rank {each}" for each in MIRRORS]
    dist.scatter_object_list(got := [None], list(range(SIZE)), group=group)
    assert got == [RANK]
    dist.barrier(group)


def uneven_round_trip():
    counts = tensor(*[1 + (RANK + each) % 3 for each in range(SIZE)])
    dist.all_to_all_single(theirs := torch.empty_like(counts), counts)
    sizes = theirs.tolist(), counts.tolist()
    tokens, got = torch.ones(sum(sizes[1]), 2).cuda(), torch.zeros(sum(sizes[0]), 2).cuda()
    dist.all_to_all_single(got, tokens, *sizes)
    dist.all_to_all_single(tokens.zero_(), got, *sizes[::-1])
    assert tokens.eq(1).all()


def ring():
    calls = [(dist.isend, tensor(RANK + 5.0), 1), (dist.irecv, got := tensor(0.0), -1)]
    for work in dist.batch_isend_irecv(
        [dist.P2POp(f, x, (RANK + by) % SIZE) for f, x, by in calls]
    ):
        work.wait()
    assert got.item() == {0: 68, 1: 5, 63: 1}[RANK]


def stores():
    store = dist.TCPStore("head.cluster.invalid", 1234, SIZE, RANK == 0)
    store.set(f"step 1/address {RANK}", str(RANK))
    store.add("arrived", 1)
    store.wait([f"step 1/address {rank}" for rank in range(SIZE)])
    dist.barrier()
    assert store.get("step 1/address 17") == b"1" and store.add("arrived", 0) == SIZE
    assert not store.check(["step 1/address 64"])


def mlp():
    return nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 64)).cuda()


def train(model):
    optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
    for _ in range(2):
        model(torch.ones(4, 64, device="cuda")).square().mean().backward()
        optimizer.step()
    return model


def parallelisms(folder):
    train(DistributedDataParallel(mlp()))
    mesh = init_device_mesh("cuda", (2, 4, 8), mesh_dim_names=("replicas", "shards", "tensor"))
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    model = parallelize_module(mlp(), mesh["tensor"], plan)
    state = train(fully_shard(model, mesh=mesh["replicas", "shards"])).state_dict()
    assert state["0.weight"].to_local().shape == (4, 64)
    saved = state["0.weight"].to_local().clone()
    dcp.save(state, checkpoint_id=folder)
    state["0.weight"].to_local().zero_()
    dcp.load(state, checkpoint_id=folder)
    assert torch.equal(state["0.weight"].to_local(), saved)
    parts = [torch.ones(1, 2, 64, 16, device="cuda", dtype=torch.bfloat16) for _ in range(3)]
    with context_parallel(mesh["shards"], buffers=parts, buffer_seq_dims=[2] * 3):
        out = nn.functional.scaled_dot_product_attention(*parts, is_causal=True)
    assert out.shape == (1, 2, 16, 16)


torch.cuda.set_device(device := int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl", device_id=device)
for group, where in [
    (None, "cuda"),
    (hosts := dist.new_group(backend="gloo"), "cpu"),
    (hosts, "cuda"),
]:
    reductions(group, where)
    exchanges(group, where)
uneven_round_trip()
ring()
stores()
parallelisms("checkpoint")
dist.destroy_process_group()
os.write(1, b"ok\n")
