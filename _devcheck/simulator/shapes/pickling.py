"""Made-up storages are pickled as their sizes, as when one rank sends another an object."""

from typing import Any

import torch

from _devcheck.support.simulation_state import is_simulating

from .. import native
from ..errors import reporter
from ..patching import wrap


def _rebuild(size: int, dtype: torch.dtype, device: torch.device) -> torch.TypedStorage:
    if not (is_simulating() and reporter.current().settings.shapes_only):
        raise RuntimeError("this tensor was pickled under --shapes-only, and holds no values")
    model = torch.empty(size // dtype.itemsize, dtype=dtype, device="meta")
    return native.make_up(model).to(device)._typed_storage()


def install() -> None:
    for kind in (torch.UntypedStorage, torch.TypedStorage):

        @wrap(kind, "__reduce__")
        def reduce(original: Any, storage: Any) -> Any:
            untyped = getattr(storage, "_untyped_storage", storage)
            if not native.is_made_up_storage(untyped):
                return original(storage)
            dtype = torch.uint8 if untyped is storage else storage.dtype
            return _rebuild, (untyped.nbytes(), dtype, untyped.device)
