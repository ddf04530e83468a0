"""Everything that reaches device bytes declares them in a scope, and no mode sees inside it."""

import ast
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import TorchFunctionMode
from versions import HAS_JIT_TRACE

pytestmark = [pytest.mark.simulated, pytest.mark.filterwarnings("ignore")]


@pytest.fixture
def native():
    from _devcheck.simulator import native

    return native


@pytest.fixture
def records_of(native):
    def observe(action):
        records = []
        observation = native.Observation(lambda record: None, records.append, True)
        try:
            action()
        finally:
            observation.end()
        return [each for each in records if each.reads or each.writes]

    return observe


def names(footprints, **tensors):
    known = {tensor.untyped_storage()._cdata: name for name, tensor in tensors.items()}
    return {known.get(each.storage._cdata, "new") for each in footprints}


def test_the_stub_names_what_the_module_has(native):
    stub = ast.parse(Path(native.__file__).with_suffix(".pyi").read_text())
    listed = {node.name for node in stub.body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    assert listed - {"_Reports"} == {name for name in vars(native._module) if name[0] != "_"}


def test_the_stub_names_every_report(native):
    from _devcheck.simulator.native_reports import NativeReports

    stub = ast.parse(Path(native.__file__).with_suffix(".pyi").read_text())
    (reports,) = (node for node in stub.body if getattr(node, "name", "") == "_Reports")
    listed = {node.name for node in reports.body if isinstance(node, ast.FunctionDef)}
    assert listed == {name for name in vars(NativeReports) if name[0] != "_"}


def test_a_record_has_its_op_stream_line_and_strided_footprints(records_of):
    table, stream = torch.ones(4, 6, device="cuda:1"), torch.cuda.Stream(1)
    torch.cuda.synchronize(1)
    with torch.cuda.stream(stream):
        (record,) = records_of(lambda: table[:, 1::2].add_(table[:, ::2]))
    assert (record.op, record.stream.stream_id) == ("aten::add_.Tensor", stream.stream_id)
    assert record.site[0] == __file__
    shapes = [(f.offset, f.element_bytes, f.sizes, f.strides) for f in record.reads + record.writes]
    assert shapes == [(0, 4, [4, 3], [6, 2]), (1, 4, [4, 3], [6, 2])]


@pytest.mark.parametrize(
    ("action", "reads", "writes"),
    [
        (lambda x, y, host: x * y, {"x", "y"}, {"new"}),
        (lambda x, y, host: torch.neg(x, out=y), {"x"}, {"y"}),
        (lambda x, y, host: torch.neg(x, out=x.new_empty(0)), {"x"}, {"new"}),
        (lambda x, y, host: host.copy_(x), {"x"}, {"host"}),
        (lambda x, y, host: torch._foreach_add_([x, y], 1), set(), {"x", "y"}),
        (lambda x, y, host: F.dropout(x), {"x"}, {"new"}),
        (lambda x, y, host: x.untyped_storage().resize_(64), {"x"}, {"x"}),
        (
            lambda x, y, host: torch.batch_norm_update_stats(y.expand(3, 2), x, x, 0.1),
            {"y"},
            {"x", "new"},
        ),
    ],
)
def test_one_call_is_one_record(records_of, action, reads, writes):
    tensors = {
        "x": torch.ones(2).to("cuda:1"),
        "y": torch.ones(2).to("cuda:1"),
        "host": torch.ones(2),
    }
    (record,) = records_of(lambda: action(**tensors))
    assert record.stream.device_index == 1
    assert (names(record.reads, **tensors), names(record.writes, **tensors)) == (reads, writes)


@pytest.mark.parametrize("training", [True, False])
def test_batch_norm_writes_its_statistics_though_its_schema_is_silent(records_of, training):
    norm, x = nn.BatchNorm1d(2).cuda().train(training), torch.randn(3, 2, device="cuda")
    writes = [f for each in records_of(lambda: norm(x)) for f in each.writes]
    assert ("mean" in names(writes, mean=norm.running_mean)) == training


def test_a_sparse_tensor_is_its_parts(records_of):
    sparse = torch.eye(2, device="cuda").to_sparse()
    reads = [f for each in records_of(lambda: sparse @ torch.eye(2).cuda()) for f in each.reads]
    assert {"i", "v"} <= names(reads, i=sparse.indices(), v=sparse.values())


def test_work_runs_again_into_the_same_memory(records_of):
    layer, head = nn.LSTM(2, 2).cuda(), nn.Linear(2, 1).cuda()
    x, results = torch.ones(3, 1, 2, device="cuda"), []

    def step():
        loss = head(layer(x)[0]).sum()
        results.extend([loss, *torch.autograd.grad(loss, layer.weight_hh_l0)])

    records = records_of(step)
    assert {"aten::lstm.input", "aten::lstm.input backward"} <= {each.op for each in records}
    before = results[0].item()
    x.fill_(-3)
    again = records_of(lambda: [each.rerun() for each in records])
    assert [each.op for each in again] == [each.op for each in records]
    step()
    torch.testing.assert_close(results[:2], results[2:])
    assert results[0].item() != before


MODELS = [lambda: nn.Conv1d(4, 4, 3), lambda: nn.ConvTranspose1d(4, 4, 3), lambda: nn.LSTM(8, 4)]


@pytest.mark.skipif(not HAS_JIT_TRACE, reason="this torch has no jit.trace")
@pytest.mark.parametrize("make", [*MODELS, lambda: nn.TransformerEncoderLayer(8, 2, 8, 0)])
def test_a_trace_computes_from_its_new_input(make):
    model, x = make().cuda(), torch.randn(30, 4, 8, device="cuda")
    traced = torch.jit.trace(model, torch.zeros_like(x))
    torch.testing.assert_close(traced(x), model(x))


@pytest.mark.parametrize("make", MODELS)
def test_the_profiler_sees_no_cpu_kernel(make):
    def events(model, x):
        with torch.autograd.profiler.profile() as profile:
            model(x)[0].sum().backward()
        return " ".join(event.name for event in profile.function_events).lower()

    model, x = make(), torch.ones(30, 4, 8)
    on_gpu = events(model.cuda(), x.cuda())
    assert "aten::convolution" in on_gpu or "aten::lstm" in on_gpu
    assert [word for word in ("mkldnn", "thnn", "::_convolution") if word in on_gpu] == []


def test_neither_a_function_mode_nor_autocast_reaches_into_an_emulation():
    class Record(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **(kwargs or {}))

    seen, x = [], torch.full((2, 2), 300.0, device="cuda").half()
    product = torch.ops.aten.mm.dtype
    with Record(), torch.autocast("cuda"):
        result = product._op_dk(torch._C.DispatchKey.CUDA, x, x, torch.float32)
    assert torch.mm not in seen and result.tolist() == [[180_000] * 2] * 2


def test_an_observer_sees_a_start_and_an_end_on_every_path(native):
    x, graph, seen = torch.ones(2, device="cuda"), torch.cuda.CUDAGraph(), []
    with torch.cuda.graph(graph):
        x.neg()
    observation = native.Observation(
        lambda record: seen.append(("start", record.op, len(record.writes))),
        lambda record: seen.append(("end", record.op, len(record.writes))),
        False,
    )
    x.exp(), x.cumsum(0), graph.replay()
    with native.AccessScope("launch", x.device) as scope:
        scope.write(x)
    observation.end()
    x.sin()
    ops = ["aten::exp", "aten::cumsum", "aten::neg", "launch"]
    assert [it for it in seen if it[1] in [*ops, "aten::sin"]] == [
        event for op in ops for event in [("start", op, 0), ("end", op, 1)]
    ]
