"""Sizes and layouts that only CUDA's kernels refuse."""

import re

import pytest
import torch
import torch.nn.functional as F
from support import PROGRAMS, devcheck_run, succeeded
from torch import nn
from versions import FUSES_ADAGRAD


def ones(*sizes, **options):
    return torch.ones(sizes, device="cuda", **options)


def test_both_sides_of_each_boundary():
    output = succeeded(devcheck_run("--shapes-only", PROGRAMS / "size_limits.py"))
    agreed, judged = re.search(r"(\d+) of (\d+) boundaries agree", output).groups()
    assert int(agreed) == int(judged) > 60


@pytest.mark.simulated
def test_a_limit_holds_with_real_values_and_is_explained(finding_of):
    x = ones(65_536, 1, 3, 3)
    assert F.fractional_max_pool2d(x[1:], 2, 1).sum() == 65_535
    finding = finding_of(torch.AcceleratorError, lambda: F.fractional_max_pool2d(x, 2, 1))
    assert finding.kind == "unsupported-call"
    assert "65536 batch entries" in finding.message
    assert "at most 65535" in finding.hint
    assert "fractional_max_pool2d(x, 2, 1)" in finding.location.source
    assert F.fractional_max_pool2d(x.cpu(), 2, 1).sum() == 65_536


@pytest.mark.cuda
def test_what_goes_round_a_limited_kernel():
    many = ones(65_536, 1, 2, 8)
    assert F.scaled_dot_product_attention(many, many, many).allclose(many)
    deep = ones(2, *[1] * 28, 3)
    assert (deep + deep).mT.contiguous().sum() == 12
    assert deep.sort(1).values.equal(deep)
    wide = ones(1, 2, 2, 8000, requires_grad=True)
    F.adaptive_avg_pool2d(wide, 2).sum().backward()
    assert wide.grad.sum().item() == pytest.approx(8)


@pytest.mark.simulated
def test_compiled_code_has_only_the_limits_of_the_kernels_that_it_calls():
    def pool(x):
        return F.avg_pool3d(x, 1)

    tall = ones(1, 1, 1, 524_281, 1)
    with pytest.raises(torch.AcceleratorError):
        pool(tall)
    assert torch.compile(pool)(tall).equal(tall)
    attend = torch.compile(lambda x: torch.ops.aten._scaled_dot_product_flash_attention(x, x, x)[0])
    with pytest.raises(torch.AcceleratorError):
        attend(ones(65_536, 1, 2, 8).half())


@pytest.mark.cuda
def test_an_invalid_call_keeps_its_own_error():
    with pytest.raises(IndexError, match="Dimension out of range"):
        ones(*[1] * 26).sort(26)
    with pytest.raises(RuntimeError, match="must match the size"):
        ones(2, *[1] * 26) + ones(3, *[1] * 26)
    with pytest.raises(RuntimeError, match="output_size equals to 2"):
        torch.ops.aten._upsample_bilinear2d_aa(ones(1, 1, 4000, 4), [1], False)


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("Adam", {}, "exp_avgs, and exp_avg_sqs must have same dtype, device, and layout"),
        ("AdamW", {"amsgrad": True}, "and max_exp_avg_sqs must have same dtype"),
        ("SGD", {"momentum": 0.9}, "check_fast_path_restrictions.*momentum_buffer_list"),
        *[("Adagrad", {}, "and state_sums must have same dtype")] * FUSES_ADAGRAD,
    ],
)
@pytest.mark.parametrize("window", [1, 2])
def test_a_fused_optimizers_state_lies_like_its_parameter(name, options, words, window):
    layer = nn.Conv2d(2, 2, window, bias=False).cuda()
    layer.weight.grad = torch.ones_like(layer.weight)
    optimizer = getattr(torch.optim, name)(layer.parameters(), lr=0.1, fused=True, **options)
    optimizer.step()
    before = layer.to(memory_format=torch.channels_last).weight.clone()
    if window == 1:  # the strides then differ only where they mean nothing
        optimizer.step()
        assert (layer.weight < before).all()
    else:
        with pytest.raises(RuntimeError, match=words):
            optimizer.step()


@pytest.mark.cuda
def test_a_fused_optimizer_refuses_a_parameter_with_gaps():
    value = ones(4, 8)[:, ::2]
    value.grad = ones(4, 8)[:, ::2]
    with pytest.raises(RuntimeError, match=r"check_fast_path_restrictions\({params, grads}\)"):
        torch.optim.SGD([value], lr=0.1, fused=True).step()
