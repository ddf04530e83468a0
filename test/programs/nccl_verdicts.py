"""Prints what becomes of each call on rank 0 of two. data/nccl_verdicts.tsv is the referee's output."""

import os
import tempfile
import warnings

import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

LAYOUTS = {
    "plain": lambda dtype: torch.ones(4, 2, dtype=dtype).cuda(),
    "transposed": lambda dtype: torch.ones(2, 4, dtype=dtype).cuda().T,
    "sliced": lambda dtype: torch.ones(4, 4, dtype=dtype).cuda()[:, ::2],
    "channels-last": lambda dtype: torch.ones(4, 2, 2, 2, dtype=dtype).cuda().permute(0, 3, 1, 2),
}
DTYPES = ["int16", "uint64", "bool", "int8", "complex64", "float8_e4m3fn", "float8_e4m3fnuz"]


def pair(x):
    return [torch.empty_like(x, memory_format=torch.contiguous_format) for _ in range(2)]


def on_root(value):
    return None if dist.get_rank() else value


def resized(x, factor):
    return x.new_empty(int(len(x) * factor), *x.shape[1:])


def send_or_receive(x):
    (dist.recv if dist.get_rank() else dist.send)(x, 1 - dist.get_rank())


COLLECTIVES = {
    "all_reduce": dist.all_reduce,
    "all_reduce_coalesced": lambda x: dist.all_reduce_coalesced([x]),
    "broadcast": lambda x: dist.broadcast(x, 0),
    "reduce": lambda x: dist.reduce(x, 0),
    "all_gather": lambda x: dist.all_gather(pair(x), x),
    "all_gather_into_tensor": lambda x: dist.all_gather_into_tensor(resized(x, 2), x),
    "reduce_scatter": lambda x: dist.reduce_scatter(x, pair(x)),
    "reduce_scatter_tensor": lambda x: dist.reduce_scatter_tensor(resized(x, 0.5), x),
    "all_to_all": lambda x: dist.all_to_all(pair(x), [x, x]),
    "all_to_all_single": lambda x: dist.all_to_all_single(resized(x, 1), x),
    "gather": lambda x: dist.gather(x, on_root(pair(x)), 0),
    "scatter": lambda x: dist.scatter(x, on_root(pair(x)), 0),
    "send": send_or_receive,
}
OTHERS = {
    "AVG of bool": lambda x: dist.all_reduce(x.bool(), ReduceOp.AVG),
    "BAND": lambda x: dist.all_reduce(x.int(), ReduceOp.BAND),
    "PREMUL_SUM of int": lambda x: dist.all_reduce(x.int(), dist._make_nccl_premul_sum(2.0)),
    "coalesced mix": lambda x: dist.all_reduce_coalesced([x, x.half()]),
    "all_gather_into_tensor size": lambda x: dist.all_gather_into_tensor(resized(x, 3), x),
    "all_gather_into_tensor dtype": lambda x: dist.all_gather_into_tensor(resized(x, 2).int(), x),
    "reduce_scatter_tensor size": lambda x: dist.reduce_scatter_tensor(resized(x, 1), x),
    "reduce_scatter_tensor dtype": lambda x: dist.reduce_scatter_tensor(resized(x, 0.5).int(), x),
    "all_to_all_single rows": lambda x: dist.all_to_all_single(x[:3], x[:3].clone()),
    "all_to_all_single splits": lambda x: dist.all_to_all_single(x, x.clone(), [1, 1], [1, 1]),
    "all_to_all_single count": lambda x: dist.all_to_all_single(x, x.clone(), [4], [4]),
    "another GPU than the bound one": lambda x: dist.all_reduce(x.to(1 - x.device.index)),
    "any source": dist.recv,
    "all_gather_coalesced": lambda x: dist.all_gather_coalesced([[x], [x]], [x]),
    "barrier": lambda x: dist.barrier(),
}


def verdict(call, x):
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.autograd.profiler.profile() as profile:
            call(x)
    except (RuntimeError, TypeError, ValueError) as error:
        return f"{type(error).__name__}: {str(error).splitlines()[0].strip()}"
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return " ".join(each.name for each in profile.function_events if each.name.startswith("nccl:"))


def work(rank, folder):
    warnings.simplefilter("ignore")
    device = torch.device("cuda", rank)
    torch.cuda.set_device(device)
    dist.init_process_group(
        "nccl", f"file://{folder}/store", rank=rank, world_size=2, device_id=device
    )
    plain = LAYOUTS["plain"]
    tensors = {name: make(torch.float32) for name, make in LAYOUTS.items()}
    tensors |= {name: plain(getattr(torch, name)) for name in DTYPES}
    calls = [(f"{a} {b}", call, x) for a, call in COLLECTIVES.items() for b, x in tensors.items()]
    calls += [(name, call, plain(torch.float32)) for name, call in OTHERS.items()]
    for name, call, x in calls:
        found = verdict(call, x)
        if rank == 0:
            print(name, found, sep="\t", flush=True)
    os._exit(0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(work, (folder,), nprocs=2)
