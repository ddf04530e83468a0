"""The ops under torch.compile, torch.export and tracing."""

import io

import pytest
import torch
import versions
from torch.profiler import profile

import torch_devcheck as dc

pytestmark = pytest.mark.usefixtures("fresh_compiler")


class Model(torch.nn.Module):
    def __init__(self, device):
        super().__init__()
        self.device = device

    def forward(self, x, y):
        dc.expect_device(x, self.device, "x")
        dc.expect_same_device([x, y])
        hidden = dc.sin_(dc.cos(x)) * (2 if dc.is_type(x, self.device, torch.float32) else 3)
        rounded = dc.ceil(y, out=torch.empty_like(y))
        return hidden + rounded, dc.shape_as_tensor(x), dc.compare(x, y, 0.0, 0.5).mismatches


def inputs(device, rows=4):
    x = torch.linspace(-1, 1, rows * 3, device=device).view(rows, 3)
    return x, x * x


def reference(x, y):
    return x.cos().sin() * 2 + y.ceil(), torch.tensor(x.shape), ((x - y).abs() > 0.5).sum()


def export(device, strict):
    rows = {0: torch.export.Dim("rows")}
    return torch.export.export(
        Model(device), inputs(device), dynamic_shapes=(rows, rows), strict=strict
    )


def devcheck_ops(program):
    return {str(node.target) for node in program.graph.nodes if "devcheck" in str(node.target)}


def test_compile_is_dynamic_differentiable_and_keeps_the_guards(device):
    compiled = torch.compile(Model(device), fullgraph=True, dynamic=True)
    for rows, stance in [(4, "default"), (7, "fail_on_recompile")]:
        x, y = inputs(device, rows)
        x = x.clone().requires_grad_()
        with torch.compiler.set_stance(stance):
            actual, expected = compiled(x, y), reference(x, y)
        torch.testing.assert_close(actual, expected)
        torch.testing.assert_close(
            *(torch.autograd.grad(r[0].sum(), x) for r in (actual, expected))
        )
    with profile(activities=[torch.profiler.ProfilerActivity.CPU]) as recorded:
        compiled(x, y)
    ran = {event.name for event in recorded.events()}
    assert {"devcheck::expect_device", "devcheck::expect_same_device"} <= ran


def test_compile_reports_the_misplaced_tensor():
    compiled = torch.compile(Model("cpu"), fullgraph=True, backend="aot_eager")
    with pytest.raises(RuntimeError, match=r"expected `tensors\[1\]` on cpu"):
        compiled(torch.ones(2), torch.ones(2, device="meta"))


def test_compiled_mutation_reaches_the_caller(device):
    def mutate(x, out):
        dc.floor(dc.sqrt_(x), out=out)

    x, out = torch.tensor([6.25], device=device), torch.zeros(1, device=device)
    torch.compile(mutate, fullgraph=True, backend="aot_eager")(x, out)
    assert (x.item(), out.item()) == (2.5, 2)
    torch.func.functionalize(mutate)(x, out)
    assert out.item() == 1


@pytest.mark.parametrize("strict", [False, True])
def test_export_stays_dynamic_and_guarded(device, strict):
    saved = io.BytesIO()
    torch.export.save(export(device, strict), saved)
    saved.seek(0)
    program = torch.export.load(saved)
    x, y = inputs(device, rows=9)
    for module in (program.module(), program.run_decompositions().module()):
        torch.testing.assert_close(module(x, y), reference(x, y))
        with pytest.raises(RuntimeError, match="devcheck::expect_device"):
            module(x.to("meta"), y.to("meta"))
        with pytest.raises(RuntimeError, match="devcheck::expect_same_device"):
            module(x, y.to("meta"))


def test_an_exported_out_is_still_checked():
    class Ceil(torch.nn.Module):
        def forward(self, x, out):
            return dc.ceil(x, out=out) + 1

    program = torch.export.export(Ceil(), (torch.ones(2), torch.ones(2))).run_decompositions()
    with pytest.raises(RuntimeError, match=r"devcheck::ceil\.out"):
        program.module()(torch.ones(2), torch.ones(2, device="meta"))


@pytest.mark.parametrize("strict", [False, True])
def test_decompositions_remove_every_op(device, strict):
    program = export(device, strict)
    assert len(devcheck_ops(program)) == 7
    lowered = program.run_decompositions(dc.decompositions())
    assert devcheck_ops(lowered) == set() and "devcheck" not in lowered.graph_module.code
    x, y = inputs(device, rows=9)
    torch.testing.assert_close(lowered.module()(x, y), reference(x, y))


@pytest.mark.skipif(not versions.HAS_JIT_TRACE, reason="this torch has no torch.jit.trace")
def test_tracing_stays_dynamic_and_guarded(device):
    traced = torch.jit.trace(Model(device), inputs(device))
    x, y = inputs(device, rows=9)
    torch.testing.assert_close(traced(x, y), reference(x, y))
    with pytest.raises(RuntimeError, match="devcheck::expect_same_device"):
        traced(x, y.to("meta"))


def test_inference_mode(device):
    with torch.inference_mode():
        torch.testing.assert_close(Model(device)(*inputs(device)), reference(*inputs(device)))
