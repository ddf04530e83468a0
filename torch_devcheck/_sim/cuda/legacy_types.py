"""``torch.cuda.FloatTensor`` and its like, which a CPU wheel has but refuses to construct."""

from typing import Any

import torch

from ..patching import wrap


class _LegacyType(type):
    dtype: torch.dtype

    def __call__(cls, *args: Any, **kwargs: Any) -> torch.Tensor:
        return torch.empty(0, dtype=cls.dtype, device="cuda").new(*args, **kwargs)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch.Tensor) and value.type() == f"torch.cuda.{cls.__name__}"

    def __repr__(cls) -> str:
        return f"<class 'torch.cuda.{cls.__name__}'>"


def install() -> None:
    ours: dict[object, _LegacyType] = {}
    for name, theirs in list(vars(torch.cuda).items()):
        if name.endswith("Tensor") and theirs in torch._tensor_classes:
            members = {"dtype": theirs.dtype, "layout": torch.strided, "__module__": "torch.cuda"}
            made = _LegacyType(name, (), {**members, "is_cuda": True, "is_sparse": False})
            ours.update(dict.fromkeys([theirs, made, f"torch.cuda.{name}"], made))
            setattr(torch.cuda, name, made)

    @wrap(torch.Tensor, "type")
    def convert(original: Any, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        def named(kind: object) -> object:
            return f"torch.cuda.{kind.__name__}" if isinstance(kind, _LegacyType) else kind

        return original(tensor, *map(named, args), **{k: named(v) for k, v in kwargs.items()})

    is_default = False

    @wrap(torch, "set_default_tensor_type")
    def set_default(original: Any, kind: Any) -> None:
        nonlocal is_default
        original(getattr(torch, ours[kind].__name__) if kind in ours else kind)
        if is_default != (kind in ours):
            is_default = kind in ours
            torch.set_default_device("cuda" if is_default else None)
