"""The checks of ``devcheck/checks.h`` for code that cannot call C++; the wording is the same."""

import torch


def matches(device: torch.device, pattern: torch.device) -> bool:
    """Whether `device` is `pattern`. A pattern with no index matches any index."""
    return device.type == pattern.type and (
        pattern.index is None or device.index is None or device.index == pattern.index
    )


def is_lazy(value: object) -> bool:
    """As PyTorch's function of this name, which dynamo cannot trace."""
    return isinstance(value, (torch.nn.UninitializedParameter, torch.nn.UninitializedBuffer))


def refuses_our_ops(x: torch.Tensor) -> bool:
    # DTensor, jagged tensors, lazy parameters and their like refuse ops that they do not know.
    return type(x) is not torch.Tensor and (hasattr(x, "__tensor_flatten__") or is_lazy(x))


def check_tensor(op: str, name: str, value: object, advice: str = "") -> None:
    if not isinstance(value, torch.Tensor):
        got = "None" if value is None else type(value).__name__
        raise TypeError(f"{op}: expected a tensor for `{name}`, but got {got}.{advice}")


def check_device(op: str, name: str, tensor: torch.Tensor, device: torch.device) -> None:
    if not matches(tensor.device, device):
        raise RuntimeError(
            f"{op}: expected `{name}` on {device}, but it is on {tensor.device}. "
            f'Create it there, or move it with .to("{device}").'
        )


def check_same_device(op: str, tensors: dict[str, torch.Tensor]) -> None:
    named = list(tensors.items())
    for name, tensor in named[1:]:
        first_name, first = named[0]
        if tensor.device != first.device:
            raise RuntimeError(
                f"{op}: expected `{name}` on {first.device}, the device of `{first_name}`, "
                f"but it is on {tensor.device}. Move one of them with .to()."
            )


def check_out(op: str, out_name: str, out: torch.Tensor, name: str, device: torch.device) -> None:
    if out.device != device:
        raise RuntimeError(
            f"{op}: expected `{out_name}` on {device}, the device of `{name}`, "
            f'but it is on {out.device}. Allocate it with device="{device}".'
        )


def check_comparable(
    actual: torch.Tensor, expected: torch.Tensor, rtol: float, atol: float
) -> None:
    op = "devcheck::compare"
    check_same_device(op, {"actual": actual, "expected": expected})
    if actual.dtype != expected.dtype:
        raise RuntimeError(
            f"{op}: `actual` and `expected` must have one dtype, but have {actual.dtype} and "
            f"{expected.dtype}. Convert one with .to()."
        )
    if actual.shape != expected.shape:
        raise RuntimeError(
            f"{op}: `actual` and `expected` must have one shape, but have {list(actual.shape)} and "
            f"{list(expected.shape)}. To broadcast, use .expand(), which does not copy."
        )
    if not (rtol >= 0 and atol >= 0):
        raise RuntimeError(
            f"{op}: `rtol` and `atol` must not be negative, but are {rtol:g} and {atol:g}."
        )
