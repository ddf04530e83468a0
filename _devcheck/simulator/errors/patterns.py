"""The device errors that PyTorch raises itself, outside any kernel."""

import dataclasses
from collections.abc import Callable

import torch


@dataclasses.dataclass(frozen=True)
class Pattern:
    """A PyTorch message, and how to find the tensor that it is about.

    The text's group `on` is the culprit's device and `to` the right one. Without a `suspect`,
    the culprit is chosen from tensors on several devices.
    """

    text: str
    kind: str = "device-mismatch"
    suspect: Callable[[torch.Tensor], bool] | None = None
    variable: str = ""  # what PyTorch's code calls it
    hint: str | None = None
    wanted: str = "cpu"  # where a suspect belongs
    needs_culprit: bool = False  # whether the message alone may be about something else
    message: str = ""  # in place of the line that matched
    # The roles of the places that the text's groups `file1` and `line1`, `file2`... name.
    roles: tuple[str, ...] = ()


def _is_moved_copy(tensor: torch.Tensor) -> bool:
    return tensor.grad_fn is not None and tensor.grad_fn.name().startswith("ToCopy")


def _on_gpu(tensor: torch.Tensor) -> bool:
    return tensor.is_cuda


# Each of those messages has one of these, so that most exceptions need no closer look.
WORDS = ("evice", "cuda", "CUDA", "cpu", "CPU", "Tensor", "autocast")
NCCL_NEEDS_CUDA = (
    'an NCCL group takes CUDA tensors only; move this one, or use "cpu:gloo,cuda:nccl"'
)

PATTERNS = [
    Pattern(
        r"can't convert (?P<on>cuda:\d+) device type tensor to numpy",
        suspect=_on_gpu,
        hint="NumPy reads host memory only; use .cpu() first, or .item() for a single number",
    ),
    Pattern(
        r"'lengths' argument should be a 1D CPU int64 tensor, but got \d+D cuda",
        suspect=_on_gpu,
        variable="lengths",
    ),
    Pattern(
        r"tensor_indices_or_sections to be on cpu|batch_sizes should always be on CPU",
        suspect=_on_gpu,
    ),
    Pattern(
        r"RNG state must be a torch.ByteTensor",
        suspect=_on_gpu,
        variable="new_state",
        needs_culprit=True,
    ),
    Pattern(
        r"module must have its parameters and buffers on device (?P<to>\S+) "
        r".* on device: (?P<on>\S+)",
        suspect=lambda tensor: True,
        variable="t",
        hint="DataParallel needs the module on device_ids[0]; move it, or reorder device_ids",
    ),
    Pattern(
        r"No backend type associated with device type (?P<on>cpu)",
        suspect=lambda tensor: True,
        wanted="cuda",
        hint=NCCL_NEEDS_CUDA,
    ),
    Pattern(
        r"can't optimize a non-leaf Tensor",
        "moved-leaf",
        _is_moved_copy,
        "param",
        ".to() made a copy that is not a leaf; create it with both device= and requires_grad=True",
        needs_culprit=True,
    ),
    Pattern(
        r"attempting to assign a gradient (with device type|located on device)",
        hint="a gradient must be on its tensor's device; assign grad.to(tensor.device)",
    ),
    Pattern(
        r"legacy constructor expects device type",
        hint="torch.FloatTensor and its like fix the device; use torch.tensor(..., device=...)",
    ),
    Pattern(
        r"deserialize object on CUDA device|invalid device ordinal|Invalid device id",
        "invalid-device",
        hint="choose an index below torch.cuda.device_count(), or simulate more with --devices",
    ),
    Pattern(
        r"Cannot re-initialize CUDA in forked subprocess|CUDA error: initialization error",
        "cuda-after-fork",
        hint="keep the workers on the CPU, or start them with the 'spawn' method",
    ),
    Pattern(
        r"BCELoss are unsafe to autocast",
        "unsupported-call",
        hint="use binary_cross_entropy_with_logits, or compute the loss outside autocast",
        message="CUDA's autocast refuses binary_cross_entropy",
    ),
    Pattern(
        r"Attempting CUDA graph capture of step\(\) for an instance of \w+",
        "capture-error",
        hint="build the optimizer with capturable=True, and give it the learning rate as a CUDA "
        "tensor if that changes",
        message="the step of an optimizer that is not capturable is being captured",
    ),
    Pattern(
        r"During CUDA graph capture, autograd (node|tried)",
        "capture-error",
        hint="warm up on a side stream, and drop the earlier passes' results before the capture",
    ),
    Pattern(
        r"No module named 'flash_attn'|FlashAttention2 has been toggled on.* installed",
        "not-simulated",
        hint="flash-attn needs a GPU; pass --stand-in flash-attn (with pytest, "
        '--devcheck-stand-in), or set stand-in = ["flash-attn"] in [tool.devcheck]',
        message="flash-attn without --stand-in flash-attn is not simulated",
    ),
    Pattern(
        r"No module named 'flash_attn\.|cannot import name .* from 'flash_attn.*/stand_ins/",
        "not-simulated",
        hint="the stand-in has only flash-attn's common functions; check this path on a GPU",
    ),
    Pattern(
        r"accessing tensor output of CUDAGraphs that has been overwritten by a subsequent run\. "
        r'Stack trace: (File "(?P<file1>.*)", line (?P<line1>\d+)|unknown)\. '
        r'The subsequent run: (File "(?P<file2>.*)", line (?P<line2>\d+))?',
        "overwritten-output",
        hint="clone the output outside the compiled function, before the next call",
        roles=("returned by this call", "overwritten by this call"),
    ),
    Pattern(
        r": expected `.*` on (?:cpu|cuda)\S*, the device of `.*`, but it is on (?:cpu|cuda)"
        r"|attribute 'device' do not match.*cuda"
        r"|^Expected all tensors to be on the same device.*cuda"
    ),
    Pattern(
        r": expected `.*` on (?P<to>cpu|cuda[:0-9]*),.* but it is on (?P<on>cpu|cuda:\d+)",
        suspect=lambda tensor: True,
    ),
    Pattern(
        r"(?i)same device|different devices?\b|Expected tensor.* to have (cpu|cuda) DeviceType",
        needs_culprit=True,
    ),
]
