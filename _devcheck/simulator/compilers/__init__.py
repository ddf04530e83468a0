"""Everything that would generate GPU code: torch.compile, Triton and TorchScript's fuser."""

import torch

from _devcheck.support.import_hook import when_imported

from ..errors.replacements import unavailable
from ..patching import assign
from . import dynamo, flex, triton


def install() -> None:
    torch._C._jit_override_can_fuse_on_gpu(False)
    assign(torch.cuda, _compile_kernel=unavailable("a kernel compiled with NVRTC"))
    triton.install()
    dynamo.install()
    when_imported("torch._higher_order_ops.flex_attention", flex.install)
