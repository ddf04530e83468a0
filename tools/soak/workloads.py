"""Work of a given size, for scaling.py, which runs this under the simulator.

python workloads.py RANKS NAME SIZE [RANKS NAME SIZE ...] prints a cost for each. Each runs in
forks of its own, so that it meets nothing that another has left.
"""

import multiprocessing
import runpy
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from memory import many_streams
from scaling import Meter

# Each workload is a generator. What precedes its `yield` is preparation, and is not measured.
Workload = Iterator[None]


def streams(count: int) -> Workload:
    """Each reads one weight, and hands its result on to the next."""
    weight, chain = torch.ones(4, device="cuda"), many_streams(count)
    yield
    for _ in range(300):
        last, y = torch.cuda.current_stream(), weight
        for stream in chain:
            stream.wait_stream(last)
            with torch.cuda.stream(last := stream):
                y.record_stream(stream)
                y = y * weight
        torch.cuda.synchronize()


def live_tensors(count: int) -> Workload:
    x = torch.ones(4, device="cuda")
    yield
    tensors = [x + 1 for _ in range(count)]
    for tensor in tensors:
        tensor.neg_()
    del tensors[::2]  # which fragments the cache
    tensors += [x.repeat(64) for _ in range(count // 2)]
    tensors.clear()
    torch.cuda.empty_cache()


def live_pinned_tensors(count: int) -> Workload:
    x = torch.ones(4, device="cuda")
    yield
    tensors = [x.to("cpu", non_blocking=True) for _ in range(count)]
    torch.cuda.synchronize()
    assert all(tensor.tolist() == [1] * 4 for tensor in tensors)


def live_graphs(count: int) -> Workload:
    x, side, graphs = torch.ones(4, device="cuda"), torch.cuda.Stream(), []
    torch.cuda.synchronize()
    yield
    with torch.cuda.stream(side):
        for _ in range(count):
            torch.cuda.empty_cache()  # as torch.cuda.graph does
            graphs.append(graph := torch.cuda.CUDAGraph())
            graph.capture_begin()
            for _ in range(10):
                x.mul_(x + 0)
            graph.capture_end()
    for graph in graphs:
        graph.replay()
    graphs.clear()
    torch.cuda.empty_cache()


def ops_in_a_graph(count: int) -> Workload:
    x, graph = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        yield
        kept = [x + 1 for _ in range(count)]
    for _ in range(3):
        graph.replay()
    assert kept[-1][0] == 2


def calls(count: int) -> Workload:
    dist.all_reduce(x := torch.zeros(4, device="cuda"))
    yield
    for _ in range(count):
        dist.all_reduce(x)
        x.neg_()


def unfinished_calls(count: int) -> Workload:
    """One rank makes them all before the other makes any."""
    tensors, gate = torch.zeros(count, 4, device="cuda"), dist.new_group(backend="gloo")
    dist.barrier()
    yield
    if dist.get_rank() == 1:
        dist.barrier(gate)
    works = [dist.all_reduce(x + 1, async_op=True) for x in tensors]
    if dist.get_rank() == 0:
        dist.barrier(gate)
    for work in works:
        work.wait()
    torch.cuda.synchronize()


def findings(count: int) -> Workload:
    """Misplaced tensors and races, each on a line of its own."""
    bugs = "x + torch.ones(4)", "side(x); x.neg_()"
    source = "".join(f"def bug{n}(x):\n    {bugs[n % 2]}\n" for n in range(count + 2))
    stream = torch.cuda.Stream()

    def side(x: torch.Tensor) -> None:
        with torch.cuda.stream(stream):
            x.neg_()

    # A baseline from before this file grew has every line in another place.
    Path(path := f"bugs{count}.py").write_text("\n" * Path("known.json").exists() + source)
    names = runpy.run_path(path, {"torch": torch, "side": side})
    for n in range(count + 2):
        if n == 2:
            yield
        torch.cuda.synchronize()
        names[f"bug{n}"](torch.ones(4, device="cuda"))
        torch.cuda.synchronize()


def _measure(name: str, size: int, rank: int, ranks: int, store: str, costs: Any) -> None:
    if ranks > 1:
        dist.init_process_group("nccl", f"file://{store}", rank=rank, world_size=ranks)
        torch.cuda.set_device(rank)
    list(globals()[name](2))  # first uses import and cache, and a fixed cost would flatter a ratio
    next(workload := globals()[name](size))
    meter = Meter()
    next(workload, None)
    costs.put(meter.read())
    if ranks > 1:
        dist.destroy_process_group()


def main() -> None:
    context, words = multiprocessing.get_context("fork"), iter(sys.argv[1:])
    for ranks, name, size in zip(words, words, words, strict=True):
        with tempfile.TemporaryDirectory() as folder:
            rest = int(ranks), f"{folder}/store", (costs := context.SimpleQueue())
            forks = [
                context.Process(target=_measure, args=(name, int(size), rank, *rest))
                for rank in range(int(ranks))
            ]
            for fork in forks:
                fork.start()
            for fork in forks:
                fork.join()
            assert not any(fork.exitcode for fork in forks), f"{name} failed"
            print("cost", name, size, *map(sum, zip(*[costs.get() for _ in forks], strict=True)))
            sys.stdout.flush()


if __name__ == "__main__":
    main()
