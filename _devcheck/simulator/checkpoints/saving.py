"""torch.save, safetensors and distributed checkpoints write nothing that is made up."""

import functools
import io
import os
import pickle
import types
from collections.abc import Callable
from typing import Any

import torch

from _devcheck.support.import_hook import when_imported

from .. import native
from ..errors import reporter
from ..patching import assign, wrap
from . import valueless
from .protection import note, note_kept, protection, real_path


class _Found(Exception):
    pass


class _Nowhere(io.RawIOBase):
    def write(self, data: Any) -> int:
        return len(data)


def _holds_made_up(value: Any, pickle_module: Any = pickle) -> bool:
    class Looker(pickle_module.Pickler):
        def persistent_id(self, member: Any) -> Any:
            if issubclass(type(member), torch.Tensor) and native.is_made_up(member):
                raise _Found
            if not valueless.is_storage(member):
                return None
            if native.is_made_up_storage(valueless.untyped(member)):
                raise _Found
            return "storage"

    try:
        Looker(_Nowhere()).dump(value)
    except _Found:
        return True
    except Exception:  # which saving it will raise again
        return False
    return False


def _skips(saver: str, file: Any, is_made_up: Callable[[], bool]) -> bool:
    name: Any = file if real_path(file) else getattr(file, "name", None)
    target = f" to {os.fsdecode(name)}" if real_path(name) else ""
    is_in_memory = file is None or isinstance(file, io.BytesIO)
    if reporter.current().settings.shapes_only and is_made_up():
        note(f"{saver} wrote nothing{target}, because the values were never computed")
    elif protection.is_cut_short and not is_in_memory:
        note(f"{saver} wrote nothing{target}, because --steps had ended the run")
    elif protection.is_protected(file):
        note_kept(file)
    else:
        protection.will_write(file)
        return False
    protection.skip(file)
    return True


def _check_was_saved(file: Any) -> None:
    __tracebackhide__ = True
    if protection.explains_absence(file):
        raise reporter.current().not_simulated("reading a checkpoint that this run did not write")


def _guard_torch() -> None:
    @wrap(torch.serialization, "save")
    def save(
        original: Any, obj: Any, f: Any, pickle_module: Any = pickle, *args: Any, **kwargs: Any
    ) -> None:
        __tracebackhide__ = True
        if not _skips("torch.save", f, lambda: _holds_made_up(obj, pickle_module)):
            original(obj, f, pickle_module, *args, **kwargs)
        elif isinstance(f, io.BytesIO):
            valueless.write(obj, f, pickle_module, original)

    @wrap(torch.serialization, "load")
    def load(original: Any, f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if valueless.is_next_in(f):
            return valueless.read(f, map_location, original)
        _check_was_saved(f)
        return original(f, map_location, *args, **kwargs)

    # How a storage is unpickled, which does not always go through torch.load.
    @wrap(torch.storage, "_load_from_bytes")
    def from_bytes(original: Any, data: bytes) -> Any:
        return torch.load(io.BytesIO(data)) if data.startswith(valueless.START) else original(data)

    assign(torch, save=torch.serialization.save, load=torch.serialization.load)


def _guard_programs() -> None:
    # torch.jit.save calls this method for a name, and opens nothing itself.
    @wrap(torch.jit.RecursiveScriptModule, "save")
    def save_script(original: Any, module: Any, f: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        if not _skips("torch.jit.save", f, lambda: _holds_made_up(module.state_dict())):
            original(module, f, **kwargs)

    def guard_export(export: Any) -> None:
        @wrap(export, "save")
        def save(original: Any, ep: Any, f: Any, **kwargs: Any) -> None:
            __tracebackhide__ = True
            if not _skips("torch.export.save", f, lambda: _holds_made_up(ep.state_dict)):
                original(ep, f, **kwargs)

    when_imported("torch.export", guard_export)


def _save_file(original: Any, tensors: Any, filename: Any, *args: Any, **kwargs: Any) -> None:
    if not _skips("safetensors", filename, lambda: _holds_made_up(tensors)):
        original(tensors, filename, *args, **kwargs)


def _save_model(original: Any, model: Any, filename: Any, *args: Any, **kwargs: Any) -> None:
    if not _skips("safetensors", filename, lambda: _holds_made_up(model.state_dict())):
        original(model, filename, *args, **kwargs)


def _save_bytes(original: Any, tensors: Any, *args: Any, **kwargs: Any) -> Any:
    is_skipped = _skips("safetensors", None, lambda: _holds_made_up(tensors))
    return b"" if is_skipped else original(tensors, *args, **kwargs)


def _load_file(original: Any, filename: Any, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    _check_was_saved(filename)
    return original(filename, *args, **kwargs)


_GUARDS: dict[str, Callable[..., Any]] = {
    "save_file": _save_file,
    "save_model": _save_model,
    "save": _save_bytes,
    "load_file": _load_file,
}


class _GuardedModule(types.ModuleType):
    """If safetensors.torch is what imports torch, we come before its functions are defined."""

    def __getattribute__(self, name: str) -> Any:
        found = super().__getattribute__(name)
        if name not in _GUARDS:
            return found
        return functools.update_wrapper(functools.partial(_GUARDS[name], found), found)


def _guard_distributed(saver: Any) -> None:
    @wrap(saver, "_save_state_dict")
    def save(
        original: Any,
        state_dict: Any,
        storage_writer: Any,
        process_group: Any = None,
        coordinator_rank: int = 0,
        no_dist: bool = False,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        __tracebackhide__ = True
        folder = getattr(storage_writer, "checkpoint_id", None)
        index = folder and os.path.join(folder, ".metadata")
        is_made_up = reporter.current().settings.shapes_only and _holds_made_up(state_dict)
        votes = [is_made_up or protection.is_cut_short or protection.is_protected(index)]
        if kwargs.get("use_collectives", True):  # a rank that saved alone would hang
            ranks = saver._DistWrapper(process_group, not no_dist, coordinator_rank)
            votes = ranks.all_gather_object(votes[0])
        if not any(votes):
            return original(
                state_dict,
                storage_writer,
                process_group,
                coordinator_rank,
                no_dist,
                *args,
                **kwargs,
            )
        note(f"the distributed checkpoint {folder} was not written")
        protection.skip(index)
        return saver.Metadata(state_dict_metadata={})


def install() -> None:
    _guard_torch()
    _guard_programs()
    when_imported("safetensors.torch", lambda module: assign(module, __class__=_GuardedModule))
    when_imported("torch.distributed.checkpoint.state_dict_saver", _guard_distributed)
