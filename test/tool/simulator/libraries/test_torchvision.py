"""torchvision's CUDA ops, and the cuDNN ops that TorchScript inserts."""

import pytest
import torch
import torch.nn.functional as F

pytestmark = [pytest.mark.simulated, pytest.mark.filterwarnings("ignore")]


@pytest.fixture
def vision():
    return pytest.importorskip("torchvision")


def test_nms_takes_scores_of_another_dtype(vision):
    boxes = torch.tensor([[0.0, 0, 4, 4], [9, 9, 14, 14]], device="cuda")
    scores = torch.tensor([0.25, 0.5], device="cuda", dtype=torch.half)
    assert vision.ops.nms(boxes, scores, 0.5).tolist() == [1, 0]


def test_an_argument_on_the_cpu_is_refused(vision, finding_of):
    image, boxes = torch.rand(1, 2, 6, 6, device="cuda"), torch.tensor([[0.0, 0, 0, 4, 4]])
    offsets = torch.rand(1, 18, 4, 4, device="cuda")
    for call in [
        lambda: vision.ops.roi_align(image, boxes, 2),
        lambda: vision.ops.DeformConv2d(2, 2, 3)(image, offsets),
    ]:
        assert finding_of(RuntimeError, call).kind == "device-mismatch"


def test_a_dtype_that_the_cuda_kernel_lacks(vision, finding_of):
    if not torch.version._devcheck_true_cuda:
        pytest.skip("needs a CUDA wheel")
    image, boxes = (torch.ones(shape).cuda().bfloat16() for shape in [(2, 2, 6, 6), (1, 5)])
    finding = finding_of(RuntimeError, vision.ops.roi_pool, image, boxes, 2)
    assert finding.kind == "unsupported-dtype"


@pytest.mark.parametrize("name", ["roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool"])
def test_correct_calls_pass_on_any_gpu_and_stream(vision, survived, name):
    with torch.cuda.stream(torch.cuda.Stream(1)), torch.cuda.device(0):
        image = torch.rand(1, 4, 6, 6, device="cuda:1", requires_grad=True)
        boxes = torch.tensor([[0.0, 0, 0, 4, 4]], device="cuda:1")
        getattr(vision.ops, name)(image, boxes, 2).sum().backward()


def test_jpeg_there_and_back(vision):
    image = torch.full((3, 16, 16), 128, dtype=torch.uint8, device="cuda:1")
    data = vision.io.encode_jpeg(image)
    assert data.device == image.device
    assert torch.equal(vision.io.decode_jpeg([data.cpu()], device="cuda:1")[0], image)


def test_the_convolutions_that_optimize_for_inference_inserts():
    shapes = (1, 2, 5, 5), (3, 2, 3, 3), (1, 3, 3, 3), (3,)
    x, weight, z, bias = (torch.randn(shape, device="cuda") for shape in shapes)
    options, plain = ([1, 1], [0, 0], [1, 1], 1), F.conv2d(x, weight, bias)
    torch.testing.assert_close(
        torch.cudnn_convolution_relu(x, weight, bias, *options), plain.relu()
    )
    fused = torch.cudnn_convolution_add_relu(x, weight, z, 2, bias, *options)
    torch.testing.assert_close(fused, (plain + 2 * z).relu())
