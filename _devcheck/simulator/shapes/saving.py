"""A checkpoint of made-up values holds only their sizes, and loads within the run that wrote it."""

import io
import pickle
from typing import Any

import torch
from torch.serialization import _open_file_like

from ..errors import reporter
from ..patching import Patch
from . import valueless

_REASON = "checkpoints of made-up values"


def _wrap_torch() -> None:
    @Patch("torch.serialization:save", _REASON, also_in="torch").wrap
    def save(
        original: Any, obj: Any, f: Any, pickle_module: Any = pickle, *args: Any, **kwargs: Any
    ) -> None:
        __tracebackhide__ = True
        if not valueless.holds_made_up(obj, pickle_module):
            original(obj, f, pickle_module, *args, **kwargs)
            return
        with _open_file_like(f, "wb") as file:
            valueless.write(obj, file, pickle_module, original)

    @Patch("torch.serialization:load", _REASON, also_in="torch", order=1).wrap
    def load(original: Any, f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if not valueless.is_next_in(f):
            return original(f, map_location, *args, **kwargs)
        with _open_file_like(f, "rb") as file:
            return valueless.read(file, map_location, original)

    # How a storage is unpickled, which does not always go through torch.load.
    @Patch("torch.storage:_load_from_bytes", _REASON).wrap
    def from_bytes(original: Any, data: bytes) -> Any:
        is_ours = data.startswith(valueless.START)
        return torch.load(io.BytesIO(data)) if is_ours else original(data)


def _save_program(original: Any, program: Any, f: Any, *args: Any, **kwargs: Any) -> None:
    """TorchScript and torch.export write their weights in C++, so they write only our header."""
    __tracebackhide__ = True
    state = program.state_dict
    if not valueless.holds_made_up(state() if callable(state) else state):
        original(program, f, *args, **kwargs)
        return
    with _open_file_like(f, "wb") as file:
        file.write(valueless.header())


def _load_program(original: Any, f: Any, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    if valueless.is_next_in(f):
        raise reporter.current().not_simulated("loading a program whose weights are made up")
    return original(f, *args, **kwargs)


def install() -> None:
    _wrap_torch()
    # torch.jit.save calls this method for a name, and opens nothing itself.
    Patch("torch.jit:RecursiveScriptModule.save", _REASON).wrap(_save_program)
    Patch("torch.export:save", _REASON).wrap(_save_program)
    Patch("torch.export:load", _REASON).wrap(_load_program)
    if hasattr(torch.jit, "load"):  # which torch 2.16 has dropped
        Patch("torch.jit:load", _REASON).wrap(_load_program)
