"""What the simulator does with ops that are registered after it has started."""

import concurrent.futures
import importlib.util

import pytest
import torch
from support import BANNER, assert_expected_inline, run_source, succeeded, without_usage

from torch_devcheck import NotSimulatedError

CALL = """
    import torch
    torch.ops.load_library("{}")
    x = torch.ones(3, device="{}")
    out = torch.empty(3, device="cuda")
    torch.ops.sample.{}(x, out)
    print(out.tolist())
"""


@pytest.mark.simulated
def test_native_kernels(extension):
    x, out = torch.ones(3, device="cuda:1"), torch.empty(3, device="cuda:1")
    torch.ops.sample.both(x, out)
    assert out.tolist() == [2, 2, 2]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: [torch.ops.sample.both(x, out) for _ in range(5000)], range(4)))
    with pytest.raises(NotSimulatedError, match="sample::cuda_only"):
        torch.ops.sample.cuda_only(x, out)


@pytest.mark.simulated
def test_python_kernels_get_the_cuda_tensors():
    @torch.library.custom_op("late::where_am_i", mutates_args=(), device_types="cpu")
    def where_am_i(x: torch.Tensor) -> torch.Tensor:
        return x.new_tensor(x.get_device())

    x = torch.ones(1, device="cuda:1")
    with pytest.raises(NotImplementedError, match="Could not run 'late::where_am_i'"):
        where_am_i(x)
    where_am_i.register_kernel("cuda")(lambda x: x.new_tensor(x.get_device()))
    assert (where_am_i(x).item(), where_am_i(x.cpu()).item()) == (1, -1)


@pytest.mark.simulated
@pytest.mark.skipif(not importlib.util.find_spec("torchvision"), reason="needs torchvision")
def test_torchvision():
    from torchvision.ops import nms, roi_align

    def detect(device):
        boxes = torch.tensor([[0, 0, 4, 4], [0, 0, 4, 3.9], [5, 5, 7, 7]], device=device)
        image = torch.arange(64.0, device=device).view(1, 1, 8, 8).requires_grad_()
        kept = nms(boxes, boxes.sum(1), 0.5)
        roi_align(image, [boxes[kept]], 2).sum().backward()
        assert kept.device == image.grad.device == boxes.device
        return kept.tolist(), image.grad.tolist()

    assert detect("cuda:1") == detect("cpu")


def test_a_missing_cuda_kernel_raises_where_the_build_can_tell(extension, tmp_path):
    done = run_source(tmp_path, CALL.format(extension, "cuda", "cpu_only"))
    if torch.version.cuda:
        assert "NotImplementedError: Could not run 'sample::cpu_only'" in done.stderr
    else:
        assert succeeded(done) == "[2.0, 2.0, 2.0]\n"
        assert [(f["kind"], f["severity"]) for f in done.findings] == [("unverified", "note")]


def test_unverified_and_its_silent_twin(extension, tmp_path):
    source = CALL.format(extension, "cuda", "both").replace('empty(3, device="cuda")', "empty(3)")
    done = run_source(tmp_path, source)
    assert_expected_inline(
        without_usage(done.stderr),
        """\
devcheck: CUDA is simulated on 2 devices

note[unverified] program.py:5: sample::both ran on its CPU kernel; its arguments are on several devices, which only its CUDA kernel could judge
    torch.ops.sample.both(x, out)

devcheck: 1 note
""",
    )
    twin = run_source(tmp_path, CALL.format(extension, "cuda", "both"))
    assert without_usage(twin.stderr) == BANNER + "devcheck: no findings\n"


@pytest.mark.skipif(not torch.version.cuda, reason="needs a CUDA wheel")
def test_what_the_cuda_kernels_host_code_refuses_is_a_finding(extension, tmp_path):
    done = run_source(tmp_path, CALL.format(extension, "cpu", "both"))
    assert [each["kind"] for each in done.findings] == ["device-mismatch"]
    assert "RuntimeError: x must be a CUDA tensor" in done.stderr


def test_the_original_bug_is_a_host_access(extension, tmp_path):
    done = run_source(tmp_path, CALL.format(extension, "cpu", "unchecked"))
    (finding,) = done.findings
    assert (done.returncode, finding["kind"], finding["location"]["line"]) == (1, "host-access", 5)
    assert finding["culprit"]["born"] == {"file": "program.py", "line": 4}
    twin = run_source(tmp_path, CALL.format(extension, "cpu", "checked"))
    assert [each["kind"] for each in twin.findings] == ["device-mismatch"]
