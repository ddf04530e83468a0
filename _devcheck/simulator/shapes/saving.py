"""A checkpoint of made-up values holds only their sizes, and loads within the run that wrote it."""

import io
import pickle
from typing import Any

import torch
from torch.serialization import _open_file_like

from _devcheck.support.import_hook import when_imported

from ..errors import reporter
from ..patching import assign, wrap
from . import valueless


def _wrap_torch() -> None:
    @wrap(torch.serialization, "save")
    def save(
        original: Any, obj: Any, f: Any, pickle_module: Any = pickle, *args: Any, **kwargs: Any
    ) -> None:
        __tracebackhide__ = True
        if not valueless.holds_made_up(obj, pickle_module):
            original(obj, f, pickle_module, *args, **kwargs)
            return
        with _open_file_like(f, "wb") as file:
            valueless.write(obj, file, pickle_module, original)

    @wrap(torch.serialization, "load")
    def load(original: Any, f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if not valueless.is_next_in(f):
            return original(f, map_location, *args, **kwargs)
        with _open_file_like(f, "rb") as file:
            return valueless.read(file, map_location, original)

    # How a storage is unpickled, which does not always go through torch.load.
    @wrap(torch.storage, "_load_from_bytes")
    def from_bytes(original: Any, data: bytes) -> Any:
        is_ours = data.startswith(valueless.START)
        return torch.load(io.BytesIO(data)) if is_ours else original(data)

    assign(torch, save=torch.serialization.save, load=torch.serialization.load)


def _wrap_program_saver(owner: Any, name: str) -> None:
    """TorchScript and torch.export write their weights in C++, so they write only our header."""

    @wrap(owner, name)
    def save(original: Any, program: Any, f: Any, *args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        state = program.state_dict
        if not valueless.holds_made_up(state() if callable(state) else state):
            original(program, f, *args, **kwargs)
            return
        with _open_file_like(f, "wb") as file:
            file.write(valueless.header())


def _wrap_program_loader(owner: Any) -> None:
    @wrap(owner, "load")
    def load(original: Any, f: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if valueless.is_next_in(f):
            raise reporter.current().not_simulated("loading a program whose weights are made up")
        return original(f, *args, **kwargs)


def _wrap_export(export: Any) -> None:
    _wrap_program_saver(export, "save")
    _wrap_program_loader(export)


def install() -> None:
    _wrap_torch()
    # torch.jit.save calls this method for a name, and opens nothing itself.
    _wrap_program_saver(torch.jit.RecursiveScriptModule, "save")
    _wrap_program_loader(torch.jit)
    when_imported("torch.export", _wrap_export)
