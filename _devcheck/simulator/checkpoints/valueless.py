"""What torch.save writes into memory in place of made-up tensors: their sizes.

That is how ranks send each other objects, and how a tensor is pickled.
"""

import io
import os
import pickle
from collections.abc import Callable
from typing import Any

import torch

from .. import native
from ..errors import reporter

# A pickle that names a missing module, so that whatever else loads it says why it cannot.
START = b"cdevcheck --shapes-only saved no values here\nnothing\n"


def _header() -> bytes:
    """With the run's random name, since loading ours must not get round weights_only."""
    return START + os.fsencode(reporter.current().ledger.session.spool or "") + b"\n"


def is_storage(value: object) -> bool:
    return issubclass(type(value), torch.TypedStorage | torch.UntypedStorage)


def untyped(storage: Any) -> torch.UntypedStorage:
    return getattr(storage, "_untyped_storage", storage)


def write(value: Any, buffer: io.BytesIO, pickle_module: Any, save: Callable[..., None]) -> None:
    storages: dict[int, tuple[Any, int | None]] = {}

    class Pickler(pickle_module.Pickler):
        def persistent_id(self, member: Any) -> int | None:
            if issubclass(type(member), torch.Tensor):
                native.is_made_up(member)  # which settles it for one that no op has met
            if not is_storage(member):
                return None
            raw, size = untyped(member), None
            if native.is_made_up_storage(raw):
                dtype = getattr(member, "dtype", torch.uint8)
                member = torch.empty(0, dtype=dtype, device=raw.device)._typed_storage()
                size = raw.nbytes() // dtype.itemsize
            storages.setdefault(raw._cdata, (member, size))
            return raw._cdata

    Pickler(skeleton := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
    buffer.write(_header())
    save((skeleton.getvalue(), storages), buffer, _use_new_zipfile_serialization=False)


def is_next_in(buffer: Any) -> bool:
    header = _header()
    return isinstance(buffer, io.BytesIO) and buffer.getvalue().startswith(header, buffer.tell())


def _restored(storage: Any, size: int | None) -> Any:
    if size is None:
        return storage
    model = torch.empty(size, dtype=storage.dtype, device="meta")
    return native.make_up(model).to(untyped(storage).device)._typed_storage()


def read(buffer: io.BytesIO, map_location: Any, load: Callable[..., Any]) -> Any:
    buffer.seek(len(_header()), io.SEEK_CUR)
    skeleton, saved = load(buffer, map_location, weights_only=False)
    storages = {key: _restored(*each) for key, each in saved.items()}

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, key: int) -> Any:
            return storages[key]

    return Unpickler(io.BytesIO(skeleton)).load()
