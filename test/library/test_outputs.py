import collections
import dataclasses

import pytest
import torch

from torch_devcheck import check_out, checked_outputs

Packed = collections.namedtuple("Packed", "data lengths")


@dataclasses.dataclass
class Box:
    content: object


def test_check_out(other_device):
    here, there, scalar = torch.ones(2), torch.ones(2, device=other_device), torch.ones(())
    check_out(None, here)
    check_out((there, there), there, scalar, 2.0)
    with pytest.raises(RuntimeError, match=rf"`out\[1\]` on {other_device}, .* it is on cpu"):
        check_out((there, here), there)
    with pytest.raises(RuntimeError, match=r"the device of `inputs\[1\]\[0\]`"):
        check_out(there, there, [here])
    with pytest.raises(RuntimeError, match="expected `out` on cpu"):
        check_out(there, scalar)


def test_out_is_checked_before_the_call(other_device):
    calls = []

    @checked_outputs
    def double(x, out=None):
        calls.append(x)
        return torch.mul(x, 2, out=out)

    x = torch.ones(2, device=other_device)
    for call in (lambda: double(x, out=torch.ones(2)), lambda: double(x, torch.ones(2))):
        with pytest.raises(
            RuntimeError, match=f"double: expected `out` on {other_device}, the dev"
        ):
            call()
    assert calls == []
    assert double(x, out=x) is x and double.__name__ == "double"


def test_nested_results_are_named(other_device):
    @checked_outputs
    def forward(x):
        result = {"boxes": [x, Box(Packed(x, torch.ones(1)))]}
        result["itself"] = result
        return result

    forward(torch.ones(1))
    with pytest.raises(RuntimeError, match=r"`result\['boxes'\]\[1\]\.content\.lengths` on"):
        forward(torch.ones(1, device=other_device))


@pytest.mark.parametrize("host", [1, -1, "lengths", ["lengths"], [("lengths", 0)]])
def test_host_outputs_must_be_on_the_cpu(host, other_device):
    @checked_outputs(host=host)
    def pack(x, lengths):
        return Packed(x, [lengths])

    x = torch.ones(1, device=other_device)
    pack(x, torch.ones(1))
    with pytest.raises(RuntimeError, match="on cpu, as it is declared host-side"):
        pack(x, x)


def test_functions_without_tensor_inputs(other_device):
    forgetful = checked_outputs(lambda size, device=None: torch.ones(size, device="cpu"))
    forgetful(2)
    with pytest.raises(RuntimeError, match="the `device` argument"):
        forgetful(2, other_device)
    with other_device, pytest.raises(RuntimeError, match="the default device"):
        forgetful(2)
    assert checked_outputs(forgetful.__wrapped__, host=True)(2, other_device).is_cpu


def test_it_compiles(device, fresh_compiler):
    @checked_outputs(host=1)
    def forward(x):
        return x + 1, torch.zeros(1)

    compiled = torch.compile(forward, fullgraph=True, backend="eager")
    assert compiled(torch.ones(1, device=device))[0].item() == 2
