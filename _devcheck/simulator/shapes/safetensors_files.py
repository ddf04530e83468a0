"""safetensors under --shapes-only: made-up tensors take no space, and large ones are not loaded.

A made-up tensor is saved as an empty one whose last sizes are its own. Outside the run, that
fits no model.
"""

from collections.abc import Sequence
from typing import Any

import torch

from .. import native, safetensors_module
from ..patching import Patch, wrapped
from . import weights

_REASON = "safetensors files of made-up values"
_MARK = (0, 7919)  # its first sizes


def _emptied(tensor: Any) -> Any:
    is_made_up = isinstance(tensor, torch.Tensor) and native.is_made_up(tensor)
    if not (is_made_up and tensor.is_contiguous()):  # which safetensors insists on
        return tensor
    return torch.empty(*_MARK, *tensor.shape, dtype=tensor.dtype, device="cpu")


def _is_emptied(sizes: Sequence[int]) -> bool:
    return tuple(sizes[: len(_MARK)]) == _MARK


def _loaded(tensor: Any, index: Any = ...) -> Any:
    """`tensor` is a view of the mapped file, as yet unread."""
    if isinstance(tensor, torch.Tensor) and _is_emptied(tensor.shape):
        model = torch.empty(tensor.shape[len(_MARK) :], dtype=tensor.dtype, device="meta")
        return native.make_up(model[index]).to(tensor.device)
    return native.make_up(tensor) if weights.is_too_much_to_load(tensor) else tensor


def _wrap_slices(kind: Any) -> None:
    saved_shape = kind.get_shape

    def get_shape(part: Any) -> list[int]:
        return sizes[len(_MARK) :] if _is_emptied(sizes := saved_shape(part)) else sizes

    def get_item(original: Any, part: Any, index: Any) -> Any:
        return _loaded(original(part, ... if _is_emptied(saved_shape(part)) else index), index)

    kind.get_shape, kind.__getitem__ = get_shape, wrapped(kind.__getitem__, get_item)


def _wrap_reader(reader: Any) -> None:
    wrapped_slices = set()

    def get_slice(original: Any, *args: Any, **kwargs: Any) -> Any:
        part = original(*args, **kwargs)
        if type(part) not in wrapped_slices:  # the class has no public name
            wrapped_slices.add(type(part))
            _wrap_slices(type(part))
        return part

    reader.get_slice = wrapped(reader.get_slice, get_slice)
    reader.get_tensor = wrapped(reader.get_tensor, lambda get, *a, **k: _loaded(get(*a, **k)))
    if hasattr(reader, "get_tensors"):
        reader.get_tensors = lambda it: {key: it.get_tensor(key) for key in it.offset_keys()}


def _save(original: Any, tensors: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(tensors, dict):
        tensors = {name: _emptied(tensor) for name, tensor in tensors.items()}
    return original(tensors, *args, **kwargs)


def _load(original: Any, data: bytes) -> dict[str, torch.Tensor]:
    return {name: _loaded(tensor) for name, tensor in original(data).items()}


def _wrap_functions() -> None:
    for function in ("save", "save_file"):
        Patch(f"safetensors.torch:{function}", _REASON).wrap(_save)
    Patch("safetensors.torch:load", _REASON).wrap(_load)


def install() -> None:
    Patch("safetensors:safe_open", _REASON).edit(_wrap_reader)
    safetensors_module.before_first_use(_wrap_functions)
