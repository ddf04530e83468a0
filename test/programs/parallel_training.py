"""Each way of training in parallel must reach the loss of one CPU process, also after resuming."""

import copy
import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("nccl")
rank, size = dist.get_rank(), dist.get_world_size()
torch.cuda.set_device(rank)
mesh = init_device_mesh("cuda", (size,))
torch.manual_seed(0)
inputs, targets = torch.randn(16, 8), torch.randn(16, 4)
plain = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 4))
normed = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Linear(8, 4))


def ddp(model):
    model = nn.SyncBatchNorm.convert_sync_batchnorm(model).cuda()
    return DistributedDataParallel(model, [rank], find_unused_parameters=True)


def fsdp(model):
    fully_shard(model[0], mesh=mesh)
    return fully_shard(model, mesh=mesh)


def tensor_parallel(model):
    return parallelize_module(model, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})


def build(model, spread):
    model = spread(copy.deepcopy(model))
    return model, torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, foreach=False)


def train(model, optimizer, x, y, steps):
    for _ in range(steps):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(x), y)
        loss.backward()
        optimizer.step()
    return loss.detach()


for spread, original in [(ddp, normed), (fsdp, plain), (tensor_parallel, plain)]:
    rows = slice(None) if spread is tensor_parallel else slice(rank, None, size)
    batch = inputs[rows].cuda(), targets[rows].cuda()
    folder = f"{sys.argv[1]}/{spread.__name__}"

    first = build(original, spread)
    train(*first, *batch, steps=3)
    dcp.save(dict(zip("mo", get_state_dict(*first))), checkpoint_id=folder)
    resumed = build(original, spread)
    state = dict(zip("mo", get_state_dict(*resumed)))
    dcp.load(state, checkpoint_id=folder)
    set_state_dict(*resumed, model_state_dict=state["m"], optim_state_dict=state["o"])

    loss = train(*resumed, *batch, steps=3).clone()
    dist.all_reduce(loss, dist.ReduceOp.AVG)
    expected = train(*build(original, lambda model: model), inputs, targets, steps=6)
    torch.testing.assert_close(loss.cpu(), expected)
dist.destroy_process_group()
print("ok")
