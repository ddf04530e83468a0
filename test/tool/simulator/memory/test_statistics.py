"""What a program can ask of the allocator."""

import gc
import pickle
import types

import pytest
import torch
from devices import LAST, LAST_INDEX
from torch.cuda import _memory_viz
from versions import KEEPS_BLAS_WORKSPACES

pytestmark = pytest.mark.cuda
MIB = 2**20


def take(size):
    return torch.empty(size, dtype=torch.uint8, device=LAST)


@pytest.fixture(autouse=True)
def empty_cache():
    gc.collect()
    torch.cuda.init()
    torch.cuda.empty_cache()


def test_the_cache_keeps_what_is_freed_until_it_is_emptied():
    free, reserved = torch.cuda.mem_get_info(LAST)[0], torch.cuda.memory_reserved(LAST)
    address = take(301 * MIB).data_ptr()
    assert torch.cuda.memory_reserved(LAST) == reserved + 302 * MIB
    assert torch.cuda.mem_get_info(LAST)[0] == free - 302 * MIB
    assert take(200 * MIB).data_ptr() == address
    assert "from large pool" in torch.cuda.memory_summary(LAST)
    torch.accelerator.empty_cache()
    assert torch.cuda.memory_reserved(LAST) == reserved


@pytest.mark.simulated
def test_the_context_takes_its_allowance():
    free, total = torch.cuda.mem_get_info(LAST)
    assert total - free - torch.cuda.memory_reserved(LAST) == 512 * MIB


def test_a_graphs_pool_outlasts_its_tensors_but_not_the_graph():
    graph, reserved = torch.cuda.CUDAGraph(), torch.cuda.memory_reserved(0)
    with torch.cuda.graph(graph):
        torch.zeros(30 * MIB, dtype=torch.uint8, device="cuda")
    torch.cuda.empty_cache()
    pool = [
        each for each in torch.cuda.memory_snapshot() if each["segment_pool_id"] == graph.pool()
    ]
    assert [(each["total_size"], each["active_size"]) for each in pool] == [(30 * MIB, 0)]
    counted = torch.cuda.memory_stats(0)["allocation.large_pool.allocated"]
    graph.replay()
    assert torch.cuda.memory_stats(0)["allocation.large_pool.allocated"] == counted
    del graph
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved(0) == reserved


@pytest.mark.simulated
def test_a_pointer_into_a_blocks_slack_is_refused():
    tensor = take(11 * MIB + MIB // 2)  # which gets all 12 MiB
    address = tensor.data_ptr() + len(tensor) + 4096
    interface = {"shape": (4,), "typestr": "|u1", "data": (address, False), "version": 2}
    with pytest.raises(RuntimeError, match="illegal memory access"):
        torch.as_tensor(
            types.SimpleNamespace(__cuda_array_interface__=interface), device=LAST
        ).fill_(1)


def test_pinned_memory_is_rounded_and_cached():
    torch._C._host_emptyCache()
    before = torch.cuda.host_memory_stats()

    def change(name):
        return torch.cuda.host_memory_stats()[name] - before[name]

    for _ in range(2):
        pinned = torch.empty(3000, dtype=torch.uint8, pin_memory=True)
        assert change("active_bytes.current") == change("allocated_bytes.current") == 4096
        del pinned
    assert (change("active_bytes.current"), change("num_host_alloc")) == (0, 1)


def test_pytorchs_viewer_reads_the_snapshot(tmp_path):
    def make_weights():
        return take(33 * MIB + 1)

    torch.cuda.memory._record_memory_history(stacks="python")
    try:
        kept = make_weights()
        take(5000)
        torch.cuda.memory._dump_snapshot(tmp_path / "snapshot")
    finally:
        torch.cuda.memory._record_memory_history(None)
    snapshot = pickle.loads((tmp_path / "snapshot").read_bytes())
    blocks = {it["address"]: it for each in snapshot["segments"] for it in each["blocks"]}
    block = blocks[kept.data_ptr()]
    assert (block["requested_size"], block["state"]) == (33 * MIB + 1, "active_allocated")
    assert [frame["name"] for frame in block["frames"][:2]] == ["take", "make_weights"]
    trace = [(each["action"], each["size"]) for each in snapshot["device_traces"][LAST_INDEX]]
    assert trace[:2] == [("segment_alloc", 34 * MIB), ("alloc", 33 * MIB + 1)]
    assert trace[-3:] == [
        (action, 5000) for action in ("alloc", "free_requested", "free_completed")
    ]
    assert "total_allocated" in _memory_viz.segsum(snapshot)
    assert "b = a[0:33.0MiB]" in _memory_viz.trace(snapshot)
    assert not torch.cuda.memory._snapshot()["device_traces"][LAST_INDEX]


LEGACY = {"enabled": True, "trace_alloc_max_entries": 10}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"context": "all", "stacks": "python"}, [["take"], ["clear"]]),
        ({"context": "alloc", "stacks": "python"}, [["take"], ["take"]]),
        ({"context": "state", "stacks": "python"}, [[], []]),
        ({**LEGACY, "trace_alloc_record_context": True}, [["take"], ["take"]]),
        (LEGACY, [[], []]),
    ],
)
def test_the_context_chooses_the_frames_of_an_allocation_and_its_free(options, expected):
    def clear(tensors):
        tensors.clear()

    torch.cuda.memory._record_memory_history(**options)
    try:
        clear([take(5000)])
        *_, taken, freed, _ = torch.cuda.memory._snapshot()["device_traces"][LAST_INDEX]
    finally:
        torch.cuda.memory._record_memory_history(None)
    innermost = (each.get("frames", [])[:1] for each in (taken, freed))
    assert [[frame["name"] for frame in frames] for frames in innermost] == expected


def test_cudnn_empties_the_cache_when_it_has_timed_a_new_problem(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    x, weight = torch.ones(1, 3, 11, 13, device="cuda"), torch.ones(5, 3, 1, 1, device="cuda")
    for is_new in (True, False):
        torch.empty(2**26, dtype=torch.uint8, device="cuda")
        before = torch.cuda.memory_reserved()
        torch.conv2d(x, weight)
        assert (torch.cuda.memory_reserved() <= before - 2**25) == is_new


def test_a_products_workspace_counts_for_as_long_as_pytorch_keeps_it():
    x = torch.ones(64, 64, device="cuda")
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    x @ x
    assert torch.cuda.max_memory_allocated() - before > 4 * 2**20
    assert (torch.cuda.memory_allocated() > before) == KEEPS_BLAS_WORKSPACES
