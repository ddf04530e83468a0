import ctypes

import pytest
import torch
from support import DEVCHECK, assert_expected_inline, run

import torch_devcheck as dc
from torch_devcheck._audit import plan

ops = torch.ops.devcheck
PAIR = (torch.ones(3), torch.ones(3))
pytestmark = pytest.mark.skipif(plan.has_real_gpu(), reason="these verdicts are the simulator's")


def verdicts(result):
    return {(case.argument, case.device): case.verdict for case in result.cases}


def test_the_original_bug_is_reported_and_its_twin_passes(extension):
    result = dc.audit(torch.ops.sample.unchecked, PAIR)
    assert not result.ok
    assert_expected_inline(
        str(result),
        """\
sample.unchecked.default on simulated CUDA: not ok
   argument  on      verdict   reason
!  (all)     cuda:1  crashed   host code touched the memory of a tensor on cuda:1
   (all)     cpu     accepted
!  x         cuda:0  crashed   host code touched the memory of a tensor on cuda:0
!  out       cuda:0  crashed   host code touched the memory of a tensor on cuda:0
hint: check each tensor's device first, with an assert, TORCH_CHECK or <devcheck/checks.h>""",
    )
    twin = dc.audit(torch.ops.sample.checked, PAIR)
    assert twin.ok and verdicts(twin)["out", "cuda:0"] == "rejected"
    assert not dc.is_simulating()


def test_a_launch_error_is_no_rejection(extension):
    result = dc.audit(torch.ops.sample.both, PAIR)
    assert [key for key, verdict in verdicts(result).items() if verdict != "not-checked"] == [
        ("x", "cpu")
    ]
    assert verdicts(result)["x", "cpu"] == "rejected" and not result


def test_an_unfamiliar_launch_error_does_not_make_an_op_cpu_only():
    def launch(x, y):
        if x.is_cuda:
            raise RuntimeError("set_device failed at /src/cpu/guard.h")

    result = dc.audit(launch, PAIR)
    assert verdicts(result)["(all)", "cuda:1"] == "not-checked" and not result.ok


def test_our_own_ops_pass():
    x = torch.ones(3)
    assert dc.audit(ops.ceil, (x,), {"out": x}).ok
    assert dc.audit(ops.sin_, (x,)).ok
    assert dc.audit(ops.shape_as_tensor, (x,), host_outputs=True).ok
    assert dc.audit(ops.expect_device, (x, torch.device("cuda"))).ok
    guard = dc.audit(ops.expect_same_device, ([x, x],))
    assert guard.ok and ("tensors[1]", "cuda:0") in verdicts(guard)
    compare = dc.audit(ops.compare, (x, x, 0.0, 0.0))
    assert all(case.passed for case in compare.cases if case.argument != "(all)")


def test_a_refusal_by_the_simulator_is_no_rejection():
    result = dc.audit(lambda a, b: a + b, PAIR)
    assert set(verdicts(result).values()) == {"accepted", "not-checked"} and not result.ok
    assert set(verdicts(dc.audit(torch.ops.aten.mm.default, PAIR)).values()) == {"not-checked"}


def test_outputs_fakes_and_host_side_declarations():
    @torch.library.custom_op("audited::pad", mutates_args=())
    def pad(x: torch.Tensor, lengths: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return torch.zeros(3, device="cuda"), lengths.clone()

    pad.register_fake(lambda x, lengths: (torch.empty_like(x), torch.empty_like(lengths)))
    assert verdicts(dc.audit(pad, PAIR, host_args=["lengths"], host_outputs=1)) == {
        ("(all)", "cuda:1"): "wrong-output-device",
        ("(fake)", "cuda:1"): "accepted",
    }
    found = verdicts(dc.audit(pad, PAIR, host_args=[1]))
    assert found["(fake)", "cuda:1"] == "wrong-output-device"
    assert verdicts(dc.audit(pad, PAIR))["lengths", "cpu"] == "accepted"


def test_any_crash_is_a_result():
    (case,) = dc.audit(lambda x: ctypes.string_at(8), PAIR[:1]).cases
    assert (case.verdict, case.reason) == ("crashed", "killed by SIGSEGV")


def test_a_plain_assert_is_a_check():
    def add(x, y):
        assert x.get_device() == y.get_device()
        return x + y

    result = dc.audit(add, PAIR)
    assert result.ok and result.cases[1].reason == "assert x.get_device() == y.get_device()"


def test_the_backward_pass_runs_if_a_sample_requires_grad():
    class Halve(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x / 2)
        backward = staticmethod(lambda ctx, grad: torch.full(grad.shape, 0.5))

    assert dc.audit(Halve.apply, (torch.ones(3),)).ok
    result = dc.audit(Halve.apply, (torch.ones(3, requires_grad=True),))
    assert verdicts(result)["(backward)", "cuda:1"] == "wrong-output-device" and "hint: " in str(
        result
    )
    assert dc.audit(lambda x: x / 2, (torch.ones(3, requires_grad=True),)).ok


@pytest.mark.simulated
def test_from_a_process_that_already_uses_cuda():
    result = dc.audit(ops.shape_as_tensor, (torch.ones(2, device="cuda"),), host_outputs=True)
    assert result.ok, result


def test_bad_samples():
    with pytest.raises(ValueError, match="no tensor argument"):
        dc.audit(torch.ones, (3,))
    with pytest.raises(ValueError, match=r"the arguments are \['x'\]"):
        dc.audit(ops.sin, PAIR[:1], host_args=["y"])
    with pytest.raises(TypeError, match="a tuple"):
        dc.audit(ops.sin, PAIR[0])


def test_the_command(tmp_path):
    (tmp_path / "samples.py").write_text(
        "import torch\n"
        "def all():\n"
        "    x = torch.ones(2, device='cuda')\n"
        "    yield torch.ops.devcheck.exp.out, (x,), {'out': x}\n"
        "    yield {'op': torch.Tensor.cpu, 'args': (x,)}\n"
    )
    done = run(DEVCHECK, "audit", "samples:all", cwd=tmp_path)
    assert done.returncode == 1 and done.stdout.endswith("1 of 2 samples ok\n"), done.stderr
    done = run(DEVCHECK, "audit", "samples:absent", cwd=tmp_path)
    assert done.returncode == 2 and "cannot load samples:absent" in done.stderr
