"""Calls of ours, for the CUDA kernels that PyTorch's databases do not reach and for CUDA's rules."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

aten = torch.ops.aten
Example = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]
FLOAT, CUDA = torch.float32, "cuda"  # each dtype in turn, and the sweep's device


def call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Example:
    return function, args, kwargs


def f(*sizes: int) -> Tensor:
    return torch.rand(sizes) + 0.25


def ints(*sizes: int, value: int = 0, dtype: torch.dtype = torch.int64) -> Tensor:
    return torch.full(sizes, value, dtype=dtype)


def fixed(function: Callable[..., Any], **floats: tuple[int, ...]) -> Callable[..., Any]:
    """The function with these arguments always float32 ones of the given sizes."""

    def with_floats(*args: Any, **kwargs: Any) -> Any:
        device = torch.utils._pytree.tree_leaves(args)[0].device
        made = {name: torch.ones(sizes, device=device) for name, sizes in floats.items()}
        return function(*args, **kwargs, **made)

    return with_floats


def _fused_adam(op: Any, *lists: list[Tensor], **more: Any) -> Any:
    steps = [torch.ones((), device=lists[0][0].device)]
    options = {"beta1": 0.9, "beta2": 0.9, "weight_decay": 0.0, "eps": 1e-8, "lr": 0.1, **more}
    op(*lists, [], steps, **options, amsgrad=False, maximize=False)
    return lists


def _with_tensor_lr(kind: type, value: Tensor) -> Any:
    value.grad = value.detach().clone()
    return kind([value], lr=torch.tensor(0.1), fused=True).step() or value


def _sync_batch_norm(x: Tensor, weight: Tensor, running: Tensor) -> Any:
    x, weight, running = x.detach(), weight.detach(), running.detach()
    mean, inverse = torch.batch_norm_stats(x, 1e-5)
    counts = torch.ones(1, dtype=running.dtype, device=x.device)
    stats = mean[None], inverse[None], running, running.clone(), 0.1, 1e-5
    torch.batch_norm_gather_stats_with_counts(x, *stats, counts)
    sums = torch.batch_norm_backward_reduce(x, x, mean, inverse, weight, True, True, True)
    grad = torch.batch_norm_backward_elemt(x, x, mean, inverse, weight, *sums[:2], counts.int())
    return torch.batch_norm_elemt(x, weight, weight, mean, inverse, 1e-5), mean, sums, grad


def _in_eval(module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
    with torch.no_grad():
        return module.eval()(*args, **kwargs)


def _twice(module: torch.nn.Module, x: Tensor) -> Any:
    (slope,) = torch.autograd.grad(module(x.requires_grad_())[0].sum(), x, create_graph=True)
    return torch.autograd.grad(slope.sum(), list(module.parameters())[:1])


def _without_cudnn(module: torch.nn.Module, x: Tensor) -> Any:
    with torch.backends.cudnn.flags(enabled=False):
        return module(x)


def _scaled_mm(a: Tensor, b: Tensor, rowwise: bool = False, **options: Any) -> Tensor:
    sizes = [(len(a), 1), (1, b.size(1))] if rowwise else [(), ()]
    return torch._scaled_mm(a, b, *(torch.ones(s, device=a.device) for s in sizes), **options)


def _keys(x: Tensor, *sizes: int) -> Tensor:
    return torch.empty(*sizes, 2, dtype=torch.uint64, device=x.device)


def _sparse(n: int, layout: torch.layout) -> Tensor:
    return torch.eye(n).to_sparse(layout=layout)


COO, CSR, CSC = torch.sparse_coo, torch.sparse_csr, torch.sparse_csc
nn = torch.nn
# fmt: off
_BY_SIZE: dict[str, Callable[[int], Example]] = {
    "assert_async": lambda n: call(aten._assert_async.msg, f(1), "x" * n),
    "fused_dropout": lambda n: call(aten._fused_dropout, f(n, 2), 0.5),
    "masked_scale": lambda n: call(aten._masked_scale, f(n), ints(n, dtype=torch.uint8), 2.0),
    "mm.dtype": lambda n: call(lambda a, b: torch.mm(a, b, a.dtype if n == 3 else FLOAT), f(n, 2), f(2, 2)),
    "bmm.dtype": lambda n: call(lambda a, b: torch.bmm(a, b, FLOAT), f(1, n, 2), f(1, 2, 2)),
    "addmm.dtype": lambda n: call(lambda a: torch.addmm(a, a, a, FLOAT), f(n, n)),
    "baddbmm.dtype": lambda n: call(lambda a: torch.baddbmm(a, a, a, FLOAT), f(2, n, n)),
    "addmm_activation": lambda n: call(aten._addmm_activation, f(2), f(n, 2), f(2, 2)),
    "lazy_clone": lambda n: call(aten._lazy_clone, f(n)),
    "clamp_max": lambda n: call(torch.clamp_max, f(n), 1),
    "_convolution": lambda n: call(
        aten._convolution, f(1, 2, n, n), f(2, 2, 1, 1), None, [1, 1], [0, 0], [1, 1], False, [0, 0], 1, False, False, True, True),
    "depthwise2d": lambda n: call(F.conv2d, f(2, 2, n, n), f(4, 1, 2, 2), groups=2),
    "depthwise3d": lambda n: call(F.conv3d, f(2, 2, n, n, n), f(4, 1, 2, 2, 2), groups=2),
    "conv_depthwise2d": lambda n: call(aten._conv_depthwise2d, f(1, 2, n, n), f(2, 1, 1, 1), [1, 1], None, [1, 1], [0, 0], [1, 1]),
    "slow_conv2d": lambda n: call(aten._slow_conv2d_forward, f(1, 2, n, n), f(2, 2, 1, 1), [1, 1], None, [1, 1], [0, 0]),
    "slow_conv_dilated2d": lambda n: call(aten.slow_conv_dilated2d, f(1, 2, n, n), f(2, 2, 1, 1), [1, 1]),
    "slow_conv_dilated3d": lambda n: call(aten.slow_conv_dilated3d, f(1, 2, n, n, n), f(2, 2, 1, 1, 1), [1, 1, 1]),
    "slow_conv_transpose2d": lambda n: call(aten.slow_conv_transpose2d, f(1, 2, n, n), f(2, 2, 1, 1), [1, 1]),
    "slow_conv_transpose3d": lambda n: call(aten.slow_conv_transpose3d, f(1, 2, n, n, n), f(2, 2, 1, 1, 1), [1, 1, 1]),
    "kaiser_window": lambda n: call(torch.kaiser_window, n + 1, dtype=FLOAT, device=CUDA),
    "randperm": lambda n: call(torch.randperm, n, dtype=FLOAT, device=CUDA),
    "range": lambda n: call(torch.range, 0, n, dtype=FLOAT, device=CUDA),
    "isin.scalar": lambda n: call(lambda x: (torch.isin(x, 1), torch.isin(1, x)), f(n)),
    "isin.sorting": lambda n: call(torch.isin, f(n), f(100 * n)),
    "aminmax": lambda n: call(lambda x: (aten._aminmax(x), aten._aminmax(x, 0)), f(n, 2)),
    "linear_combination": lambda n: call(aten._compute_linear_combination, f(n, 2), f(2, n)),
    "int8pack_mm": lambda n: call(aten._weight_int8pack_mm, f(n, 16), ints(16, 16, dtype=torch.int8), f(16)),
    "sync_batch_norm": lambda n: call(_sync_batch_norm, f(n, 2, 2, 2), f(2), f(2)),
    "batch_norm_update_stats": lambda n: call(aten.batch_norm_update_stats, f(n, 2), f(2), f(2), 0.1),
    "transform_qkv": lambda n: call(aten._transform_bias_rescale_qkv, f(2, n, 24), f(24), 2),
    "unique_dim_consecutive": lambda n: call(torch.unique_consecutive, f(n, 2), dim=0),
    "weight_norm": lambda n: call(torch._weight_norm, f(n, 3), f(n, 1), 0),
    "weight_norm_interface": lambda n: call(aten._weight_norm_interface, f(n, 3), f(n, 1), 0),
    "standard_gamma": lambda n: call(torch._standard_gamma, f(n)),
    "sample_dirichlet": lambda n: call(torch._sample_dirichlet, f(n, 2)),
    "dirichlet_grad": lambda n: call(torch._dirichlet_grad, f(n), f(n), f(n)),
    "poisson": lambda n: call(torch.poisson, f(n)),
    "binomial": lambda n: call(torch.binomial, f(n), f(n)),
    "bernoulli_": lambda n: call(lambda x, p: (x.bernoulli_(p.clamp(0, 1)), x.bernoulli_(0.5)), f(n), f(n)),
    "random_": lambda n: call(lambda x: (x.random_(), x.random_(2)), f(n)),
    "normal.float_Tensor": lambda n: call(torch.normal, 0.0, f(n)),
    "philox_normal": lambda n: call(lambda x: aten._philox_normal_(x, _keys(x)), f(n)),
    "philox_uniform": lambda n: call(lambda x: aten._philox_uniform_(x, _keys(x)), f(n)),
    "philox_keys": lambda n: call(lambda x: aten._philox_key_fold_in(aten._philox_key_split(_keys(x), n), 1), f(1)),
    "fake_quantize": lambda n: call(torch.fake_quantize_per_tensor_affine, f(n), 0.1, 0, 0, 255),
    "fake_quantize.tensor": lambda n: call(
        lambda x, zero: fixed(torch.fake_quantize_per_tensor_affine, scale=(1,))(x, zero_point=zero, quant_min=0, quant_max=9),
        f(n), ints(1, dtype=torch.int32)),
    "fake_quantize.channel": lambda n: call(torch.fake_quantize_per_channel_affine, f(2, n), f(2), ints(2, dtype=torch.int32), 0, 0, 9),
    "fake_quantize.learnable": lambda n: call(aten._fake_quantize_learnable_per_tensor_affine, f(n), f(1), f(1), 0, 255),
    "fake_quantize.learnable_channel": lambda n: call(aten._fake_quantize_learnable_per_channel_affine, f(2, n), f(2), f(2), 0, 0, 255),
    "moving_average_observer": lambda n: call(
        torch.fused_moving_avg_obs_fake_quant, f(n), ints(1, value=1), ints(1, value=1), f(1), f(1), f(1), ints(1, dtype=torch.int32), 0.1, 0, 255, 0),
    "masked_softmax": lambda n: call(aten._masked_softmax, f(n, 4), ints(n, 4, dtype=torch.bool), 1, 2),
    "softmax.half_to_float": lambda n: call(lambda x: (x.softmax(0, FLOAT), x.log_softmax(0, FLOAT)), f(n)),
    "shifts": lambda n: call(lambda x, y: (x << 1, x << y, x >> 1, x >> y), f(n), f(n)),
    "remainder.Scalar_Tensor": lambda n: call(torch.remainder, 2, f(n)),
    "unscale": lambda n: call(
        fixed(lambda grads, **rest: aten._amp_foreach_non_finite_check_and_unscale_(grads, **rest) or grads, found_inf=(1,), inv_scale=(1,)), [f(n), f(2)]),
    "update_scale": lambda n: call(aten._amp_update_scale_, f(1), ints(1, dtype=torch.int32), f(1), 2.0, 0.5, n),
    "fused_adam": lambda n: call(functools.partial(_fused_adam, torch._fused_adam_), [f(n)], [f(n)], [f(n)], [f(n)]),
    "fused_adamw": lambda n: call(functools.partial(_fused_adam, torch._fused_adamw_), [f(n)], [f(n)], [f(n)], [f(n)]),
    "fused_adam.lr": lambda n: call(
        functools.partial(_fused_adam, torch._fused_adam_, lr=torch.tensor(0.1)), [f(n)], [f(n)], [f(n)], [f(n)]),
    "fused_adamw.lr": lambda n: call(
        functools.partial(_fused_adam, torch._fused_adamw_, lr=torch.tensor(0.1)), [f(n)], [f(n)], [f(n)], [f(n)]),
    "fused_adagrad.lr": lambda n: call(functools.partial(_with_tensor_lr, torch.optim.Adagrad), f(n)),
    "fused_sgd.lr": lambda n: call(functools.partial(_with_tensor_lr, torch.optim.SGD), f(n)),
    **{
        f"foreach_{name}.ScalarList": lambda n, name=name: call(getattr(torch, f"_foreach_{name}"), [f(n), f(2)], [1, 2])
        for name in ("sub", "clamp_max", "clamp_min", "maximum", "minimum")
    },
    "foreach_addcmul.Tensor": lambda n: call(lambda x: torch._foreach_addcmul(x, x, x, torch.ones(1)), [f(n)]),
    "foreach_addcdiv.Tensor": lambda n: call(lambda x: torch._foreach_addcdiv(x, x, x, torch.ones(1)), [f(n)]),
    "foreach_pow.ScalarAndTensor": lambda n: call(torch._foreach_pow, 2, [f(n)]),
    "foreach_powsum": lambda n: call(lambda x: aten._foreach_powsum(x, 2), [f(n)]),
    "powsum": lambda n: call(lambda x: aten.linalg__powsum(x, 2), f(n)),
    "bucketize.Scalar": lambda n: call(torch.bucketize, 1, f(n)),
    "searchsorted.Scalar": lambda n: call(torch.searchsorted, f(n), 1),
    "coo_to_csr": lambda n: call(aten._convert_indices_from_coo_to_csr, ints(n), 3),
    "csr_to_coo": lambda n: call(aten._convert_indices_from_csr_to_coo, torch.arange(n + 1), ints(n)),
    "glu_jvp": lambda n: call(aten.glu_jvp, f(n, 1), f(n, 2), f(n, 2), 1),
    "glu_backward_jvp": lambda n: call(aten.glu_backward_jvp, f(n, 2), f(n, 1), f(n, 2), f(n, 1), f(n, 2), 1),
    "adaptive_avg_pool.out": lambda n: call(
        lambda x: (aten.adaptive_avg_pool2d(x, [2, 2], out=x.new_empty(0)), aten.adaptive_avg_pool3d(x, [2, 2, 2], out=x.new_empty(0))), f(1, n, n, n)),
    **{
        f"interpolate.{mode}{dims}{smooth}": lambda n, mode=mode, dims=dims, smooth=smooth: call(
            F.interpolate, f(2, n, *[4] * dims), size=3, mode=mode, antialias=smooth)
        for mode, dims, smooth in [
            ("bicubic", 2, True), ("bilinear", 2, True), ("bicubic", 2, False), ("bilinear", 2, False), ("trilinear", 3, False),
            ("linear", 1, False), *itertools.product(("nearest", "nearest-exact"), (1, 2, 3), [False])]
    },
    **{
        f"embedding_bag.{mode}": lambda n, mode=mode: call(F.embedding_bag, ints(n, 2), f(3, 2), mode=mode)
        for mode in ("sum", "mean", "max")
    },
    **{
        f"scatter.{mode}": lambda n, mode=mode: call(
            torch.scatter, f(n, 2), 0, ints(2, 2), f(2, 2), reduce=mode)
        for mode in ("add", "multiply")
    },
    **{
        f"scatter_value.{mode}": lambda n, mode=mode: call(torch.scatter, f(n, 2), 0, ints(2, 2), 2, reduce=mode)
        for mode in ("add", "multiply")
    },
    "layer_norm": lambda n: call(F.layer_norm, f(n, 4), [4], f(4), f(4)),
    "group_norm": lambda n: call(F.group_norm, f(n, 4, 2), 2, f(4), f(4)),
    "segment_reduce": lambda n: call(torch.segment_reduce, f(n), "sum", lengths=torch.tensor([1, n - 1]), unsafe=n == 3),
    # In deterministic mode the public functions go round these kernels.
    **{
        f"direct.{name}{dims}d": lambda n, name=name, dims=dims, args=args: call(getattr(aten, f"{name}{dims}d"), f(2, n, *[3] * dims), *args)
        for name, dims, args in [
            *(("replication_pad", dims, [[1] * 2 * dims]) for dims in (1, 2, 3)),
            ("upsample_bilinear", 2, [[4, 4], False]), ("upsample_trilinear", 3, [[4, 4, 4], False])]
    },
    "direct.nll_loss2d.sum": lambda n: call(F.nll_loss, f(2, n, 2, 2), ints(2, 2, 2), reduction="sum"),
    "direct.batch_norm.plain": lambda n: call(lambda x, mean: F.batch_norm(x, mean.detach(), mean.detach().clone(), training=n != 3), f(4, 3), f(3)),
    "direct.batch_norm.affine": lambda n: call(
        lambda x, mean, weight: F.batch_norm(x, mean.detach(), mean.detach().clone(), weight, weight, n != 3), f(4, 3), f(3), f(3)),
    "direct.tril_indices": lambda n: call(torch.tril_indices, n, n, dtype=FLOAT, device=CUDA),
    "direct.triu_indices": lambda n: call(torch.triu_indices, n, n, dtype=FLOAT, device=CUDA),
    "direct.bincount": lambda n: call(torch.bincount, ints(0), f(0), n),
    "cumsum.flat": lambda n: call(torch.cumsum, f(n), 0),
    "histc.range": lambda n: call(torch.histc, f(n), 4, 0, 2),
    "bincount.weights": lambda n: call(torch.bincount, ints(n), f(n)),
    "nll_loss2d": lambda n: call(F.nll_loss, f(2, n, 2, 2), ints(2, 2, 2), reduction="none" if n == 3 else "mean"),
    "nll_loss.byte": lambda n: call(F.nll_loss, f(2, n), ints(2, dtype=torch.uint8)),
    "embedding.many": lambda n: call(F.embedding, ints(2000 * n), f(3, 2)),
    "jagged_to_padded": lambda n: call(aten._jagged_to_padded_dense_forward, f(n, 2), [torch.tensor([0, 1, n])], [n]),
    "padded_to_jagged": lambda n: call(aten._padded_dense_to_jagged_forward, f(2, n, 2), [torch.tensor([0, 1, n])], n),
    "nested_from_padded": lambda n: call(lambda x: aten._nested_from_padded(x, torch.tensor([[1, 2], [n, 2]])), f(2, n, 2)),
    "encoder_fast_path": lambda n: call(_in_eval, nn.TransformerEncoderLayer(16, 2, 8, batch_first=True), f(2, n, 16)),
    "attention_fast_path": lambda n: call(
        lambda module, x: _in_eval(module, x, x, x, need_weights=n != 3), nn.MultiheadAttention(16, 2, batch_first=True), f(2, n, 16)),
    **{
        f"{kind.__name__}.{name}": lambda n, kind=kind, use=use: call(use, kind(2, 3, batch_first=n == 3), f(n, 2, 2))
        for kind in (nn.LSTM, nn.GRU, nn.RNN)
        for name, use in [("twice", _twice), ("without_cudnn", _without_cudnn)]
    },
    **{
        f"fft.{name}{size}": lambda n, name=name, size=size: call(getattr(torch.fft, name), f(n, 4, size))
        for name in ("fft", "rfft", "irfft", "fft2", "rfft2") for size in (8, 9)
    },
    "svd.driver": lambda n: call(torch.linalg.svd, f(n + 1, 2), False, driver=["gesvd", "gesvdj", "gesvda"][n % 3]),
    "lu.unpivoted": lambda n: call(torch.linalg.lu, torch.eye(n), pivot=False),
    "lu_factor.unpivoted": lambda n: call(torch.linalg.lu_factor, torch.eye(n), pivot=False),
    "lstsq": lambda n: call(torch.linalg.lstsq, f(4, n), f(4, 2)),
    "lstsq.gelsd": lambda n: call(torch.linalg.lstsq, f(4, n), f(4, 2), driver="gelsd"),
    "grouped_mm": lambda n: call(lambda a, b: torch._grouped_mm(a, b.mT), f(2, 8 * n, 16), f(2, 16, 16)),
    **{
        f"{name}.{str(layout).removeprefix('torch.')}": lambda n, layout=layout, use=use: call(use, _sparse(n, layout), f(n, n))
        for layout in (COO, CSR, CSC)
        for name, use in {
            "mm": torch.mm, "mm.reversed": lambda s, d: d @ s, "mv": lambda s, d: s @ d[0], "addmm": lambda s, d: torch.addmm(d, s, d),
            "sparse_mm": lambda s, d: s @ s, "add": lambda s, d: d + s, "add.sparse": lambda s, d: s + s, "mul": torch.mul,
            "to_dense": lambda s, d: s.to_dense(), "sum": lambda s, d: s.sum(), "sampled_addmm": lambda s, d: torch.sparse.sampled_addmm(s, d, d),
            "softmax": lambda s, d: torch.sparse.softmax(s, 1), "from_dense": lambda s, d: d.to_sparse(layout=s.layout),
        }.items()
    },
}
# fmt: on


def _int_mm() -> Iterator[Example]:
    for rows, inner, columns in [(17, 8, 8), (16, 8, 8), (32, 12, 8), (32, 8, 12), (32, 16, 16)]:
        yield call(torch._int_mm, f(rows, inner), f(columns, inner).t())


def _scaled_mms() -> Iterator[Example]:
    for options in [{}, {"rowwise": True}]:
        yield call(_scaled_mm, f(16, 16), f(32, 16).t(), out_dtype=torch.bfloat16, **options)
    yield call(_scaled_mm, f(3, 32), f(16, 32).t())
    yield call(_scaled_mm, f(16, 16), f(16, 16), out_dtype=torch.half)
    yield call(_scaled_mm, f(16, 8), f(16, 8).t(), out_dtype=torch.half)
    yield call(_scaled_mm, f(16, 16), f(8, 16).t(), out_dtype=torch.half)


def _attend(backend: SDPBackend | None, *args: Any, **kwargs: Any) -> Tensor:
    if backend is None:
        return F.scaled_dot_product_attention(*args, **kwargs)
    with sdpa_kernel(backend):
        return F.scaled_dot_product_attention(*args, **kwargs)


def _attention(backend: SDPBackend | None) -> Iterator[Example]:
    attend = functools.partial(_attend, backend)
    usual, by_length, packed = f(2, 2, 8, 8), f(2, 8, 2, 8).transpose(1, 2), f(2, 8, 3, 2, 8)
    for query in [
        usual,
        by_length,
        packed[:, :, 0].transpose(1, 2),
        f(8, 2, 2, 8).permute(1, 2, 0, 3),
        usual.mT,
        f(2, 8, 8),
        f(2, 2, 1, 8),
        *(f(2, 2, 4, size) for size in (7, 12, 136, 200, 264)),
    ]:
        yield call(attend, query, query, query)
    for options in [
        {"is_causal": True},
        {"dropout_p": 0.1},
        {"dropout_p": 0.5},
        {"attn_mask": ints(8, 8, value=1, dtype=torch.bool)},
        {"attn_mask": f(2, 1, 8, 8)},
        {"attn_mask": f(8, 8).t()},
        {"attn_mask": f(2, 8, 8)},
    ]:
        yield call(attend, by_length, usual, usual, **options)
    yield call(attend, f(2, 4, 8, 8), usual, usual, enable_gqa=True)
    yield call(attend, f(2, 2, 3, 8), usual, usual, is_causal=True)
    yield call(attend, usual, usual, f(2, 2, 8, 16))
    yield call(attend, usual, f(1, 2, 8, 8), f(1, 2, 8, 8))
    nested = torch.nested.nested_tensor([f(3, 2, 8), f(5, 2, 8)])
    yield call(lambda x: attend(*[x.transpose(1, 2)] * 3), nested)


def all_of_them() -> dict[str, Callable[[], Iterable[Example]]]:
    backends = [
        None,
        SDPBackend.FLASH_ATTENTION,
        SDPBackend.EFFICIENT_ATTENTION,
        SDPBackend.CUDNN_ATTENTION,
    ]
    return {
        **{name: functools.partial(map, make, (2, 3, 4)) for name, make in _BY_SIZE.items()},
        **{
            f"attention.{each and each.name}": functools.partial(_attention, each)
            for each in backends
        },
        "int_mm": _int_mm,
        "scaled_mm": _scaled_mms,
    }
