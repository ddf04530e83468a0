"""PyTorch's own words for each refusal, so that programs and people recognise them."""

from collections.abc import Sequence

from _devcheck.blame.explainer import Operand
from _devcheck.support.names import short_name

from ..rules.table import Rule

_WAITS = {
    "_local_scalar_dense": "reading a value (item, bool, float or a Scalar argument)",
    "copy_": "a blocking copy between the CPU and a GPU",
    "index": "indexing with a CUDA mask or CPU indices",
    "_index_put_impl_": "assigning through a CUDA mask, CPU indices or a CPU value",
}


def for_mismatch(op: str, rule: Rule | None, operands: Sequence[Operand]) -> str:
    first, last = operands[0].tensor, operands[-1].tensor
    # PyTorch compares with the first argument, whichever is at fault.
    other = next((each for each in operands if each.tensor.device != first.device), operands[0])
    name, _, overload = op.removeprefix("aten::").partition(".")
    is_convolution, is_masked_fill = name.endswith("convolution"), name == "masked_fill_"
    if is_masked_fill and other.name != "mask":
        return "masked_fill_: Expected inputs to be on same device"
    stray = next((each for each in operands if each.misplaced), other)
    is_cpu_scalar = stray.tensor.is_cpu and stray.tensor.dim() == 0
    if name.startswith("addcmul") and is_cpu_scalar and stray.name in ("self", "tensor1"):
        return (
            f"CPU Scalar support for {stray.name} argument is not supported when calling addcmul "
            "on CUDA tensors."
        )
    if rule and rule.wording and not (is_convolution and first.type() == other.tensor.type()):
        words = rule.wording.format(
            type=other.tensor.type(),
            first_type=first.type(),
            first_device=first.device,
            second_device=other.tensor.device,
            last_device=last.device,
        )
        return words.replace("weight", "bias") if other.name == "bias" else words
    if rule and rule.generated:
        argument = other.name.partition("[")[0]
        return (
            f"Expected all tensors to be on the same device, but got {argument} "
            f"is on {other.tensor.device}, different from other tensors on {first.device} "
            f"(when checking argument in method wrapper_CUDA_{overload}_{name})"
        )
    devices = sorted((first.device, other.tensor.device), key=lambda device: device.type == "cpu")
    return (
        "Expected all tensors to be on the same device, but found at least two devices, "
        f"{devices[0]} and {devices[1]}!"
    )


def for_missing_kernel(op: str, key: str) -> str:
    return (
        f"Could not run '{op}' with arguments from the '{key}' backend. "
        "This could be because the operator doesn't exist for this backend."
    )


def describe_wait(op: str) -> str:
    name = short_name(op) if "::" in op else f"{op}()"
    return f"{_WAITS.get(name, name)} waits for the GPU"
