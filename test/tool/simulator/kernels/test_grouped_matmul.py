"""torch._grouped_mm's rules, which depend on the GPU."""

import pytest
import torch
from support import run_source

from _devcheck.support import torch_releases

ON_HOPPER = """
import torch
def attempt(a, b, ends):
    offsets = ends if torch.is_tensor(ends) else torch.tensor(ends, dtype=torch.int32).cuda()
    try:
        torch._grouped_mm(a, b, offsets)
    except RuntimeError as error:
        return print(str(error).splitlines()[0])
    print("accepted")
x, stack = torch.ones(16, 16).bfloat16().cuda(), torch.ones(1024, 16, 16).bfloat16().cuda()
"""
UNALIGNED = "expected {} tensor dynamic dimension byte size to be non-negative multiple of 16"
VERDICTS = {
    "x, x.T, [3, 16]": UNALIGNED.format("input"),
    "x.T, stack[:2], [3, 16]": UNALIGNED.format("input"),
    "stack[:2], x.T, [3, 16]": UNALIGNED.format("output"),
    "x, stack[:2], [9, 7]": "expected gemm dimension to be greater or equal 0",
    "x, stack[:2], [8, 17]": "expected offset to be less than tensor size",
    "x, stack, [16] * 1024": "Can't process more than 1024 groups",
    "x, stack[1:], [16] * 1023": "accepted",
    "x, x.T, [8, 11]": "accepted",  # the last group is free
    "x.T, x, [3, 16]": "accepted",  # as in a mixture of experts' weight gradient
    "x, stack[:2], [3, 16]": "accepted",
    "x.float(), x.float().T, [3, 16]": "accepted",
    "x, x.T, (torch.rand(2, 2**20).cuda() > 0).sum(1).int()": "accepted",  # made up
}
CAPTURE = """
ends = torch.tensor([3, 16], dtype=torch.int32).cuda()
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    attempt(x, x.T, ends)
"""


def ones(*sizes):
    return torch.ones(sizes, dtype=torch.bfloat16, device="cuda")


def test_the_groups_that_an_h100_takes(tmp_path):
    source = ON_HOPPER + "\n".join(f"attempt({call})" for call in VERDICTS) + CAPTURE
    done = run_source(tmp_path, source, "--shapes-only", "--gpu", "H100")
    assert done.stdout.splitlines() == [*VERDICTS.values(), "accepted"], done.stderr
    asserts = [each for each in done.findings if each["kind"] == "device-assert"]
    assert sum(each["count"] for each in asserts) == 5
    assert "group 0 has a size of 3" in asserts[0]["message"]
    assert asserts[0]["culprit"]["born"]["line"] == 3


@pytest.mark.simulated
def test_an_a100_takes_any_groups_but_waits_for_them():
    a, ends = ones(16, 16), torch.tensor([3, 16], dtype=torch.int32, device="cuda")
    assert torch._grouped_mm(a, a.T, ends)[:, 0, 0].tolist() == [3, 13]
    torch.cuda.set_sync_debug_mode("error")
    try:
        with pytest.raises(RuntimeError, match="synchronizing"):
            torch._grouped_mm(a, a, ends)
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.cuda
def test_each_matrix_starts_at_a_multiple_of_16_bytes():
    flat, b = ones(1024), ones(2, 16, 16)
    assert torch._grouped_mm(flat[8:520].view(2, 16, 16), b).eq(16).all()
    with pytest.raises(RuntimeError, match="expected data_ptr to be aligned to 16 bytes"):
        torch._grouped_mm(flat[4:516].view(2, 16, 16), b)
    if torch_releases.aligns_grouped_batches():
        with pytest.raises(RuntimeError, match=r"per-batch pointers, got stride\(0\)=260"):
            torch._grouped_mm(flat.as_strided((2, 16, 16), (260, 16, 1)), b)
