"""From a call to its kernels. By default an op reads its inputs and writes its results."""

import functools
import math
import re
from collections.abc import Callable, Iterable, Iterator

from . import products
from .work import Array, Call, Work, arrays_in

Rule = Callable[[Call], Iterable[Work]]
UPLOAD, DOWNLOAD, BETWEEN_GPUS = "upload", "download", "copy between GPUs"
_LANES_OF_A_GPU = 8192
_TRANSCENDENTAL = re.compile(
    r"(gelu|silu|mish|softplus|tanh|sigmoid|erf|erfinv|exp|expm1|log|log1p|sin|cos|pow|elu)(_backward)?"
)


def _name(call: Call) -> str:
    return call.op.partition("::")[2].partition(".")[0]


def _on_device(arrays: Iterable[Array]) -> list[Array]:
    return [each for each in arrays if each.device >= 0]


def _size(arrays: Iterable[Array]) -> int:
    return sum(each.bytes for each in _on_device(arrays))


def _reads(call: Call) -> list[Array]:
    given = call.arguments.items()
    return _on_device(arrays_in([it for name, it in given if name not in ("out", "grad_input")]))


def _pointwise(inputs: list[Array], out: Array, kind: str = "pointwise") -> Work:
    """The vectorised kernel needs equal, dense layouts."""
    large = [each for each in inputs if each.count == out.count and each.bytes > 1 << 16]
    if any(each.innermost not in (out.innermost, None) for each in large):
        kind = "transposing"
    elif not all(
        it.is_dense and it.sizes == out.sizes and it.innermost == out.innermost
        for it in [*inputs, out]
    ):
        kind = "strided"
    elif len({each.dtype for each in inputs if each.dtype != "Bool"}) > 1:
        kind = "converting"
    return Work(kind, _size(inputs) + out.bytes, out.count)


def _elementwise(call: Call) -> Iterator[Work]:
    outputs = _on_device(call.outputs)
    if len(outputs) == 1:
        is_dear = _TRANSCENDENTAL.fullmatch(_name(call).rstrip("_"))
        yield _pointwise(_reads(call), outputs[0], "transcendental" if is_dear else "pointwise")
    elif arrays := _reads(call) + outputs:
        yield Work("strided", _size(arrays), max(each.count for each in arrays))


def _copy(call: Call) -> Iterator[Work]:
    to, source = call.array("self"), call.array("src")
    if to.device == source.device:
        work = _pointwise([source], to)
        yield (
            work._replace(kind="converting")
            if work.kind == "pointwise" and to.dtype != source.dtype
            else work
        )
    elif min(to.device, source.device) >= 0:
        yield Work(BETWEEN_GPUS, to.bytes)
    else:
        kind = UPLOAD if to.device >= 0 else DOWNLOAD
        yield Work(kind if to.is_pinned or source.is_pinned else f"pageable {kind}", to.bytes)


def _passes(kind: str, reads: float = 1) -> Rule:
    """For a kernel that goes over its inputs that often."""

    def rule(call: Call) -> Iterator[Work]:
        inputs, outputs = _reads(call), _on_device(call.outputs)
        if arrays := inputs + outputs:
            largest = max(arrays, key=lambda each: each.count)
            layout = ", channels last" * (kind in _BY_LAYOUT and largest.is_channels_last)
            if (
                kind in _NEED_ROWS
                and inputs
                and not (inputs[0].is_dense and not inputs[0].innermost)
            ):
                yield Work(
                    "transposing" if inputs[0].innermost else "strided",
                    2 * inputs[0].bytes,
                    inputs[0].count,
                )
            yield Work(kind + layout, reads * _size(inputs) + _size(outputs), largest.count)

    return rule


_BY_LAYOUT = ("batch norm", "batch norm in training", "pooling")
_NEED_ROWS = ("softmax", "layer norm", "group norm")


def _fill(kind: str) -> Rule:
    return lambda call: [Work(kind, it.bytes, it.count) for it in _on_device(call.outputs)[:1]]


def _rows(kind: str, reads: float) -> Rule:
    """A row that is too long for the registers and shared memory is read that often."""

    def rule(call: Call) -> Iterator[Work]:
        rows = call.inputs[0]
        shape, dim = call.arguments.get("normalized_shape"), call.arguments.get("dim", -1)
        length = math.prod(shape) if shape else rows.sizes[dim] if rows.sizes else 1
        *copies, work = _passes(kind, reads if length * rows.itemsize > 48 << 10 else 1)(call)
        # A block, or for a short softmax a warp, takes a row.
        least = 512 if kind == "layer norm" else 32
        yield from (*copies, work._replace(steps=work.steps * max(least / max(length, 1), 1)))

    return rule


def _batch_norm(call: Call) -> Iterable[Work]:
    is_training = call.arguments.get("training") or "backward" in call.op
    return (
        _passes("batch norm in training", 2)(call) if is_training else _passes("batch norm")(call)
    )


def _pooling(call: Call) -> Iterator[Work]:
    window = call.arguments.get("kernel_size") or []
    taps = window[0] ** 2 if len(window) == 1 else math.prod(window)
    for work in _passes("pooling")(call):
        yield work._replace(steps=call.outputs[0].count * (taps + 8)) if window else work


def _indexed(kind: str) -> Rule:
    """It touches only as much of its first argument as it gets or gives."""

    def rule(call: Call) -> Iterator[Work]:
        whole, *others = _on_device(call.inputs) or call.outputs
        name, out = _name(call), call.outputs[0]
        if kind == "gather":
            yield Work(kind, 2 * out.bytes + _size(others), out.count)
            return
        if not name.endswith("_"):
            yield Work("pointwise", 2 * whole.bytes, whole.count)
        count = max((each.count for each in others), default=1)
        yield Work(kind, _size(others) + 2 * count * whole.itemsize, count)

    return rule


def _loss(call: Call) -> Iterator[Work]:
    rows = call.array("target").count
    if "backward" in call.op:
        yield from _fill("pointwise")(call)
    yield Work("loss", 40 * rows, rows * _LANES_OF_A_GPU)  # one block takes them all


def _embedding_backward(call: Call) -> Iterator[Work]:
    yield from _fill("pointwise")(call)
    yield Work("scatter", 3 * call.inputs[0].bytes, call.inputs[0].count)


def _for_each(call: Call) -> Iterator[Work]:
    lists = [
        arrays
        for it in call.arguments.values()
        if isinstance(it, list) and (arrays := arrays_in(it))
    ]
    size = sum(map(_size, lists)) + _size(call.outputs)
    if (name := _name(call)).startswith("_fused"):  # which writes all but the gradients
        size = 2 * size - _size(arrays_in(call.arguments["grads"]))
    elif name.endswith("_") and not re.search("zero|copy", name):
        size += _size(lists[0]) if lists else 0
    count = sum(each.count for each in lists[0]) if lists else 0
    # A launch takes 320 chunks of 65,536 elements, from at most about 50 tensors.
    launches = max(math.ceil(count / (320 << 16)), math.ceil(len(lists[0]) / 50) if lists else 1)
    yield from [Work("many tensors", size / launches, count / launches)] * launches


def _scalar(call: Call) -> list[Work]:
    return [Work(f"pageable {DOWNLOAD}", 8)]


_RULES: dict[str, Rule] = {
    r"empty\w*|resize\w*|set_|record_stream|is_\w+|_pin_memory|_fused_sdp_choice": lambda _: (),
    r"copy_": _copy,
    r"_local_scalar_dense": _scalar,
    r"(add|b|badd|addb|_int_|_scaled_|_grouped_|_scaled_grouped_)?mm(_v2)?_?": products.product,
    r"_addmm_activation|(add)?mv_?|v?dot": products.product,
    r"_?convolution": products.convolution,
    r"convolution_backward": products.convolution_backward,
    r"\w*_(flash|efficient|cudnn)_attention(_forward|_backward)?": products.attention,
    r"_foreach_\w+|_fused_(adamw?|sgd|adagrad)_?|_amp_foreach\w+": _for_each,
    r"fill_|zero_|arange|linspace|eye": _fill("pointwise"),
    r"(normal|uniform|random|bernoulli|exponential)_|randperm": _fill("random"),
    r"native_dropout|_fused_dropout": _passes("random"),
    r"_(log_|safe_|masked_)?softmax": _rows("softmax", 3),
    r"_(log_)?softmax_backward_data": _rows("softmax gradient", 1.5),
    r"native_layer_norm|_fused_rms_norm": _rows("layer norm", 1),
    r"(native_(layer|group)|_fused_rms)_norm_backward": _passes("norm gradient", 1.5),
    r"native_group_norm": _passes("group norm", 1.5),
    r"\w*batch_norm\w*": _batch_norm,
    r"\w*pool[23]d\w*": _pooling,
    r"_?upsample_\w+|grid_sampler\w+|im2col|col2im|\w+_pad[123]d\w*": _passes("resampling"),
    r"cat|_chunk_cat|split_with_sizes_copy|roll|flip|tri[lu]_?": _passes("concatenation"),
    r"(nan)?sum|mean|prod|a?(max|min)|aminmax|arg(max|min)|all|any": _passes("reduction"),
    r"(var|std)(_mean)?|(linalg_vector_)?norm|count_nonzero|histc|bincount": _passes("reduction"),
    r"cum(sum|prod)_?|_cumm(ax|in)_helper|_logcumsumexp|nonzero|masked_select": _passes("scan"),
    r"sort|_unique2?|unique_\w+|kthvalue|(nan)?median": _passes("sort", 8),
    r"topk": _passes("sort", 4),
    r"index|index_select|gather|take|embedding|_embedding_bag\w*": _indexed("gather"),
    r"_index_put_impl_|index_(put|add|copy|fill|reduce)_?|scatter(_add|_reduce)?_?|put_": _indexed(
        "scatter"
    ),
    r"nll_loss(2d)?_(forward|backward)": _loss,
    r"embedding_dense_backward": _embedding_backward,
}


@functools.cache
def _rule_for(name: str) -> Rule:
    return next((rule for names, rule in _RULES.items() if re.fullmatch(names, name)), _elementwise)


def kernels_of(call: Call) -> list[Work]:
    is_aten = call.op.startswith("aten::")
    # A sparse or nested tensor comes as a list of its parts, which no rule expects.
    has_parts = any(
        isinstance(call.arguments.get(it), list) for it in ("mat1", "mat2", "query", "input", "src")
    )
    name = _name(call)
    has_parts |= isinstance(call.arguments.get("self"), list) and not name.startswith(
        ("_foreach", "_fused", "_amp")
    )
    rule = _rule_for(name) if is_aten and not has_parts else _elementwise
    if call.outputs and not any(each.count for each in call.outputs):
        return []
    return [work for work in rule(call) if work.bytes]
