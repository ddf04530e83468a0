"""The guards under torch.fx.symbolic_trace and torch.jit.script."""

import io
import math
import pickle
import typing

import pytest
import torch
import versions
from torch.fx.experimental.proxy_tensor import make_fx

import torch_devcheck as dc

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")
needs_script = pytest.mark.skipif(
    not versions.HAS_JIT_TRACE, reason="this torch has no TorchScript"
)


def traced(model):
    graph = torch.fx.symbolic_trace(model)
    graph.graph.eliminate_dead_code()
    graph.recompile()
    return graph


def scripted(model):
    saved = io.BytesIO()
    torch.jit.save(torch.jit.script(model), saved)
    return torch.jit.load(io.BytesIO(saved.getvalue()))


TRACINGS = [
    pytest.param(traced, id="fx"),
    pytest.param(lambda model: pickle.loads(pickle.dumps(traced(model))), id="pickled fx"),
]
CONVERSIONS = [
    *TRACINGS,
    pytest.param(scripted, id="script", marks=needs_script),
    pytest.param(lambda model: scripted(traced(model)), id="scripted fx", marks=needs_script),
]


class Pair(typing.NamedTuple):
    first: torch.Tensor
    second: torch.Tensor


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.home = dc.Device("cpu")

    def forward(self, x, a, b, c, d, extras: dict[str, torch.Tensor]):
        dc.expect_device(a, self.home, "a")
        dc.expect_same_device([x, b])
        dc.check_out(c, x, 2.0)
        dc.expect_device(extras, x.device, "extras")
        dc.ceil(x, out=d)
        y = dc.cos(x)
        dc.sin_(y)
        y = y + dc.compare(x, y, 0.0, 0.0).mismatches
        return y, dc.shape_as_tensor(x), dc.is_type(x, "cpu", torch.float32), dc.is_type(extras, a)


def inputs(**changes):
    tensors = {name: torch.full((3,), 0.5) for name in "xabcd"}
    return {**tensors, "extras": {"k": torch.ones(1)}, **changes}


@pytest.mark.parametrize("convert", CONVERSIONS)
def test_results_are_kept_and_every_guard_runs(convert, other_device):
    model, given, wrong = convert(Model()), inputs(), torch.ones(3, device=other_device)
    for _ in range(3):  # TorchScript optimises a graph after its first runs
        torch.testing.assert_close(model(**given), Model()(**inputs()))
    assert given["d"].tolist() == [1, 1, 1]
    assert model(**inputs(x=torch.ones(3).double(), d=torch.ones(3).double()))[2] is False
    for changes in [*({name: wrong} for name in "abcd"), {"extras": {"k": wrong}}]:
        with pytest.raises(RuntimeError) as eager:
            Model()(**inputs(**changes))
        with pytest.raises(RuntimeError) as converted:
            model(**inputs(**changes))
        assert str(eager.value) in str(converted.value)


class Stateful(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
        self.register_buffer("mask", torch.ones(1))
        self.options = {"depth": 2, 3: None}

    def forward(self, x):
        dc.expect_device(self.mask, "meta", "mask")
        dc.expect_device(self, x, "model")
        dc.expect_same_device(Pair(x, self.mask))
        return x + 1


@pytest.mark.parametrize("convert", CONVERSIONS)
def test_a_models_own_tensors_are_checked_where_they_are_when_it_runs(convert):
    model, x = convert(Stateful()), torch.ones(1, device="meta")
    with pytest.raises(RuntimeError, match="expected `mask` on meta"):
        model(x)
    model.mask = model.mask.to("meta")
    with pytest.raises(RuntimeError, match=r"expected `model.*layer\.weight.*` on meta"):
        model(x)
    for name in ("weight", "bias"):
        setattr(model.layer, name, torch.nn.Parameter(getattr(model.layer, name).to("meta")))
    assert model(x).is_meta


@dc.checked_outputs(host="count")
class Checked(torch.nn.Module):
    def forward(self, x, y):
        return {"data": x * math.sqrt(x.size(0)), "count": torch.relu(y)}


@pytest.mark.parametrize("convert", TRACINGS)
def test_checked_outputs_is_traced(convert):
    model, here, there = convert(Checked()), torch.ones(4), torch.ones(4, device="meta")
    assert model(here, here)["data"].tolist() == [2] * 4 and model(there, here)["data"].is_meta
    with pytest.raises(RuntimeError, match=r"Checked.forward: expected `result\['count'\]` on cpu"):
        model(there, there)
    with pytest.raises(RuntimeError, match=r"`result\['data'\]` on meta, the device of `y`"):
        model(here, there)


@needs_script
def test_checked_outputs_does_not_keep_code_from_being_scripted():
    x = torch.ones(4)
    assert scripted(Checked())(x, x)["data"].tolist() == [2] * 4
    with pytest.warns(UserWarning, match="a traced graph: TorchScript leaves out checked_outputs"):
        assert scripted(traced(Checked()))(x, x)["data"].tolist() == [2] * 4

    @dc.checked_outputs
    def double(x):
        return torch.mul(x, 2)

    with pytest.warns(UserWarning, match="double: TorchScript leaves out checked_outputs"):
        assert torch.jit.script(double)(x).tolist() == [2] * 4


def test_make_fx_still_records_the_ops():
    def guarded(x, y):
        dc.expect_device({"x": x}, "cpu")
        dc.expect_same_device({"x": x, "y": y})

    graph = make_fx(guarded)(torch.ones(1), torch.ones(1)).graph
    calls = [str(node.target) for node in graph.nodes if node.op == "call_function"]
    assert calls == ["devcheck.expect_device.default", "devcheck.expect_same_device.default"]
