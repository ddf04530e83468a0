"""What is a race and what is not, beyond the random programs."""

import contextlib
import ctypes
import io
import os
import pickle
import signal
import sys
import threading

import numpy as np
import pytest
import torch
from torch import nn

pytestmark = pytest.mark.simulated


def kinds(findings):
    return sorted({finding.kind for finding in findings})


def settled(*sizes, **options):
    tensor = torch.ones(*sizes, **{"device": "cuda", **options})
    torch.cuda.synchronize(tensor.device)
    return tensor


def test_a_finding_names_lines_streams_tensor_and_the_missing_call(survived):
    state, side = settled(4, device="cuda:1"), torch.cuda.Stream(1)
    with torch.cuda.stream(side):
        state.fill_(2)
    state.sum()
    [race] = survived()
    assert race.message == (
        "sum on the default stream of cuda:1 reads memory that fill_ on stream `side` of cuda:1 "
        "may still be writing"
    )
    assert (race.location.source, race.related[0].place.source) == ("state.sum()", "state.fill_(2)")
    assert (race.culprit.name, race.culprit.description) == ("state", "float32[4]")
    assert race.hint == "call torch.cuda.default_stream(1).wait_stream(side) before this line"


def test_waiting_for_the_wrong_gpu_orders_nothing(survived):
    host = settled(4, device="cuda:1").to("cpu", non_blocking=True)
    torch.cuda.synchronize()
    host.tolist()
    [race] = survived()
    assert "torch.cuda.synchronize(1)" in race.hint and race.culprit.name == "host"


def test_pool_streams_come_round_again(survived):
    first, *others = (torch.cuda.Stream() for _ in range(33))
    assert others.index(first) == 31


@pytest.mark.parametrize(
    ("first", "second", "is_race"),
    [
        (lambda x, i: x.index_fill_(0, i, 1), lambda x, i: x.index_fill_(0, i + 1, 1), False),
        (lambda x, i: x[2:].zero_(), lambda x, i: x[i], False),
        (lambda x, i: x[2:].zero_(), lambda x, i: nn.functional.embedding(i, x), False),
        (lambda x, i: x.zero_(), lambda x, i: x[i], True),
        (lambda x, i: x.index_add_(0, i, x.new_ones(1, 4)), lambda x, i: x.sum(), True),
        (lambda x, i: x.diagonal().zero_(), lambda x, i: x.diagonal(1).zero_(), False),
        (lambda x, i: x.diagonal().zero_(), lambda x, i: x[:, 2].expand(3, 4).sum(), True),
        (lambda x, i: x.zero_(), lambda x, i: (torch.empty_like(x), x.t(), x.new_ones(2)), False),
        (
            lambda x, i: torch._foreach_mul_([x], 2),
            lambda x, i: x.view(torch.uint8)[0, :1] + 1,
            True,
        ),
        (lambda x, i: x.zero_(), lambda x, i: torch.from_dlpack(x[1]._base.__dlpack__()) + 1, True),
    ],
)
def test_only_bytes_that_both_touch_race(survived, first, second, is_race):
    x, index = settled(4, 4), settled(1, dtype=torch.long) - 1
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        first(x, index)
    second(x, index)
    assert kinds(survived()) == ["stream-race"] * is_race


@pytest.mark.parametrize(
    "wait", [torch.nonzero, torch.Tensor.tolist, lambda x: torch.equal(x, x + 1), torch.unique]
)
def test_an_op_that_waits_for_its_stream_orders_later_work(survived, wait):
    x = torch.ones(4, device="cuda")
    wait(torch.ones(1, device="cuda"))
    with torch.cuda.stream(torch.cuda.Stream()):
        x.zero_()


def test_a_stream_of_another_library_is_not_judged(survived):
    handle = ctypes.c_void_p()
    torch.cuda.cudart().cudaStreamCreate(ctypes.addressof(handle))
    x = torch.ones(4, device="cuda")
    with torch.cuda.stream(torch.cuda.ExternalStream(handle.value)):
        x.zero_()


@pytest.mark.parametrize("joins", [True, False])
def test_backward_runs_on_the_streams_of_forward(survived, joins):
    layer, x, side = nn.Linear(4, 4).cuda(), settled(2, 4), torch.cuda.Stream()
    with torch.cuda.stream(side):
        hidden = layer(x)
    torch.cuda.current_stream().wait_stream(side)
    loss = hidden.sum()
    loss.backward()
    with contextlib.nullcontext() if joins else torch.cuda.stream(torch.cuda.Stream()):
        layer.weight.grad.sum()
    assert kinds(survived()) == ["stream-race"] * (not joins)


def test_one_thread_may_wait_for_all(survived):
    x = torch.ones(4, device="cuda")
    waiter = threading.Thread(target=torch.cuda.synchronize)
    waiter.start()
    waiter.join()
    with torch.cuda.stream(torch.cuda.Stream()):
        x.zero_()


def test_data_parallel_is_silent(survived):
    model = nn.DataParallel(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).cuda())
    optimizer = torch.optim.Adam(model.parameters())
    for batch in (torch.randn(8, 4), torch.randn(8, 4).pin_memory(), torch.randn(8, 4).cuda()):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()


@pytest.mark.parametrize(
    ("then", "is_race"),
    [
        (lambda side: torch.ones(4, device="cuda"), True),
        (lambda side: torch.empty(4, device="cuda"), False),
        (lambda side: torch.ones(2**20, device="cuda"), False),  # from the pool of large blocks
        (lambda side: (x := torch.empty(4, device="cuda"), side.synchronize(), x.zero_()), False),
    ],
)
def test_freed_memory_races_only_when_it_is_written_again(survived, then, is_race):
    x, side = settled(4), torch.cuda.Stream()
    with torch.cuda.stream(side):
        x.mul_(2)
    del x
    then(side)
    found = survived()
    assert kinds(found) == ["reused-memory"] * is_race
    for race in found:
        assert [each.place.source for each in race.related] == ["x.mul_(2)", "del x"]
        assert race.hint.startswith("call record_stream(side) on the tensor")


def write_to(path, host):
    with open(path, "wb", buffering=0) as file:
        assert file.write(host.numpy()) == host.nbytes


READS = {
    "op": lambda host, path: host + 1,
    "item": lambda host, path: host[-1].item(),
    "tolist": lambda host, path: host.tolist(),
    "print": lambda host, path: repr(host),
    "save": lambda host, path: torch.save(host, path),
    "save to memory": lambda host, path: torch.save(host, io.BytesIO()),
    "old save": lambda host, path: torch.save(host, path, _use_new_zipfile_serialization=False),
    "numpy": lambda host, path: host.numpy().max(),
    "np.save": lambda host, path: np.save(path, host.numpy()),
    "write": lambda host, path: write_to(path, host),
    "dlpack": lambda host, path: np.from_dlpack(host).copy(),
    "np.array": lambda host, path: np.array(host.cpu()[:].numpy()),
    "pickle": lambda host, path: pickle.dumps(host),
    "inference mode": lambda host, path: torch.inference_mode()(torch.sum)(host),
    "scalar": lambda host, path: torch.ones(1, device="cuda") * host[0],
}


@pytest.mark.parametrize("size", [3, 100_000])
@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_every_way_of_reading_a_download_is_seen(survived, read, size, tmp_path):
    host = torch.arange(float(size), device="cuda").to("cpu", non_blocking=True)
    read(host, tmp_path / "saved")
    races = survived()
    assert kinds(races) == ["transfer-race"]
    assert races[0].location.line in (
        read.__code__.co_firstlineno,
        write_to.__code__.co_firstlineno + 2,
    )
    assert host[-1].item() == size - 1


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_the_neighbour_of_a_transfer_and_the_source_of_an_upload_may_be_read(
    survived, read, tmp_path
):
    ring = torch.zeros(2, 3000, pin_memory=True)
    ring.cuda(non_blocking=True)
    read(ring[1], tmp_path / "saved")
    ring[0].copy_(settled(3000), non_blocking=True)
    read(torch.from_numpy(ring[1].numpy()), tmp_path / "saved")


def as_array(tensor):
    return tensor.numpy()


@pytest.mark.parametrize("view", [torch.Tensor.numpy, np.asarray, np.from_dlpack, as_array])
@pytest.mark.parametrize("waits", [True, False])
@pytest.mark.skipif(sys.gettrace() is not None, reason="a tracer has the hook")
def test_a_view_of_a_download_may_be_made_but_not_read(survived, view, waits):
    array = view(settled(4).to("cpu", non_blocking=True))
    kept = [array.shape, array[1:], len(array)]
    if waits:
        torch.cuda.synchronize()
    total = array.sum()
    races = survived()
    assert [each.location.source for each in races] == ["total = array.sum()"] * (not waits)
    torch.cuda.synchronize()
    assert kept and total == 4


@pytest.mark.parametrize("then", ["wait", "upload", "download", "free", "nothing"])
@pytest.mark.parametrize("route", ["numpy", "pointer"])
def test_a_write_that_goes_round_the_dispatcher_is_seen_later(survived, route, then):
    held = [torch.zeros(2, 50_000, pin_memory=True)]
    array = np.ctypeslib.as_array((ctypes.c_float * 100_000).from_address(held[0].data_ptr()))
    x = held[0][1].cuda(non_blocking=True)
    array[0] = 1  # its neighbour
    assert survived() == []
    array.put(-1, 1) if route == "numpy" else ctypes.memset(held[0].data_ptr() + 300_000, 1, 1)
    {
        "wait": torch.cuda.synchronize,
        "upload": lambda: x.copy_(held[0][1], non_blocking=True),
        "download": lambda: held[0][1].copy_(x, non_blocking=True),
        "free": held.clear,
        "nothing": lambda: None,
    }[then]()
    [race] = survived()
    assert race.kind == "transfer-race" and "has changed, through NumPy" in race.message
    assert race.location.source == "x = held[0][1].cuda(non_blocking=True)"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("non_blocking", [True, False])
def test_a_stream_may_overwrite_what_it_has_uploaded(survived, dtype, non_blocking):
    host = torch.zeros(8, pin_memory=True)
    host[2:].copy_(host.cuda(non_blocking=True)[2:].add(1).to(dtype), non_blocking=non_blocking)


def test_a_thread_that_blocks_signals_may_use_the_free_half(survived):
    slots = torch.zeros(2, 100, pin_memory=True)
    slots[0].cuda(non_blocking=True)

    def load():
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        slots[1].fill_(1)

    loader = threading.Thread(target=load)
    loader.start()
    loader.join()
    assert slots[1].sum() == 100


def test_registered_memory_may_be_freed_in_flight(survived):
    host = torch.zeros(2**24)  # which is unmapped when it is freed
    torch.cuda.cudart().cudaHostRegister(address := host.data_ptr(), host.nbytes, 0)
    host.cuda(non_blocking=True)
    del host
    torch.cuda.synchronize()
    torch.cuda.cudart().cudaHostUnregister(address)


@pytest.mark.parametrize("slot", [0, 1])
def test_a_file_may_be_read_into_the_free_half_of_a_buffer(survived, slot, tmp_path):
    ring = torch.zeros(2, 5000, dtype=torch.uint8, pin_memory=True)
    (tmp_path / "data").write_bytes(b"\7" * 5000)
    ring[0].cuda(non_blocking=True)
    with open(tmp_path / "data", "rb", buffering=0) as file:
        assert file.readinto(ring[slot].numpy()) == 5000
    assert kinds(survived()) == ["transfer-race"] * (slot == 0) and ring[slot].eq(7).all()


@pytest.mark.parametrize(
    ("copy", "is_race"),
    [
        (lambda host, x: x.copy_(host, non_blocking=True), True),
        (lambda host, x: x.half().copy_(host, non_blocking=True), True),  # the GPU converts
        (lambda host, x: x[:, :2].copy_(host[:, :2], non_blocking=True), False),  # the host stages
        (lambda host, x: x.copy_(host), False),
        (lambda host, x: torch._foreach_copy_([x], [host], non_blocking=True), True),
    ],
)
def test_an_upload_needs_its_source_only_if_it_is_direct(survived, copy, is_race):
    host = torch.zeros(4, 4, pin_memory=True)
    copy(host, settled(4, 4))
    host.fill_(1)
    assert kinds(survived()) == ["transfer-race"] * is_race


def test_registered_memory_is_watched_and_its_neighbours_are_left_alone(survived):
    whole = torch.zeros(9000)
    host = torch.from_numpy(whole.numpy()[100:8000])
    torch.cuda.cudart().cudaHostRegister(host.data_ptr(), host.nbytes, 0)
    host.cuda(non_blocking=True)
    whole[:100], whole[8000:] = 1, 1
    assert survived() == []
    host.fill_(1)
    assert kinds(survived()) == ["transfer-race"]
    host.cuda(non_blocking=True)
    torch.cuda.cudart().cudaHostUnregister(host.data_ptr())
    host.fill_(2)


def test_more_transfers_than_are_watched_keep_their_values(survived):
    hosts = [torch.full((1,), n, device="cuda").to("cpu", non_blocking=True) for n in range(600)]
    torch.cuda.synchronize()
    assert torch.cat(hosts).tolist() == list(range(600))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_does_no_harm(survived):
    host = settled(4).to("cpu", non_blocking=True)
    if (child := os.fork()) == 0:
        os._exit(int(host[0].item()) - 1)
    assert os.waitpid(child, 0)[1] == 0 and host.tolist() == [1] * 4
    assert kinds(survived()) == ["transfer-race"]


@pytest.mark.parametrize("make", [torch.cuda.Event, torch.Event])
def test_an_event_is_timed_only_after_something_has_waited_for_it(finding_of, make):
    start, end = make(enable_timing=True), make(enable_timing=True)
    start.record()
    end.record()
    finding = finding_of(RuntimeError, start.elapsed_time, end, match="must be completed")
    assert (finding.kind, finding.related[0].place.source) == ("unfinished-event", "end.record()")
    for wait in (end.synchronize, end.query, lambda: torch.ones(1, device="cuda").item()):
        end.record()
        wait()
        assert start.elapsed_time(end) >= 0


def test_dlpack_orders_every_stream_of_the_pool(survived):
    """CUDA, and so DLPack, reads the handles 1 and 2 as default streams."""
    for _ in range(32):
        x, side = torch.ones(2, device="cuda"), torch.cuda.Stream()
        capsule = x.__dlpack__(stream=side.cuda_stream)
        with torch.cuda.stream(side):
            assert torch.from_dlpack(torch.from_dlpack(capsule)).tolist() == [1, 1]


@pytest.mark.parametrize("beta", [0, 1])
def test_a_product_does_not_read_what_it_scales_by_zero(survived, beta):
    x = torch.ones(2, 2, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        busy = torch.ones(2, 2, device="cuda")
    torch.addmm(busy, x, x, beta=beta)
    torch.cuda.synchronize()
    assert [each.kind for each in survived()] == ["stream-race"] * beta


INDEXED = {
    "index_fill_": lambda x, i: x.index_fill_(0, i, 1),
    "index_copy_": lambda x, i: x.index_copy_(0, i, x.new_ones(len(i), 4)),
    "assignment": lambda x, i: x.index_put_((i - len(x),), x.new_ones(())),
    "pairs": lambda x, i: x.index_put_((i, i * 0 + 3), x.new_ones(())),
    "columns": lambda x, i: x.T.index_fill_(1, i, 1),
    "scatter_": lambda x, i: x.scatter_(0, i[:, None].expand(-1, 4), 1),
    "index_add_": lambda x, i: x.index_add_(0, i, x.new_ones(len(i), 4)),
    "index_select": lambda x, i: x.index_select(0, i),
    "gather": lambda x, i: x.gather(0, i[:, None].expand(-1, 4)),
    "take": lambda x, i: x.take(4 * i + 3),
    "embedding_bag": lambda x, i: nn.functional.embedding_bag(i[None], x),
    "index": lambda x, i: x[i],
}


@pytest.mark.parametrize("name", INDEXED)
@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize("other", [INDEXED["index_fill_"], lambda x, i: x[40].fill_(1)])
def test_an_indexed_op_races_by_the_elements_that_it_touches(name, is_shared, other, survived):
    x, even = settled(100, 4), torch.arange(0, 100, 2, device="cuda")
    mine = torch.cat([even + 1, even[20:21] if is_shared else even[:0]])
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        other(x, even)
    INDEXED[name](x, mine)
    assert kinds(survived()) == ["stream-race"] * is_shared


def test_atomic_sums_do_not_race_with_each_other(survived):
    x, rows = settled(4, 4), settled(2, dtype=torch.long)
    with torch.cuda.stream(torch.cuda.Stream()):
        INDEXED["index_add_"](x, rows)
    INDEXED["index_add_"](x, rows)
    assert survived() == []
