"""Jobs that hang or race on GPUs, and correct ones like them. All fork from this one process.

A line that the finding must name is marked. For each job, one line of JSON is printed.
"""

import datetime
import json
import os
import sys
import threading
import time

import torch
import torch.distributed as dist
from forked import run_job
from torch.nn.parallel import DistributedDataParallel

from _devcheck.simulator.distributed import watcher

JOBS = {}
LARGE = 2**22


def job(kind=None, words="", ranks=2, is_eager=False):
    return lambda it: JOBS.update({it.__name__: (it, kind, words, ranks, is_eager)})


def ones(count=2, **options):
    return torch.ones(count, device="cuda", **options)


def connected(*ranks):
    group = dist.new_group(ranks or None)
    if dist.get_rank() in (ranks or range(dist.get_world_size())):
        dist.all_reduce(ones(), group=group)
    return group


@job(
    "collective-mismatch",
    "rank 0 calls all_reduce of 2 float32, but rank 2 calls all_reduce of 3",
    3,
)
def sizes(rank):
    dist.all_reduce(ones(2 + rank // 2))  # NAMED


@job("collective-mismatch", "of 2 float32 from root 0, but rank 1 calls broadcast of 2 int32")
def dtypes(rank):
    dist.broadcast(ones(dtype=[torch.float32, torch.int32][rank]), 0)  # NAMED


@job("collective-mismatch", "from root 0, but rank 1 calls broadcast of 2 float32 from root 1")
def roots(rank):
    dist.broadcast(ones(), rank)  # NAMED


@job("collective-mismatch", "but rank 1 calls all_reduce of 2 float32 by MAX")
def reductions(rank):
    dist.all_reduce(ones(), [dist.ReduceOp.SUM, dist.ReduceOp.MAX][rank])  # NAMED


@job("collective-mismatch", "sends [1 float32, 3 float32]")
def splits(rank):
    dist.all_to_all_single(ones(4), ones(4), [2, 2], [1, 3])  # NAMED


@job("collective-mismatch", "rank 0 calls all_reduce of 4 float32, but rank 1 calls barrier")
def uneven_batches(rank):
    model = DistributedDataParallel(torch.nn.Linear(4, 1, bias=False).cuda())
    for _ in range(3 - rank):
        model(ones(4)).sum().backward()  # NAMED
    dist.barrier()  # NAMED


@job("collective-mismatch", "rank 0 calls barrier, but rank 1 calls all_reduce")
def an_extra_call_that_fits(rank):
    if rank == 0:
        dist.barrier()  # NAMED
    dist.barrier()  # NAMED
    dist.all_reduce(ones())  # NAMED


@job("collective-mismatch", "rank 0 calls send of 3 float32, but rank 1 calls recv of 2 float32")
def message_sizes(rank):
    if rank == 0:
        dist.send(ones(3), 1)  # NAMED
    else:
        dist.recv(ones(2), 0)  # NAMED


@job("deadlock", "rank 0 waits for rank 1, which has")
def first_call_on_one_rank(rank):
    if rank == 0:
        dist.all_reduce(ones())  # NAMED


@job("deadlock", "rank 1 waits for rank 0, which has exited")
def peer_exits(rank):
    dist.all_reduce(ones())
    if rank == 0:
        sys.exit()
    dist.all_reduce(ones())  # NAMED


@job("deadlock", "rank 0 waits for rank 1, which waits for rank 0")
def groups_in_another_order(rank):
    groups = [connected(), connected()]
    dist.all_reduce(ones(), group=groups[rank])  # NAMED
    dist.all_reduce(ones(), group=groups[1 - rank])  # NAMED


@job("deadlock", "rank 0 waits for rank 1, which waits for rank 2, which waits for rank 0", 3)
def ring_of_receives(rank):
    dist.recv(x := ones(), (rank + 1) % 3)  # NAMED
    dist.send(x, (rank - 1) % 3)


@job("deadlock", "rank 0 waits for rank 1, which waits for rank 0")
def large_sends_first(rank):
    dist.isend(ones(LARGE), 1 - rank)  # NAMED
    dist.irecv(ones(LARGE), 1 - rank)  # NAMED
    time.sleep(100)


@job("deadlock", "rank 0 waits for rank 1, which waits for rank 0")
def a_bound_group_has_one_lane(rank):
    group = dist.new_group(device_id=torch.device("cuda", rank))
    if rank == 1:
        dist.irecv(ones(), 0, group)  # NAMED
    dist.all_reduce(ones(), group=group, async_op=True)  # NAMED
    if rank == 0:
        dist.isend(ones(), 1, group)  # NAMED


@job("deadlock", "rank 0 waits for rank 1, which waits for rank 0")
def group_made_by_one_rank(rank):
    if rank == 0:
        dist.new_group([0])
    dist.all_reduce(ones(), group=dist.new_group([0, 1]))  # NAMED


@job("deadlock", "rank 0 waits for rank 1, which waits for rank 0")
def first_send_holds_the_host(rank):
    dist.all_reduce(ones())
    if rank == 0:
        dist.isend(ones(), 1)  # NAMED
    dist.barrier()  # NAMED
    if rank == 1:
        dist.recv(ones(), 0)


@job("deadlock", "waits for rank 2, which has", 3)
def first_batch_needs_the_whole_group(rank):
    if rank < 2:
        call = dist.P2POp([dist.isend, dist.irecv][rank], ones(), 1 - rank)
        dist.batch_isend_irecv([call])  # NAMED


@job("deadlock", "rank 0 waits for rank 1, which waits for rank 0")
def a_second_gpu_needs_a_second_communicator(rank):
    dist.barrier()
    dist.all_reduce(torch.ones(2, device=2 * rank))  # NAMED
    torch.cuda.synchronize()  # NAMED


@job("deadlock", "rank 0 waits for rank 1, which waits for rank 0")
def through_a_gloo_barrier(rank):
    hosts = dist.new_group(backend="gloo")
    dist.all_reduce(torch.ones(2), group=hosts)
    if rank == 0:
        dist.all_reduce(ones())  # NAMED
    dist.barrier(hosts) if rank else None  # NAMED


@job("deadlock", "threads that have never made a CUDA or distributed call were discounted")
def beside_a_heartbeat(rank):
    def beat():
        while True:
            time.sleep(0.1)

    watcher._SECONDS_OF_STANDSTILL = 1
    threading.Thread(target=beat, daemon=True).start()
    dist.barrier([connected(), connected()][rank])  # NAMED


@job()
def a_slow_thread_that_has_used_cuda_is_no_heartbeat(rank):
    groups, watcher._SECONDS_OF_STANDSTILL = [connected(), connected()], 0.1

    def come_late():
        with torch.cuda.stream(torch.cuda.Stream(rank)):
            x = torch.ones(2, device=rank)
            time.sleep(1.5)
            dist.all_reduce(x, group=groups[1])

    if rank == 0:
        threading.Thread(target=come_late).start()
    for group in groups[: 1 + rank][::-1]:
        dist.all_reduce(x := ones(), group=group)
        x.tolist()


@job()
def a_lazy_group_waits_for_nobody(rank):
    early = dist.new_group([0, 1]) if rank == 0 else None
    dist.barrier()
    dist.all_reduce(x := ones(), group=early or dist.new_group([0, 1]))
    assert x.tolist() == [2, 2]


@job()
def gloo_waits_that_end_by_themselves(rank):
    hosts = dist.new_group(backend="gloo")
    if rank == 0:
        dist.broadcast(torch.ones(2), 0, hosts)
        dist.recv(torch.ones(2), None, hosts)
    else:
        time.sleep(0.6)
        dist.broadcast(torch.ones(2), 0, hosts)
        dist.send(torch.ones(2), 0, hosts)
    dist.barrier()


@job("duplicate-device", "ranks 0 and 1 of one node both use cuda:0")
def barrier_on_one_gpu(rank):
    dist.barrier(device_ids=[0])  # NAMED


@job("unsupported-call", "gloo gives the tensor's address to a socket")
def gloo_sends_no_cuda_tensor(rank):
    hosts = dist.new_group(backend="gloo")
    if rank == 0:
        dist.send(ones(), 1, hosts)  # NAMED


@job("deadlock", "rank 0 waits for rank 1, which waits for rank 0", is_eager=True)
def an_eager_group_needs_every_rank(rank):
    if rank == 0:
        dist.new_group([0])  # NAMED
    else:
        dist.barrier()  # NAMED


@job(is_eager=True, ranks=3)
def eager_groups_made_by_all(rank):
    pair, half = dist.new_group([1, 2]), dist.split_group(split_ranks=[[0, 1], [2]])
    dist.all_reduce(x := ones(), group=half)
    if rank:
        dist.all_reduce(x, group=pair)
    assert x.tolist() == [3 if rank else 2] * 2


@job("not-simulated", "running ahead")
def host_held_on_a_side_stream(rank):
    groups = [connected(), connected()]
    for group in groups[:: 1 - 2 * rank]:
        with torch.cuda.stream(torch.cuda.Stream()):
            dist.all_reduce(x := ones(), group=group)  # NAMED
            x += 1  # NAMED


@job("stream-race", "allreduce_ on NCCL's stream may still be writing")
def handle_not_awaited(rank):
    dist.all_reduce(x := ones(), async_op=True)  # NAMED
    x /= 2  # NAMED
    torch.cuda.synchronize()
    assert x.tolist() == [1, 1]


@job("stream-race", "allreduce_ on NCCL's stream may still be writing")
def handle_awaited_on_another_stream(rank):
    dist.all_reduce(x := ones(), async_op=True).wait()  # NAMED
    with torch.cuda.stream(torch.cuda.Stream()):
        x.sum()  # NAMED


@job("reused-memory", "the memory of a freed tensor")
def storage_freed_in_flight(rank):
    dist.all_reduce(x := ones(), async_op=True)  # NAMED
    x.untyped_storage().resize_(0)  # NAMED
    torch.ones(2, device="cuda")  # NAMED


@job()
def tensor_dropped_in_flight(rank):
    dist.all_reduce(ones(), async_op=True)
    ones()


@job()
def barrier_without_set_device(rank):
    torch.cuda.set_device(0)
    for _ in range(20):
        dist.all_reduce(total := torch.ones(200_000, device=rank))
        dist.barrier()
        assert total[0].item() == 2


@job()
def slow_rank(rank):
    for _ in range(2):
        time.sleep(rank)
        dist.all_reduce(x := ones())
        assert x.tolist() == [2, 2]
    time.sleep(rank)
    dist.all_reduce(x)  # rank 0 is gone by now, as far as its program goes


@job()
def another_thread_comes_late(rank):
    groups = [connected(), connected()]

    def reduce(group, delay=0):
        time.sleep(delay)
        with torch.cuda.stream(torch.cuda.Stream(rank)):
            dist.all_reduce(x := ones(), group=group)
            assert x.tolist() == [2, 2]

    if rank == 0:
        (thread := threading.Thread(target=reduce, args=(groups[1], 1.5))).start()
        reduce(groups[0])
        thread.join()
    else:
        reduce(groups[1])
        reduce(groups[0])


@job()
def the_host_runs_ahead(rank):
    groups, gloo, xs = [connected(), connected()], dist.new_group(backend="gloo"), [ones(), ones()]
    handles = [dist.all_reduce(xs[i], group=groups[i], async_op=True) for i in (rank, 1 - rank)]
    for handle in handles:
        handle.wait()
    calls = [lambda: dist.all_reduce(xs[0]), lambda: dist.barrier(gloo)]
    dist.all_reduce(xs[1])
    for call in calls[:: 1 - 2 * rank]:
        call()
    assert torch.cat(xs).tolist() == [4] * 4


@job()
def small_or_grouped_sends_first(rank):
    dist.send(ones() * rank, 1 - rank, tag=7)
    dist.recv(got := ones(), 1 - rank, tag=8)
    assert got.tolist() == [1 - rank] * 2
    calls = [(dist.isend, ones(LARGE) * rank), (dist.irecv, got := ones(LARGE))]
    for handle in dist.batch_isend_irecv([dist.P2POp(*each, 1 - rank) for each in calls]):
        handle.wait()
    assert (got == 1 - rank).all()


@job()
def the_same_collective_under_two_names(rank):
    parts = [ones(), ones()]
    dist.all_gather(parts, ones()) if rank else dist.all_gather_into_tensor(ones(4), ones())
    dist.all_gather(parts := [ones(1), ones(3)], ones(1 + 2 * rank) * rank)
    assert torch.cat(parts).tolist() == [0, 1, 1, 1]


@job()
def waits_that_hold_the_host(rank):
    for wait in (
        lambda work: work.wait(datetime.timedelta(minutes=1)),
        lambda work: dist.barrier(),
        lambda work: list(iter(work.is_completed, True)),
    ):
        wait(dist.all_reduce(x := ones(), async_op=True))
        with torch.cuda.stream(torch.cuda.Stream()):
            assert x.tolist() == [2, 2]


@job()
def collectives_in_a_graph(rank):
    x, got = ones(), ones()
    dist.all_reduce(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        dist.all_reduce(y := x + rank, async_op=True).wait()
        dist.all_reduce(y)
        calls = [(dist.isend, y + rank), (dist.irecv, got)]
        dist.batch_isend_irecv([dist.P2POp(*each, 1 - rank) for each in calls])[0].wait()
    for level in (1, 2):
        x.fill_(level)
        graph.replay()
        assert got.tolist() == [4 * level + 3 - rank] * 2


@job(words="fails")
def a_peer_that_fails_is_no_deadlock(rank):
    dist.all_reduce(ones())
    assert rank == 0
    dist.all_reduce(ones())


def run_rank(function, is_eager):
    torch.cuda.set_device(rank := int(os.environ["RANK"]))
    dist.init_process_group("nccl", device_id=rank if is_eager else None)
    function(rank)
    dist.destroy_process_group()


for name in sys.argv[1:] or JOBS:
    function, kind, words, ranks, is_eager = JOBS[name]
    lines = sorted({line for _, _, line in function.__code__.co_lines() if line})
    statuses = run_job(name, ranks, run_rank, function, is_eager)
    print(json.dumps([name, kind, words, lines, statuses]), flush=True)
