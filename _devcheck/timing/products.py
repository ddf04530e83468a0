"""The kernels of matrix products, convolutions and attention."""

import math
from collections.abc import Iterator

from .work import Array, Call, Work, arrays_in, precision_of

_ALIGNMENT = 16  # bytes, for the fast kernels' loads


def padded(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def _is_aligned(matrix: Array) -> bool:
    leading = max(matrix.strides[-2:], default=1)
    return min(matrix.sizes[-2:], default=1) == 1 or leading * matrix.itemsize % _ALIGNMENT == 0


def product(call: Call) -> Iterator[Work]:
    names = ("batch1", "mat1", "mat", "self"), ("batch2", "mat2", "vec", "tensor", "other")
    left, right, out = call.array(*names[0]), call.array(*names[1]), call.outputs[0]
    depth, columns = left.sizes[-1], right.sizes[-1] if len(right.sizes) > 1 else 1
    batch = out.sizes[0] if len(out.sizes) == 3 else 1
    rows = out.count // max(batch * columns, 1)
    if "grouped" in call.op:  # each row of a ragged operand meets one matrix
        is_ragged_depth = len(left.sizes) == len(right.sizes) == 2
        depth = depth // batch if is_ragged_depth else depth
    precision = precision_of(left, call.has_tf32_products)
    size = left.bytes + right.bytes + out.bytes
    # cuBLAS adds a vector in its epilogue, and anything else from a copy in the result.
    if "mat1" in call.arguments or "batch1" in call.arguments:
        term = call.array("self")
        if call.arguments.get("beta") != 0 and (len(term.sizes) > 1 or "batch1" in call.arguments):
            size += out.bytes
            if not call.op.partition(".")[0].endswith("_"):
                yield Work("strided", term.bytes + out.bytes, out.count)
    for factor in (left, right):
        if len(factor.sizes) > 1 and 1 not in factor.strides[-2:] + factor.sizes[-2:]:
            yield Work("strided", 2 * factor.bytes, factor.count)
    if precision in ("float32", "float64"):
        kind = "product without tensor cores"
    elif not all(map(_is_aligned, (left, right, out))):
        kind = "unaligned product"
    else:
        kind = "batched product" if batch > 1 else "product"
    flops = 2 * batch * rows * columns * depth * (4 if "Complex" in left.dtype else 1)
    yield Work(kind, size, flops, precision, (batch, rows, columns, depth))


def _convolution_pass(call: Call, image: Array, out: Array, role: str) -> Iterator[Work]:
    """`role` is what it computes: the "output", or the gradient of the "input" or the "weight"."""
    weight, groups = call.array("weight"), call.arguments["groups"]
    if call.arguments["transposed"]:
        image, out = out, image
    is_last = image.is_channels_last or weight.is_channels_last or out.is_channels_last
    taps, places = math.prod(weight.sizes[2:]), out.count // out.sizes[1]
    inner, outer = weight.sizes[1], weight.sizes[0] // groups
    size, flops = image.bytes + out.bytes + weight.bytes, 2 * out.count * inner * taps
    layout, suffix = ", channels last" * is_last, " gradient" * (role != "output")
    if inner == 1 and groups > 1:
        large = "large " * (taps > 9 and not suffix)
        yield Work(f"{large}depthwise convolution{suffix}{layout}", size, out.count * taps)
        return
    precision = precision_of(weight, call.has_tf32_convolutions)
    is_plain = taps == 1 and groups == 1 and image.count // image.sizes[1] == places
    if not is_last and precision in ("float16", "tf32"):
        kind = "conversion for 1x1" if is_plain else "conversion to channels last"
        yield Work(kind, 2 * size, image.count + out.count)
    is_aligned = not (inner * weight.itemsize % _ALIGNMENT or outer * weight.itemsize % _ALIGNMENT)
    if precision in ("float32", "float64"):
        kind = "product without tensor cores"
    elif suffix:
        kind = "convolution gradient"
    elif groups > 1:
        kind = "grouped convolution"
    elif inner <= 4:
        kind = "first convolution"
    else:
        kind = (
            "unaligned convolution"
            if not is_aligned
            else "1x1 convolution"
            if taps == 1
            else "convolution"
        )
    # Narrow groups are merged into wider ones, whose weights are then mostly zeros.
    merged = min(max(32 // max(inner, outer), 1), groups)
    groups, inner, outer = -(-groups // merged), padded(inner * merged, 4), outer * merged
    shape = {
        "output": (groups, places, outer, inner * taps),
        "input": (groups, places, inner, outer * taps),
        "weight": (groups, outer, inner * taps, places),
    }[role]
    yield Work(kind, size, flops, precision, shape)


def convolution(call: Call) -> Iterator[Work]:
    image, out, weight = call.array("input"), call.outputs[0], call.array("weight")
    is_last = image.is_channels_last or weight.is_channels_last
    if not image.is_dense or (is_last and not image.is_channels_last and image.sizes[1] > 1):
        yield Work("transposing" if image.is_dense else "strided", 2 * image.bytes, image.count)
    yield from _convolution_pass(call, image, out, "output")
    is_natively_depthwise = weight.sizes[1] == 1 and call.arguments["groups"] > 1 and not is_last
    if arrays_in(call.arguments["bias"]) and not is_natively_depthwise:
        yield Work("strided", 2 * out.bytes, out.count)


def convolution_backward(call: Call) -> Iterator[Work]:
    image, grad = call.array("input"), call.array("grad_output")
    for role, is_wanted in zip(("input", "weight"), call.arguments["output_mask"], strict=False):
        if is_wanted:
            yield from _convolution_pass(call, image, grad, role)
    if call.arguments["output_mask"][2]:
        yield Work("reduction", grad.bytes, grad.count)


def attention(call: Call) -> Iterator[Work]:
    query, key, value = (call.array(name) for name in ("query", "key", "value"))
    options, is_backward = call.arguments, "backward" in call.op
    if "scaled_dot_product" in call.op:
        rows, columns = query.sizes[-2], key.sizes[-2]
    else:  # these have the heads after the positions, and may pack sequences
        rows = options.get("max_q") or options.get("max_seqlen_q") or query.sizes[-3]
        columns = options.get("max_k") or options.get("max_seqlen_k") or key.sizes[-3]
    heads = query.count // max(rows * query.sizes[-1], 1)
    scores: float = heads * padded(rows, 64 if rows > 16 else 16) * (padded(columns, 64) + 64)
    if options.get("is_causal") or options.get("custom_mask_type"):
        scores = scores * min(0.5 + 96 / max(columns, 1), 1) if rows > 1 else scores
    # The softmax costs about as much as 24 more of each head's size.
    each = 2 * (padded(query.sizes[-1], 32) + padded(value.sizes[-1], 32) + 48)
    flops, longest = scores * each, 128 * columns * each * (rows > 16)
    size: float = sum(it.bytes for it in call.inputs + call.outputs)
    backend = "efficient" if "efficient" in call.op else "cuDNN" if "cudnn" in call.op else "flash"
    if is_backward:  # it recomputes the scores, and sums the query's gradient in float32
        flops, size = 2.5 * flops, size + 3 * 4 * query.count
    flops *= 1.25 if options.get("dropout_p") else 1
    precision = precision_of(query, has_tf32=False)
    yield Work(
        f"{backend} attention{' gradient' * is_backward}", size, flops, precision, longest=longest
    )
