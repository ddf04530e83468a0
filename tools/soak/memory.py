"""Long runs that must leave memory flat. __main__.py runs this under the simulator."""

import ctypes
import gc
import importlib.util
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.distributed as dist

Work = Callable[[], object]


class Held(NamedTuple):
    """A small leak can hide in the free parts of resident pages, but not from the other two."""

    resident_kib: int
    malloc_kib: int
    python_objects: int


ALLOWED_GROWTH = Held(resident_kib=2048, malloc_kib=256, python_objects=2000)


class _MallocInfo(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_size_t) for name in [*"abcd", "mapped", *"fg", "used", *"ij"])


_mallinfo2 = ctypes.CDLL(None).mallinfo2
_mallinfo2.restype = _MallocInfo


def held() -> Held:
    gc.collect()
    pages, heap = int(Path("/proc/self/statm").read_text().split()[1]), _mallinfo2()
    resident = pages * os.sysconf("SC_PAGE_SIZE")
    return Held(resident // 1024, (heap.used + heap.mapped) // 1024, sys.getallocatedblocks())


def many_streams(count: int) -> list[torch.cuda.Stream]:
    """All distinct, up to 128: a device has 32 of each priority."""
    return [torch.cuda.Stream(priority=-(n // 32)) for n in range(count)]


def ten_ops() -> Work:
    x, host = torch.ones(4, device="cuda"), np.ones(4, dtype=np.float32)
    return lambda: ((x + torch.from_numpy(host).cuda()).mul_(2)[1:].sin().sum().cpu() * 2).item()


def five_ops_on_each_of_80_streams() -> Work:
    x, pinned = torch.ones(4, device="cuda"), torch.ones(4).pin_memory()
    streams = [*many_streams(79), torch.cuda.Stream(1)]

    def work() -> None:
        """The host never waits, so nothing that the detector knows is ever over."""
        last, y = torch.cuda.current_stream(), x
        for stream in streams:
            stream.wait_stream(last)
            with torch.cuda.stream(last := stream):
                y.record_stream(stream)
                y = (y.to(stream.device, copy=True) + pinned.to("cuda", non_blocking=True)).sin()
                y.mul_(2)

    return work


def two_events() -> Work:
    x, side = torch.ones(4, device="cuda"), torch.cuda.Stream()

    def work() -> None:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        side.wait_event(start)
        with torch.cuda.stream(side):
            x.neg_()
            end.record()
        end.synchronize()
        assert start.query() and start.elapsed_time(end) >= 0

    return work


def step() -> Work:
    layers = torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1)
    x, model = torch.ones(4, device="cuda"), torch.nn.Sequential(*layers).cuda()
    optimizer = torch.optim.Adam(model.parameters(), capturable=True)

    def work() -> None:
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()

    return work


def replay() -> Work:
    train, x, side = step(), torch.ones(4, device="cuda"), torch.cuda.Stream()
    train()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            x.normal_()
        train()
        torch.cuda.current_stream().wait_stream(side)
    return lambda kept=(train, x): graph.replay()


def capture() -> Work:
    x, side = torch.ones(4, device="cuda"), torch.cuda.Stream()

    def work() -> None:
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        with torch.cuda.stream(side):
            (graph := torch.cuda.CUDAGraph()).capture_begin()
            x.add_(torch.rand_like(x))
            graph.capture_end()
            graph.replay()

    return work


def triton_launch() -> Work:
    import triton
    import triton.language as tl

    @triton.jit
    def scale(x, y, factor):  # noqa: ANN001, ANN202
        at = tl.program_id(0) * 8 + tl.arange(0, 8)
        tl.store(y + at, factor * tl.load(x + at))

    x = torch.ones(16, device="cuda")
    return lambda: scale[(2,)](x, torch.empty_like(x), np.random.rand())


def five_collectives() -> Work:
    dist.init_process_group("nccl")
    torch.cuda.set_device(rank := dist.get_rank())

    def work() -> None:
        x = torch.ones(4, device="cuda")
        dist.all_reduce(x)
        dist.broadcast(x, 0, async_op=True).wait()
        dist.all_gather([torch.empty_like(x), torch.empty_like(x)], x)
        (dist.recv if rank else dist.send)(x, 1 - rank)
        dist.barrier()

    return work


def error() -> Work:
    x = torch.ones(4, device="cuda")
    return lambda: (x + torch.ones(4)).sum().item()


def race() -> Work:
    x, side = torch.ones(4, device="cuda"), torch.cuda.Stream()

    def work() -> None:
        with torch.cuda.stream(side):
            x.neg_()
        x.neg_()

    return work


CASES: list[tuple[str, Callable[[], Work], int]] = [
    ("100 thousand events", two_events, 10**5 // 2),
    ("10 thousand steps", step, 10**4),
    ("10 thousand graph replays", replay, 10**4),
    ("10 thousand graph captures", capture, 10**4),
    ("10 thousand Triton launches", triton_launch, 10**4),
    ("100 thousand errors under --keep-going", error, 10**5),
    ("100 thousand races", race, 10**5 // 2),
    ("10 million ops", ten_ops, 10**6),
    ("10 million ops on 80 streams", five_ops_on_each_of_80_streams, 10**7 // 400),
]


def is_flat(title: str, prepare: Callable[[], Work], count: int) -> bool:
    work = prepare()
    for _ in range(max(count // 20, 500)):  # gloo's flight recorder fills with 2,000 calls
        work()
    # Short-lived names make Python double its table of interned strings, once, by megabytes.
    for number in range(10**6):
        sys.intern(f"name {number}")
    before = held()
    for _ in range(count):
        work()
    growth = Held(*(now - then for now, then in zip(held(), before, strict=True)))
    is_met = all(grown < allowed for grown, allowed in zip(growth, ALLOWED_GROWTH, strict=True))
    figures = "{:+} KiB resident, {:+} KiB from malloc, {:+} Python objects".format(*growth)
    print(f"{title}: {figures}{'' if is_met else '  MISSED'}\n", end="", flush=True)
    return is_met


def main() -> bool:
    if "RANK" in os.environ:
        title = f"10 thousand collectives, rank {os.environ['RANK']}"
        is_met = is_flat(title, five_collectives, 10**4 // 5)
        dist.destroy_process_group()
        return is_met
    cases = [case for case in CASES if not sys.argv[1:] or case[1].__name__ in sys.argv]
    if not importlib.util.find_spec("triton"):
        print("Triton launches: not measured, since Triton is not installed")
        cases = [case for case in cases if case[1] is not triton_launch]
    return all([is_flat(*case) for case in cases])


if __name__ == "__main__":
    sys.exit(not main())
