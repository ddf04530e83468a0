"""Everything that would generate GPU code: torch.compile, Triton and TorchScript's fuser."""

import torch

from ..errors.replacements import unavailable
from ..patching import Patch
from . import dynamo, flex, triton


def install() -> None:
    torch._C._jit_override_can_fuse_on_gpu(False)
    Patch("torch.cuda", "refusing NVRTC's kernels").replace(
        _compile_kernel=unavailable("a kernel compiled with NVRTC")
    )
    triton.install()
    dynamo.install()
    Patch("torch._higher_order_ops.flex_attention", "the memory of flex attention").edit(
        flex.install
    )
