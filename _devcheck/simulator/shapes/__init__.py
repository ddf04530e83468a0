"""--shapes-only, as far as it is Python's affair. csrc/sim/shapes leaves the work out."""

from typing import Any

import torch

from .. import native
from ..errors import reporter
from ..patching import Patch
from . import safetensors_files, saving, steering, weights

NOTICE = (
    "--shapes-only computed nothing for large tensors, so values and data-dependent shapes were "
    "not checked"
)


def install() -> None:
    active = reporter.current()
    active.ledger.notify(NOTICE)
    steering.install()
    weights.install()
    saving.install()
    safetensors_files.install()

    @Patch("torch.distributed.distributed_c10d:_tensor_to_object", "refusing a made-up object").wrap
    def to_object(original: Any, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if native.is_made_up(tensor):
            raise active.not_simulated("sending so large an object under --shapes-only")
        return original(tensor, *args, **kwargs)
