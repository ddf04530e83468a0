"""PyTorch's own uses of streams, pinned memory and point-to-point calls. None may get a finding."""

import copy
import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed import pipelining
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions
from torch.distributed.checkpoint.state_dict import get_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import CPUOffloadPolicy, MixedPrecisionPolicy, fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, TensorDataset

dist.init_process_group("cpu:gloo,cuda:nccl")
rank, size = dist.get_rank(), dist.get_world_size()
torch.cuda.set_device(rank)
torch.manual_seed(0)
data = TensorDataset(torch.randn(24, 8), torch.randn(24, 8))
plain = nn.Sequential(*(nn.Sequential(nn.Linear(8, 8), nn.Tanh()) for _ in range(2 * size)))


def train(model, optimizer=None, device="cuda"):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in DataLoader(data, 8, pin_memory=device == "cuda"):
        x, y = (each.to(device, non_blocking=True) for each in batch)
        optimizer.zero_grad()
        for half in (slice(4), slice(4, 8)):  # the gradients add up
            scores = model(x[half])  # devcheck: ignore[same-samples]
            (loss := nn.functional.mse_loss(scores.float(), y[half])).backward()
        optimizer.step()
    return loss.item()


trained = copy.deepcopy(plain)
expected = train(trained, device="cpu")


def check(model, tolerance=1e-5, optimizer=None):
    assert abs(train(model, optimizer) - expected) < tolerance
    return model


def ddp(**options):
    return DistributedDataParallel(copy.deepcopy(plain).cuda(), bucket_cap_mb=0.0005, **options)


def sharded(mesh, **options):
    model = copy.deepcopy(plain)
    for module in (*model, model):
        fully_shard(module, mesh=mesh, **options)
    return model


check(ddp(gradient_as_bucket_view=True, static_graph=True))
(model := ddp()).register_comm_hook(None, default_hooks.fp16_compress_hook)
check(model, 1e-2)
model = ddp()
check(model, optimizer=ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, lr=0.1))
with (model := ddp()).join():
    for _ in range(2 + rank):
        model(torch.ones(8, device="cuda")).sum().backward()

mesh = init_device_mesh("cuda", (size,))
check(sharded(mesh, offload_policy=CPUOffloadPolicy()))
check(sharded(mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32)), 5e-2)
check(sharded(init_device_mesh("cuda", (2, size // 2), mesh_dim_names=("copies", "shards"))))
model = check(sharded(mesh))

for name, stager in [("plain", None), ("pinned", DefaultStager(StagingOptions()))]:
    state, folder = get_model_state_dict(model), f"{sys.argv[1]}/{name}"
    saved = copy.deepcopy(state)
    saving = dcp.async_save(state, checkpoint_id=folder, async_stager=stager)
    if stager:
        saving.staging_completion.result()
    train(model)
    (saving.upload_completion if stager else saving).result()
    dcp.load(state, checkpoint_id=folder)
    assert all(torch.equal(state[key].to_local(), saved[key].to_local()) for key in state)
    if stager:
        stager.close()

x, y = (each.cuda() for each in data[:8])
whole = nn.functional.mse_loss(plain(x.cpu()), y.cpu()).item()
for schedule, parts in [
    (pipelining.ScheduleGPipe, 1),
    (pipelining.Schedule1F1B, 1),
    (pipelining.ScheduleInterleaved1F1B, 2),
    (pipelining.ScheduleInterleavedZeroBubble, 2),
]:
    width = 2 // parts
    stages = [
        pipelining.PipelineStage(
            copy.deepcopy(plain[i * width : (i + 1) * width]).cuda(), i, size * parts, x.device
        )
        for i in range(rank, size * parts, size)
    ]
    pipeline = schedule(stages if parts > 1 else stages[0], 4, loss_fn=nn.functional.mse_loss)
    for _ in range(2):
        pipeline.step(*[x] * (rank == 0), target=y, losses=(losses := []))
    assert rank < size - 1 or abs(torch.stack(losses).mean().item() - whole) < 1e-5
dist.destroy_process_group()
print("ok")
