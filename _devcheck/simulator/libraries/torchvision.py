"""torchvision's JPEG ops, which would call nvJPEG. The CPU's codec gives the values."""

import functools
from typing import Any

import torch
from torch import Tensor

from _devcheck.blame.explainer import Operand
from _devcheck.support.simulation_state import state

from ..errors import misplacement, unsupported_calls
from ..patching import Patch

_UNCHANGED, _GRAY, _RGB = 0, 1, 3  # the modes that nvJPEG has


def _decode(images: list[Tensor], mode: int, device: torch.device) -> list[Tensor]:
    __tracebackhide__ = True
    if mode not in (_UNCHANGED, _GRAY, _RGB):
        words = "The provided mode is not supported for JPEG decoding on GPU"
        unsupported_calls.refuse("image::decode_jpegs_cuda", words, "use RGB, GRAY or UNCHANGED")
    decoded = [torch.ops.image.decode_jpeg(each.contiguous(), mode, False) for each in images]
    with state.unlisted_waits():
        return [each.contiguous().to(device) for each in decoded]


def _encode(images: list[Tensor], quality: int) -> list[Tensor]:
    __tracebackhide__ = True
    op, device = "image::encode_jpegs_cuda", images[0].device
    for image in images:
        if image.device != device:
            words = "All input tensors must be on the same CUDA device when encoding with nvjpeg"
            problem = f"the rest on {device}"
            misplacement.misplaced_operand(op, Operand("input", image), device, problem, words)
        if image.dim() == 3 and len(image) != 3:
            words = f"The number of channels should be 3, got: {len(image)}"
            unsupported_calls.refuse(op, words, "encode a grey image on the CPU")
    with state.unlisted_waits():
        return [torch.ops.image.encode_jpeg(each.cpu(), quality).to(device) for each in images]


@functools.cache  # which keeps the registrations alive
def _register(module: Any) -> torch.library.Library:
    library = torch.library.Library("image", "IMPL")
    # Their own kernels are catch-alls, which these precede.
    for name, key, kernel in [
        ("decode_jpegs_cuda", "CPU", _decode),
        ("encode_jpegs_cuda", "CUDA", _encode),
    ]:
        if hasattr(torch.ops.image, name):
            library.impl(name, kernel, key, allow_override=True)
    return library


def install() -> None:
    Patch("torchvision.io.image", "JPEG images on a GPU").edit(_register)
