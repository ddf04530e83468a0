"""What torch.save writes in place of made-up tensors: their sizes."""

import contextlib
import io
import os
import pickle
from collections.abc import Callable
from typing import IO, Any

import torch
from torch.serialization import _open_file_like

from .. import native
from ..errors import reporter

# A pickle that names a missing module, so that whatever else loads it says why it cannot.
START = b"cdevcheck --shapes-only saved no values here\nnothing\n"
_LENGTH_BYTES = 8


def header() -> bytes:
    """With the run's random name, since loading ours must not get round weights_only."""
    return START + os.fsencode(reporter.current().ledger.session.spool or "") + b"\n"


def _is_storage(value: object) -> bool:
    return issubclass(type(value), torch.TypedStorage | torch.UntypedStorage)


def _untyped(storage: Any) -> torch.UntypedStorage:
    return getattr(storage, "_untyped_storage", storage)


class _Found(Exception):
    pass


class _Nowhere(io.RawIOBase):
    def write(self, data: Any) -> int:
        return len(data)


def holds_made_up(value: Any, pickle_module: Any = pickle) -> bool:
    class Looker(pickle_module.Pickler):
        def persistent_id(self, member: Any) -> Any:
            if issubclass(type(member), torch.Tensor) and native.is_made_up(member):
                raise _Found
            if not _is_storage(member):
                return None
            if native.is_made_up_storage(_untyped(member)):
                raise _Found
            return "storage"

    try:
        Looker(_Nowhere()).dump(value)
    except _Found:
        return True
    except Exception:  # which saving it will raise again
        return False
    return False


def write(value: Any, buffer: IO[bytes], pickle_module: Any, save: Callable[..., None]) -> None:
    storages: dict[int, tuple[Any, int | None]] = {}

    class Pickler(pickle_module.Pickler):
        def persistent_id(self, member: Any) -> int | None:
            if issubclass(type(member), torch.Tensor):
                native.is_made_up(member)  # which settles it for one that no op has met
            if not _is_storage(member):
                return None
            raw, size = _untyped(member), None
            if native.is_made_up_storage(raw):
                dtype = getattr(member, "dtype", torch.uint8)
                member = torch.empty(0, dtype=dtype, device=raw.device)._typed_storage()
                size = raw.nbytes() // dtype.itemsize
            storages.setdefault(raw._cdata, (member, size))
            return raw._cdata

    Pickler(skeleton := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
    save((skeleton.getvalue(), storages), body := io.BytesIO())
    buffer.write(header() + body.tell().to_bytes(_LENGTH_BYTES))
    buffer.write(body.getbuffer())


def is_next_in(file: Any) -> bool:
    """In a named or an open file. What cannot be read is left for the real loader to refuse."""
    unreadable = OSError, AttributeError, ValueError
    with contextlib.suppress(*unreadable), _open_file_like(file, "rb") as opened:
        start, found = opened.tell(), opened.read(len(header()))
        opened.seek(start)
        return bool(found == header())
    return False


def _restored(storage: Any, size: int | None) -> Any:
    if size is None:
        return storage
    model = torch.empty(size, dtype=storage.dtype, device="meta")
    return native.make_up(model).to(_untyped(storage).device)._typed_storage()


def read(buffer: IO[bytes], map_location: Any, load: Callable[..., Any]) -> Any:
    buffer.read(len(header()))
    body = io.BytesIO(buffer.read(int.from_bytes(buffer.read(_LENGTH_BYTES))))
    skeleton, saved = load(body, map_location, weights_only=False, mmap=False)
    storages = {key: _restored(*each) for key, each in saved.items()}

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, key: int) -> Any:
            return storages[key]

    return Unpickler(io.BytesIO(skeleton)).load()
