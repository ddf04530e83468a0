"""--shapes-only, as far as it is Python's affair. csrc/sim/shapes leaves the work out."""

from typing import Any

import torch

from _devcheck.findings.record import Finding
from _devcheck.support.names import short_name

from .. import native
from ..errors import reporter
from ..patching import wrap
from . import safetensors_files, saving, weights

NOTICE = (
    "--shapes-only computed nothing for large tensors, so values and data-dependent shapes were "
    "not checked"
)
_READS = {
    "_local_scalar_dense": "the program read a value that was never computed",
    "equal": "the program compared values that were never computed",
    "copy_": "the program copied values that were never computed to the host",
}


def _collect_reads() -> None:
    active = reporter.current()
    for site, op, count in native.take_read_counts():
        name = short_name(op)
        message = _READS.get(
            name, f"the result of {name} depends on values that were never computed"
        )
        location = active.explainer.place(site)
        active.ledger.add(
            Finding.of("made-up-value", message, op=f"aten::{name}", count=count, location=location)
        )


def install() -> None:
    active = reporter.current()
    active.ledger.notify(NOTICE)
    active.collectors.append(_collect_reads)
    weights.install()
    saving.install()
    safetensors_files.install()

    @wrap(torch.distributed.distributed_c10d, "_tensor_to_object")
    def to_object(original: Any, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if native.is_made_up(tensor):
            raise active.not_simulated("sending so large an object under --shapes-only")
        return original(tensor, *args, **kwargs)
