"""Endless jobs, for --shapes-only --steps 2 --memory-report. Each prints its steps."""

import itertools
import os
import queue
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.fsdp import fully_shard

WIDTH = 8192
NAME = sys.argv[1]


def log(*words):
    os.write(1, f"{NAME}.{os.environ.get('RANK', 0)} {' '.join(map(str, words))}\n".encode())


def layers(count=2):
    return nn.Sequential(*(nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(count)))


def step(model, optimizer):
    loss = model(torch.ones(1024, WIDTH, device="cuda")).square().mean()
    loss.backward()
    log("stepping")
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()


def join():
    torch.cuda.set_device(int(os.environ["RANK"]))
    dist.init_process_group("nccl")


def plain():
    model = layers().cuda()
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    try:
        while True:
            step(model, optimizer)
    finally:
        torch.save({"step": 2}, "plain.pt")
        log("closed")


def two_optimizers():
    models = [layers(1).cuda() for _ in range(2)]
    for model, optimizer in itertools.cycle([(m, torch.optim.SGD(m.parameters())) for m in models]):
        step(model, optimizer)


def idle_optimizer():
    models = [layers(1).cuda() for _ in range(2)]
    optimizers = [torch.optim.SGD(model.parameters()) for model in models]
    while True:
        step(models[0], optimizers[0])


def fresh_optimizers():
    model = layers(1).cuda()
    while True:
        step(model, torch.optim.SGD(model.parameters()))


def swallowing():
    model = layers(1).cuda()
    optimizer = torch.optim.SGD(model.parameters())
    while True:
        try:
            step(model, optimizer)
        except BaseException:
            log("swallowed")


def sharded():
    join()
    with torch.device("meta"):
        model = layers()
    for part in [*model, model]:
        fully_shard(part)
    model.to_empty(device="cuda")
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    while True:
        dist.all_reduce(loss := step(model, optimizer))
        dist.all_reduce(count := torch.tensor(dist.get_rank() + 1, device="cuda"))
        dist.broadcast_object_list(sent := [model[0].weight.to_local().cpu()])
        log(loss.item(), count.item(), *sent[0].shape)
        dcp.save(model.state_dict(), checkpoint_id="sharded")
        assert Path("sharded/.metadata").exists()


def bystander():
    join()
    model = layers(1).cuda()
    optimizer = torch.optim.SGD(model.parameters())
    while True:
        if dist.get_rank() == 0:
            step(model, optimizer)
        dist.barrier()


def pipeline():
    """Its ranks part in the end, since only one has an optimizer."""
    join()
    model, rank = layers(1).cuda(), dist.get_rank()
    optimizer = torch.optim.SGD(model.parameters())
    try:
        while True:
            for tensor in (torch.full((2,), 7 * rank, device="cuda"), model[0].weight.detach()):
                dist.send(tensor, 0) if rank else dist.recv(tensor, 1)
                log(tensor.sum().item())
            if rank == 0:
                step(model, optimizer)
            dist.all_reduce(torch.ones(4, device="cuda"))
    finally:
        dist.barrier()


def train():
    model = layers(1).cuda()
    optimizer = torch.optim.SGD(model.parameters())
    while True:
        step(model, optimizer)


def logging_thread():
    threading.Thread(target=queue.Queue().get).start()
    train()


def master_weights():
    model = layers(1).cuda()
    optimizer = torch.optim.SGD(model.parameters())
    optimizer.param_groups[0]["params"] = [model[0].weight.detach().double()]
    while True:
        step(model, optimizer)


def unequal_calls():
    """Without --steps, rank 0 would wait for ever at the end."""
    join()
    model, total = layers(1).cuda(), torch.ones(1, device="cuda")
    optimizer = torch.optim.SGD(model.parameters())
    while True:
        for _ in range(2 - dist.get_rank()):
            dist.all_reduce(total)
        total.item()
        step(model, optimizer)


def mismatched_in_the_last_step():
    join()
    model = layers(1).cuda()
    optimizer = torch.optim.SGD(model.parameters())
    for number in itertools.count():
        time.sleep(number * dist.get_rank())  # so that rank 0 has stopped by then
        dist.all_reduce(torch.ones(1 + number * dist.get_rank(), device="cuda"))
        step(model, optimizer)


def deadlocked_beside_one_that_stops():
    torch.cuda.set_device(rank := int(os.environ["RANK"]))
    dist.init_process_group("nccl")
    dist.barrier()
    if rank == 0:
        train()
    time.sleep(1)
    dist.recv(x := torch.ones(1, device="cuda"), 3 - rank)
    x.item()


def mismatched():
    join()
    dist.all_reduce(torch.ones(2**28 + dist.get_rank(), device="cuda"))
    torch.cuda.synchronize()


globals()[NAME]()
