"""What Inductor decides by benchmark, decided as it most likely would be."""

import contextlib
from collections.abc import Iterator
from typing import Any, NoReturn
from unittest import mock

import torch
from torch._inductor import config
from torch._inductor.fx_passes import pad_mm
from torch._inductor.runtime.benchmarking import benchmarker
from torch._inductor.select_algorithm import AlgorithmSelectorCache

from .plan import UnplannableError

# Each of these would benchmark, compile, use a cache, or change the graph that the program keeps.
_OFF = (
    "max_autotune",
    "max_autotune_gemm",
    "max_autotune_pointwise",
    "coordinate_descent_tuning",
    "benchmark_fusion",
    "benchmark_epilogue_fusion",
    "benchmark_combo_kernel",
    "reorder_for_compute_comm_overlap",
    "aten_distributed_optimizations.enable_overlap_scheduling",
    "triton.cudagraphs",
    "cpp_wrapper",
    "freezing",
    "fx_graph_cache",
    "fx_graph_remote_cache",
    "use_pre_grad_passes",
)


def _traced(size: Any) -> int:
    return size if isinstance(size, int) else size.node.hint


def _padding_pays(match: Any, left: torch.Tensor, right: torch.Tensor, *rest: Any) -> bool:
    """Tensor cores are several times faster on aligned rows, which outweighs the copies."""
    if config.force_shape_pad:
        return True
    m, k, n = map(_traced, (*left.shape[-2:], right.size(-1)))
    is_full_precision = torch.backends.cuda.matmul.fp32_precision != "tf32"
    if left.dtype == torch.float32 and is_full_precision:
        return False
    rows = (m if left.stride(-2) == 1 else k, k if right.stride(-2) == 1 else n, n)
    is_aligned = all(row % pad_mm.get_alignment_size(left) == 0 for row in rows)
    return not is_aligned and bool(pad_mm.is_mm_compute_bound(m, k, n, left.dtype))


def _refuse_to_benchmark(*args: Any, **kwargs: Any) -> NoReturn:
    raise UnplannableError("it would run a benchmark")


@contextlib.contextmanager
def without_benchmarks() -> Iterator[None]:
    select = AlgorithmSelectorCache.__call__

    def select_first(self: Any, name: str, choices: list[Any], *args: Any, **kwargs: Any) -> Any:
        return select(self, name, choices[:1], *args, **kwargs)  # the library's, if there is one

    with (
        config.patch({name: False for name in _OFF if hasattr(config, name)}),
        mock.patch.object(pad_mm, "_should_pad", _padding_pays),
        mock.patch.object(AlgorithmSelectorCache, "__call__", select_first),
        mock.patch.object(benchmarker, "benchmark", _refuse_to_benchmark),
        mock.patch.object(benchmarker, "benchmark_gpu", _refuse_to_benchmark),
    ):
        yield
