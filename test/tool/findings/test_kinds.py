"""Each kind's faulty program, its silent twin, and its report word for word.

`unverified` needs an extension and is in test/library/audit; the plugin's kinds are in
test/tool/plugin, and `unchecked` in test/tool/session.
"""

import functools
import importlib.util
import re

import pytest
from support import (
    BANNER,
    PROGRAMS,
    ROOT,
    assert_expected_inline,
    devcheck_run,
    forked,
    succeeded,
    torchrun,
    without_usage,
)

from _devcheck.findings.json_format import finding_from_json
from _devcheck.findings.kinds import KINDS
from _devcheck.findings.record import Report
from _devcheck.findings.text import render_report

SOURCES = {path.stem: path.read_text() for path in sorted((PROGRAMS / "kinds").glob("*.py"))}
JOBS = {name for name, source in SOURCES.items() if "import torch.distributed" in source}
MISSING = {
    name
    for name, source in SOURCES.items()
    if "import triton" in source and not importlib.util.find_spec("triton")
}
# These have a run each, since how it ends is particular to them. The others share one.
ALONE = {
    "cuda_after_fork",
    "deadlock",
    "device_mismatch",
    "host_access",
    "host_sync",
    "made_up_value",
    "not_saved",
    "not_simulated",
    "stray_device",
}
# CUDA raises nothing for these, so their programs run to the end.
SURVIVED = {"freed_graph_input", "reused_memory", "stream_race", "transfer_race"}
FLAGS = {
    "host_sync": ["--syncs"],
    "made_up_value": ["--shapes-only"],
    "not_saved": ["--shapes-only"],
}
OPTIONS = {
    "cwd": PROGRAMS / "kinds",
    "env": {"TRITON_DEFAULT_FP_FUSION": "1"},  # Triton 3.9 warns if it is unset
}


def execute(name, *arguments):
    options = torchrun(2) if name in JOBS else FLAGS.get(name, [])
    return devcheck_run(*options, f"{name}.py", *arguments, **OPTIONS)


def together(names, *arguments):
    jobs = {name: [2 * (name in JOBS), f"{name}.py", *arguments] for name in sorted(names)}
    return forked(jobs, **OPTIONS)


@functools.cache
def faulty_jobs():
    return together(SOURCES.keys() - ALONE - MISSING).jobs


def report(name, status=1):
    if name in MISSING:
        pytest.skip("CPU wheels come without Triton")
    if name in ALONE:
        done = execute(name)
        assert done.returncode == status, done.stderr
        start = re.search(r"\n\n(error|warning|note)\[(?!.*\nTraceback)", done.stderr, re.S).start()
        text = without_usage(done.stderr)[start:]
    else:
        statuses, findings = faulty_jobs()[name]
        assert max(statuses) == (name not in SURVIVED)
        text = render_report(Report(tuple(map(finding_from_json, findings))))
    # A rank that fails ends the other, so one or both may get to report.
    return re.sub(r" \((2 times; )?ranks? [01, ]+\)", "", text).strip() if status else text.strip()


def test_the_twins_are_silent():
    done = together(SOURCES.keys() - FLAGS.keys() - {"cuda_after_fork"} - MISSING, "fixed")
    assert {status for statuses, _ in done.jobs.values() for status in statuses} == {0}
    succeeded(done)
    assert done.findings == [] and "stopped_early" not in done.report
    assert done.stderr.count("devcheck:") == 2 and "Warning" not in done.stderr


@pytest.mark.parametrize("name", ["host_sync", "cuda_after_fork"])
def test_the_twin_is_silent_in_a_run_of_its_own(name):
    done = execute(name, "fixed")
    succeeded(done)
    assert without_usage(done.stderr) == BANNER + "devcheck: no findings\n"


def test_the_twins_of_shapes_only_are_silent():
    jobs = {name: [0, f"{name}.py", "fixed"] for name in ("made_up_value", "not_saved")}
    assert forked(jobs, "--shapes-only", **OPTIONS).jobs == dict.fromkeys(jobs, ([0], []))


def test_a_spoilt_capture_is_explained_once():
    done = execute("capture_error")
    assert "previous error during capture" in done.stderr and "_devcheck" not in done.stderr
    assert done.returncode == done.stderr.count("error[capture-error]") == 1


@pytest.mark.parametrize("kind", KINDS)
def test_the_kind_is_documented(kind):
    assert f"| `{kind}` | {KINDS[kind].severity} |" in (ROOT / "docs/findings.md").read_text()


def test_device_mismatch():
    assert_expected_inline(
        report("device_mismatch"),
        """\
error[device-mismatch] device_mismatch.py:20: div got `other` on cpu, the rest on cuda:0
    return x / self.spans
  `other` is Rescale.spans, float32[2], made at device_mismatch.py:13
    spans = torch.tensor([2.0, 4.0])
  hint: Module.to() does not move a plain attribute; use self.register_buffer("spans", ...)

devcheck: 1 error""",
    )


def test_wrong_generator():
    assert_expected_inline(
        report("wrong_generator"),
        """\
error[wrong-generator] wrong_generator.py:10: normal_ got a cpu generator for a cuda tensor
    torch.randn(2, generator=generator, device="cuda")
  hint: use torch.Generator("cuda"), or draw on cpu and move the result

devcheck: 1 error""",
    )


def test_no_cuda_kernel():
    assert_expected_inline(
        report("no_cuda_kernel"),
        """\
error[no-cuda-kernel] no_cuda_kernel.py:9: histogram has no CUDA kernel
    torch.histogram(torch.ones(2, device="cuda").to("cpu" if FIXED else "cuda"), 2)
  hint: move its inputs with .cpu()

devcheck: 1 error""",
    )


def test_unsupported_dtype():
    assert_expected_inline(
        report("unsupported_dtype"),
        """\
error[unsupported-dtype] unsupported_dtype.py:10: mm has no CUDA kernel for int32
    print(links @ links)
  hint: convert to a dtype that it has, such as float32, or compute on the CPU

devcheck: 1 error""",
    )


def test_unsupported_call():
    assert_expected_inline(
        report("unsupported_call"),
        """\
error[unsupported-call] unsupported_call.py:10: _fft_r2c: in half precision the sizes must be powers of two, and are [6]
    print(torch.fft.rfft(signal).shape)
  hint: convert to float32, or pad the signal with n= or s=

devcheck: 1 error""",
    )


def test_unsupported_gpu():
    assert_expected_inline(
        report("unsupported_gpu"),
        """\
error[unsupported-gpu] unsupported_gpu.py:13: _scaled_mm: it needs compute capability 8.9, and the A100 has 8.0
    print(torch._scaled_mm(x, x.t(), one, one, out_dtype=torch.half))
  hint: check torch.cuda.get_device_capability() and fall back, or choose a GPU with --gpu

devcheck: 1 error""",
    )


def test_nondeterministic():
    assert_expected_inline(
        report("nondeterministic"),
        """\
error[nondeterministic] nondeterministic.py:11: _adaptive_avg_pool2d_backward: its CUDA kernel is not deterministic, which use_deterministic_algorithms(True) forbids
    pool(torch.ones(1, 4, 4, device="cuda", requires_grad=True)).sum().backward()
  hint: use another op, compute this one on the CPU, or pass warn_only=True

devcheck: 1 error""",
    )


def test_invalid_device():
    assert_expected_inline(
        report("invalid_device"),
        """\
error[invalid-device] invalid_device.py:9: CUDA error: invalid device ordinal
    torch.ones(2, device="cuda:1" if FIXED else "cuda:2")
  hint: choose an index below torch.cuda.device_count(), or simulate more with --devices

devcheck: 1 error""",
    )


def test_moved_leaf():
    assert_expected_inline(
        report("moved_leaf"),
        """\
error[moved-leaf] moved_leaf.py:10: can't optimize a non-leaf Tensor
    torch.optim.SGD([gain.requires_grad_()], lr=0.1)
  `param` is gain, float32[2], made at moved_leaf.py:9
    gain = torch.zeros(2, requires_grad=not FIXED).cuda()
  hint: .to() made a copy that is not a leaf; create it with both device= and requires_grad=True

devcheck: 1 error""",
    )


def test_cuda_after_fork():
    assert_expected_inline(
        report("cuda_after_fork"),
        """\
error[cuda-after-fork] cuda_after_fork.py:11: Cannot re-initialize CUDA in forked subprocess
    torch.ones(2, device="cuda")
  hint: keep the workers on the CPU, or start them with the 'spawn' method

devcheck: 1 error""",
    )


def test_host_access():
    assert_expected_inline(
        report("host_access"),
        """\
error[host-access] host_access.py:12: host code touched the memory of a tensor on cuda:0
    ctypes.string_at(x.data_ptr(), 8)
  the tensor is 8 bytes, made at host_access.py:10
    x = torch.ones(2, device="cuda")
  hint: on a GPU this is a segmentation fault; check each tensor's device before using its data_ptr(), as <devcheck/checks.h> does

devcheck: 1 error""",
    )


def test_not_simulated():
    assert_expected_inline(
        report("not_simulated", status=3),
        """\
error[not-simulated] not_simulated.py:9: torch.cuda.temperature(), a hardware sensor, is not simulated
    reading = torch.cuda.memory_allocated() if FIXED else torch.cuda.temperature()
  hint: this is a limit of the simulator, not a bug in your program; check this path on a GPU

devcheck: 1 error""",
    )


def test_host_sync():
    assert_expected_inline(
        report("host_sync", status=0),
        """\
note[host-sync] host_sync.py:12: reading a value (item, bool, float or a Scalar argument) waits for the GPU (5 times)
    total += loss if FIXED else loss.item()

note[host-sync] host_sync.py:14: synchronize() waits for the GPU
    torch.cuda.synchronize()

devcheck: 2 notes""",
    )


def test_duplicate_device():
    assert_expected_inline(
        report("duplicate_device"),
        """\
error[duplicate-device] duplicate_device.py:13: ranks 0 and 1 of one node both use cuda:0
    dist.all_reduce(torch.ones(2, device="cuda"))
  hint: NCCL needs one GPU per rank; call torch.cuda.set_device(int(os.environ["LOCAL_RANK"])) before making CUDA tensors

devcheck: 1 error""",
    )


def test_stray_device():
    assert_expected_inline(
        report("stray_device", status=0),
        """\
warning[stray-device] stray_device.py:20: data was put on cuda:0, which is rank 0's GPU (rank 1)
    weights = torch.load(saved[0])
  hint: torch.load() restores each tensor to the device it was saved from; pass map_location=

devcheck: 1 warning""",
    )


def test_cpu_in_collective():
    assert_expected_inline(
        report("cpu_in_collective"),
        """\
error[device-mismatch] cpu_in_collective.py:13: No backend type associated with device type cpu
    dist.all_reduce(correct.cuda() if FIXED else correct)
  `tensor` is correct, int64[1], made at cpu_in_collective.py:12
    correct = torch.tensor([3])
  hint: an NCCL group takes CUDA tensors only; move this one, or use "cpu:gloo,cuda:nccl"

devcheck: 1 error""",
    )


def test_rank_without_device():
    assert_expected_inline(
        report("rank_without_device"),
        """\
error[invalid-device] rank_without_device.py:11: CUDA error: invalid device ordinal
    torch.cuda.set_device(dist.get_rank() + (0 if FIXED else 1))
  hint: choose an index below torch.cuda.device_count(), or simulate more with --devices

devcheck: 1 error""",
    )


def test_a_reset_by_index_does_not_initialise_cuda():
    done = devcheck_run("-c", "import torch; torch.cuda.reset_peak_memory_stats(0)")
    assert "RuntimeError: Invalid device argument" in done.stderr
    assert done.findings[0]["hint"] == "call torch.cuda.init() first"
    succeeded(devcheck_run("-c", "import torch; torch.cuda.reset_peak_memory_stats()"))


def test_out_of_bounds():
    assert_expected_inline(
        report("out_of_bounds"),
        """\
error[out-of-bounds] out_of_bounds.py:15: program (1, 0, 0) of fill writes elements 6 to 7 of `target`, whose memory holds elements 0 to 5
    tl.store(target + at, 1.0, mask=at < count)
  `target` is float32[6], made at out_of_bounds.py:18
    y = torch.empty(6, device="cuda")
  launched at: out_of_bounds.py:19
    fill[(2,)](y, 6 if FIXED else 8)
  hint: mask the lanes that lie outside, and check the sizes and strides that it is given

devcheck: 1 error""",
    )


def test_device_assert():
    assert_expected_inline(
        report("device_assert"),
        """\
error[device-assert] device_assert.py:14: program (1, 0, 0) of check failed an assertion: empty sequence
    tl.device_assert(tl.load(lengths + tl.program_id(0)) > 0, "empty sequence")
  launched at: device_assert.py:17
    check[(2,)](torch.tensor([3, 1 if FIXED else 0], device="cuda"))

devcheck: 1 error""",
    )


def test_compile_error():
    assert_expected_inline(
        report("compile_error"),
        """\
error[compile-error] compile_error.py:14: Triton cannot compile fill: arange's range must be a power of 2
    tl.store(target + tl.arange(0, BLOCK), 1.0)
  launched at: compile_error.py:17
    fill[(1,)](torch.empty(8, device="cuda"), 8 if FIXED else 6)

devcheck: 1 error""",
    )


def test_graph_break():
    assert_expected_inline(
        report("graph_break"),
        """\
error[graph-break] graph_break.py:12: clip is not one graph: Data-dependent branching
    return x / 2 if x.max() > 1 else x
  called from: graph_break.py:15
    clip(torch.ones(2, device="cuda"))
  hint: rewrite this line so that it can be traced, or leave out fullgraph=True

devcheck: 1 error""",
    )


def test_recompile_limit():
    assert_expected_inline(
        report("recompile_limit"),
        """\
error[recompile-limit] recompile_limit.py:19: double has reached its recompile limit, since tensor 'x' size mismatch at index 0. expected 2, actual 4
    double(torch.ones(4, device="cuda"))
  the compiled function: recompile_limit.py:12
    @torch.compile(fullgraph=True, dynamic=FIXED)
  it was last compiled for this call: recompile_limit.py:18
    double(torch.ones(3, device="cuda"))
  hint: pass what varies as a tensor, mark sizes as dynamic, or raise torch._dynamo.config.recompile_limit

devcheck: 1 error""",
    )


def test_fake_mismatch():
    assert_expected_inline(
        report("fake_mismatch"),
        """\
error[fake-mismatch] fake_mismatch.py:20: example::double returned strides (2, 1), and its fake kernel promised (1, 3)
    return double(x) + 1
  called from: fake_mismatch.py:23
    step(torch.ones(2, 3, device="cuda").T)
  hint: make every kernel and the fake agree; torch.library.opcheck compares them

devcheck: 1 error""",
    )


def test_overwritten_output():
    assert_expected_inline(
        report("overwritten_output"),
        """\
error[overwritten-output] overwritten_output.py:13: accessing tensor output of CUDAGraphs that has been overwritten by a subsequent run
    distance = second - first
  returned by this call: overwritten_output.py:10
    first = embed(torch.ones(2, device="cuda"))
  overwritten by this call: overwritten_output.py:12
    second = embed(torch.zeros(2, device="cuda"))
  hint: clone the output outside the compiled function, before the next call

devcheck: 1 error""",
    )


def test_stream_race():
    assert_expected_inline(
        report("stream_race"),
        """\
error[stream-race] stream_race.py:14: max on stream `side` reads memory that uniform_ on the default stream may still be writing
    best = scores.max()
  the tensor is scores, float32[4], made at stream_race.py:10
    scores = torch.rand(4, device="cuda")
  written by uniform_ on the default stream: stream_race.py:10
  hint: call side.wait_stream(torch.cuda.default_stream()) before this line

devcheck: 1 error""",
    )


def test_transfer_race():
    assert_expected_inline(
        report("transfer_race"),
        """\
error[transfer-race] transfer_race.py:12: the host reads pinned memory that copy_ on the default stream may still be writing
    print(losses.tolist())
  the tensor is losses, float32[4], made at transfer_race.py:9
    losses = torch.ones(4, device="cuda").to("cpu", non_blocking=True)
  written by copy_ on the default stream: transfer_race.py:9
  hint: call torch.cuda.synchronize() first, or synchronize() an event recorded after the transfer

devcheck: 1 error""",
    )


def test_reused_memory():
    assert_expected_inline(
        report("reused_memory"),
        """\
error[reused-memory] reused_memory.py:17: uniform_ on the default stream writes the memory of a freed tensor that sum on stream `side` may still be reading
    noise = torch.rand(4, device="cuda")
  the tensor is 16 bytes, made at reused_memory.py:10
    batch = torch.ones(4, device="cuda")
  read by sum on stream `side`: reused_memory.py:13
    total = batch.sum()
  freed here: reused_memory.py:16
    del batch
  hint: call record_stream(side) on the tensor before it is freed, or torch.cuda.default_stream().wait_stream(side) before that stream allocates again

devcheck: 1 error""",
    )


def test_unfinished_event():
    assert_expected_inline(
        report("unfinished_event"),
        """\
error[unfinished-event] unfinished_event.py:15: elapsed_time was asked of an event that nothing has waited for
    print(start.elapsed_time(end))
  recorded here: unfinished_event.py:12
    end.record()
  hint: call synchronize() on that event first

devcheck: 1 error""",
    )


def test_capture_error():
    assert_expected_inline(
        report("capture_error"),
        """\
error[capture-error] capture_error.py:12: reading a value (item, bool, float or a Scalar argument) waits for the GPU, which a capture forbids
    y = torch.where(is_large, x / 2, x) if FIXED else x / 2 if is_large else x
  the capture began here: capture_error.py:10
    with torch.cuda.graph(graph):
  hint: a graph needs fixed shapes and no values on the host; use torch.where for a mask or a branch, and read results after replay()

devcheck: 1 error""",
    )


def test_freed_graph_input():
    assert_expected_inline(
        report("freed_graph_input"),
        """\
error[freed-graph-input] freed_graph_input.py:14: the graph's mul reads a tensor that has been freed since its capture
    graph.replay()
  the tensor is 16 bytes, made at freed_graph_input.py:9
    x, graph = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
  captured here: freed_graph_input.py:11
    y = x * 2
  freed here: freed_graph_input.py:13
    x = x.copy_(batch) if FIXED else batch
  hint: a graph keeps addresses, not tensors; keep this one alive, and update it with copy_()

devcheck: 1 error""",
    )


def test_out_of_memory():
    assert_expected_inline(
        report("out_of_memory"),
        """\
error[out-of-memory] out_of_memory.py:16: cuda:0 has no room for 4.00 MiB more, beside the 60.00 MiB in use; the memory fraction allows 64.00 MiB
    total = total + (batch * gain).exp().mean()
  56.00 MiB in 15 tensors, kept alive by the autograd graph of total, growing with every pass of the loop, made at: out_of_memory.py:16
  4.00 MiB in 1 tensor, as batch, made at: out_of_memory.py:12
    batch = torch.zeros(2**20, device="cuda")
  hint: total keeps every pass's graph; use .item() or .detach() on what you keep, or torch.no_grad() if no gradient is needed

devcheck: 1 error""",
    )


def test_made_up_value():
    assert_expected_inline(
        report("made_up_value", 0),
        """\
note[made-up-value] made_up_value.py:10: the program read a value that was never computed
    mean = weights.mean().item()

devcheck: --shapes-only computed nothing for large tensors, so values and data-dependent shapes were not checked
devcheck: 1 note""",
    )


def test_not_saved():
    assert_expected_inline(
        report("not_saved", 0),
        """\
note[not-saved] not_saved.py:11: torch.save wrote nothing, because the values were never computed
    torch.save(weights, io.BytesIO())

devcheck: --shapes-only computed nothing for large tensors, so values and data-dependent shapes were not checked
devcheck: 1 note""",
    )


def test_collective_mismatch():
    assert_expected_inline(
        report("collective_mismatch"),
        """\
error[collective-mismatch] collective_mismatch.py:14: rank 0 calls all_reduce of 1 float32, but rank 1 calls all_reduce of 8 float32
    dist.all_reduce(loss)
  rank 0: all_reduce of 1 float32: collective_mismatch.py:14
  rank 1: all_reduce of 8 float32: collective_mismatch.py:15
    dist.all_reduce(gradient)
  hint: the ranks are at different calls; look for a branch on the rank, for uneven numbers of batches, or for parameters that only some ranks use

devcheck: 1 error""",
    )


def test_deadlock():
    assert_expected_inline(
        report("deadlock"),
        """\
error[deadlock] deadlock.py:17: rank 0 waits for rank 1, which waits for rank 0
    dist.send(mine, 1 - rank)
  rank 0: send of 4194304 float32 waits for rank 1: deadlock.py:17
  rank 1: recv of 4194304 float32 is queued behind an earlier call: deadlock.py:18
    dist.recv(theirs, 1 - rank)
  rank 1: send of 4194304 float32 waits for rank 0: deadlock.py:17
  rank 0: recv of 4194304 float32 is queued behind an earlier call: deadlock.py:18
  hint: NCCL runs a pair's calls in order, and buffers only a small send; let one rank receive first, or use batch_isend_irecv on both

devcheck: 1 error""",
    )
