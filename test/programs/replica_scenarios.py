"""Jobs whose ranks go wrong in silence, and correct ones like them. Each prints a line of JSON."""

import json

import torch
import torch._dynamo  # as optimizers and DDP would, in each fork
import torch.distributed as dist
from forked import run_job
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.distributed.algorithms.join import Join
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler

JOBS = {}
SAMPLES = torch.arange(32.0).view(16, 2) / 32


def job(kind=None, words=""):
    return lambda function: JOBS.update({function.__name__: (function, kind, words)})


def wrapped():
    return DistributedDataParallel(nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)).cuda())


def own_batches():
    return SAMPLES[dist.get_rank() :: 2].split(2)


def train(model, batches=None, forward=None, optimizer=None, after_step=lambda: None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), 0.1)
    for batch in own_batches() if batches is None else batches:
        optimizer.zero_grad()
        (forward or model)(batch.cuda()).square().sum().backward()
        optimizer.step()
        after_step()


@job("replica-drift", "not its .module")
def bypassed_for_one_step():
    model = DistributedDataParallel(nn.Linear(2, 2).cuda())
    train(model, own_batches()[:1], model.module)


@job("replica-drift", '"2.weight"')
def layer_added_later():
    (model := wrapped()).module.append(nn.Linear(2, 1).cuda())
    train(model)


@job("replica-drift", "in the same way on every rank")
def scheduler_stepped_on_one_rank():
    model = DistributedDataParallel(nn.Linear(2, 2).cuda())
    train(model, optimizer=torch.optim.SGD(model.parameters(), 0.1 / (1 + dist.get_rank())))


@job()
def averaged_by_hand():
    model = wrapped()

    def average():
        for parameter in model.parameters():
            dist.all_reduce(parameter.data, dist.ReduceOp.AVG)

    train(model, forward=model.module, after_step=average)


@job()
def local_steps():
    with (model := wrapped()).no_sync():
        train(model)
    train(model)


@job()
def a_hook_of_its_own():
    (model := wrapped()).register_comm_hook(None, noop_hook)
    train(model)


@job()
def sharded_optimizer():
    model = wrapped()
    train(model, optimizer=ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam))


@job()
def uneven_inputs():
    model = wrapped()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(2):
        with Join([model]):
            train(model, own_batches()[: 1 + dist.get_rank()], optimizer=optimizer)


@job()
def one_rank_loads_other_weights_at_the_end():
    train(model := wrapped())
    if dist.get_rank() == 0:
        model.module[0].reset_parameters()


@job("same-samples", "all 2 ranks")
def unsharded():
    train(wrapped(), SAMPLES.split(2))


@job()
def one_constant_batch():
    train(wrapped(), [SAMPLES] * 4)


@job("repeated-epoch", "repeats epoch 0")
def epoch_never_set():
    model, loader = wrapped(), DataLoader(SAMPLES, 4, sampler=DistributedSampler(SAMPLES))
    for _ in range(2):
        train(model, loader)


@job()
def a_look_at_the_data_and_shuffled_validation():
    model = wrapped()
    loader, validation = (
        DataLoader(SAMPLES, 2, sampler=DistributedSampler(SAMPLES)) for _ in range(2)
    )
    train(model, [next(iter(loader))])
    for epoch in range(3):
        loader.sampler.set_epoch(epoch)
        train(model, loader)
        for batch in validation:
            with torch.no_grad():
                model(batch.cuda())


@job()
def passes_for_statistics_and_for_gradients_of_inputs():
    loader = DataLoader(SAMPLES, 2, sampler=DistributedSampler(SAMPLES))
    mean = sum(batch.cuda().mean() for batch in loader)
    sum((batch.cuda() - mean).square().mean() for batch in loader)
    model = nn.Linear(2, 1, device="cuda")
    for _ in range(2):
        for batch in loader:
            batch = batch.cuda().requires_grad_()
            torch.autograd.grad(model(batch).sum(), batch)


@job("stray-device", "mem_get_info() leaves a context on cuda:0")
def asks_the_first_gpu():
    train(wrapped())
    torch.cuda.mem_get_info(0)


def run_rank(function):
    dist.init_process_group("nccl")
    torch.cuda.set_device(dist.get_rank())
    function()
    dist.destroy_process_group()


for name, (function, kind, words) in JOBS.items():
    print(json.dumps([name, kind, words, run_job(name, 2, run_rank, function)]), flush=True)
