"""``torch.cuda.FloatTensor`` and its like, which a CPU wheel has but refuses to construct."""

from typing import Any

import torch

from ..patching import Patch


class _LegacyType(type):
    dtype: torch.dtype
    layout: torch.layout

    @property
    def full_name(cls) -> str:
        return f"{cls.__module__}.{cls.__name__}"

    def __call__(cls, *args: Any, **kwargs: Any) -> torch.Tensor:
        return torch.empty(0, dtype=cls.dtype, layout=cls.layout, device="cuda").new(
            *args, **kwargs
        )

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch.Tensor) and value.type() == cls.full_name


def install() -> None:
    reason = "torch.cuda.FloatTensor and its like on a CPU wheel"
    ours: dict[object, _LegacyType] = {}
    for module in (torch.cuda, torch.cuda.sparse):
        for name, theirs in list(vars(module).items()):
            if name.endswith("Tensor") and theirs in torch._tensor_classes:
                facts = {
                    key: getattr(theirs, key) for key in ("dtype", "layout", "is_cuda", "is_sparse")
                }
                made = _LegacyType(name, (), {**facts, "__module__": module.__name__})
                ours.update(dict.fromkeys([theirs, made, made.full_name], made))
        made_here = {it.__name__: it for it in ours.values() if it.__module__ == module.__name__}
        Patch(module.__name__, reason).replace(**made_here)

    @Patch("torch:Tensor.type", reason).wrap
    def convert(original: Any, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        def named(kind: object) -> object:
            return kind.full_name if isinstance(kind, _LegacyType) else kind

        return original(tensor, *map(named, args), **{k: named(v) for k, v in kwargs.items()})

    is_default = False

    @Patch("torch:set_default_tensor_type", reason).wrap
    def set_default(original: Any, kind: Any) -> None:
        nonlocal is_default
        original(getattr(torch, ours[kind].__name__) if kind in ours else kind)
        if is_default != (kind in ours):
            is_default = kind in ours
            torch.set_default_device("cuda" if is_default else None)
