"""The kernel behind DeepSpeed's FusedAdam. DeepSpeed itself takes too long to import."""

import pytest
import torch

pytestmark = pytest.mark.simulated


def step(lists, count, decouples=1, corrects_bias=1):
    from _devcheck.simulator.libraries.deepspeed import _multi_tensor_adam

    options = 0.1, 0.9, 0.999, 1e-8, count, decouples, corrects_bias, 0.2
    _multi_tensor_adam(2048, None, [[each] for each in lists], *options)


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.AdamW])
def test_it_is_adam(kind):
    theirs = torch.randn(3, 4, device="cuda", requires_grad=True)
    ours = [theirs.detach().clone(), torch.zeros_like(theirs), torch.zeros_like(theirs)]
    optimizer = kind([theirs], lr=0.1, weight_decay=0.2)
    for count in (1, 2, 3):
        theirs.grad = torch.randn_like(theirs)
        step([theirs.grad, *ours], count, kind is torch.optim.AdamW)
        optimizer.step()
    torch.testing.assert_close(ours[0], theirs)


def test_without_bias_correction():
    grad, param, mean, square = (torch.full((1,), it, device="cuda") for it in (1.0, 0.0, 0.0, 0.0))
    step([grad, param, mean, square], 1, corrects_bias=0)
    assert param.item() == pytest.approx(-0.1 * 0.1 / 0.001**0.5, rel=1e-4)


def test_parameters_on_the_cpu_are_refused(finding_of):
    finding = finding_of(RuntimeError, step, [torch.ones(2)] * 4, 1, match="to be on cuda")
    assert finding.kind == "device-mismatch"
