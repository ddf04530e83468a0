"""``torch._C._CUDAGraph``, on which PyTorch's own ``CUDAGraph`` and ``graph`` then run."""

import warnings
import weakref
from typing import Self

import torch

from _devcheck.support import torch_releases

from .. import native
from ..errors import replaying
from ..errors.replacements import nothing, unavailable
from ..patching import Patch, rebase
from .capture_errors import misuse
from .pools import FUNCTIONS, Handle, MemPoolBase, own_handle, pool_of

_MODES = {
    "global": "GLOBAL",
    "default": "GLOBAL",
    "thread_local": "THREAD_LOCAL",
    "relaxed": "RELAXED",
}
_capturing: weakref.WeakValueDictionary[int, "GraphBase"] = weakref.WeakValueDictionary()


def is_capturing() -> bool:
    return torch.cuda.is_initialized() and native.capture_number(torch.cuda.current_stream()) > 0


class GraphBase:
    _graph: native.Graph | None = None
    _is_captured = _has_graph_exec = False
    _stream: torch.Stream
    _keeps_graph: bool
    _pools: dict[Handle, native.Pool]

    def __new__(cls, keep_graph: bool = False, num_rng_states: int = 0) -> Self:
        torch.cuda._lazy_init()
        graph = super().__new__(cls)
        graph._keeps_graph = keep_graph
        return graph

    def __init__(self, keep_graph: bool = False, num_rng_states: int = 0) -> None:
        pass

    def capture_begin(self, pool: Handle | None = None, capture_error_mode: str = "global") -> None:
        __tracebackhide__ = True
        if capture_error_mode not in _MODES:
            raise RuntimeError(
                "Unknown capture error mode. Expected `global`, `thread_local`, or `relaxed`, got "
                + capture_error_mode
            )
        if self._has_graph_exec:
            raise misuse(
                "This CUDAGraph instance already owns a captured graph. To capture a new graph, "
                "create a new instance.",
                "make a new CUDAGraph, or call reset() first",
            )
        stream = torch.cuda.current_stream()
        if stream.stream_id == 0:
            raise misuse(
                "CUDA graphs must be captured on a non-default stream. (However, after capture, "
                "it's ok to replay them on the default stream.)",
                "use `with torch.cuda.graph(graph):`, which switches to a side stream",
            )
        if is_capturing():
            raise misuse(
                "CUDA error: the operation cannot be performed in the present state",
                "this stream is being captured already; end that capture first",
            )
        handle = pool if pool and any(pool) else own_handle()
        self._pools, self._stream = {handle: pool_of(handle)}, stream
        mode = getattr(native.CaptureMode, _MODES[capture_error_mode])
        self._graph, self._is_captured = native.Graph(stream, self._pools[handle], mode), False
        _capturing[self._graph.capture_number] = self

    def capture_end_pre(self) -> None:
        __tracebackhide__ = True
        if self._graph is None or not self._graph.capture_number:
            raise misuse("capture_end() called before capture_begin().", "begin a capture first")
        if torch.cuda.current_stream() != self._stream:
            raise misuse(
                "Capture must end on the same stream it began on.",
                "make that stream current again first",
            )
        del _capturing[self._graph.capture_number]
        self._graph.end_capture()
        self._is_captured = True
        if self._graph.is_empty:
            warnings.warn(
                "The CUDA Graph is empty. This usually means that the graph was attempted to be "
                "captured on wrong device or stream.",
                stacklevel=2,
            )

    def capture_end(self) -> None:
        __tracebackhide__ = True
        GraphBase.capture_end_pre(self)
        self._has_graph_exec = not self._keeps_graph

    def _require_capture(self, words: str) -> native.Graph:
        __tracebackhide__ = True
        if self._graph is None or not self._is_captured:
            raise misuse(words, "capture the graph first")
        return self._graph

    def instantiate(self) -> None:
        __tracebackhide__ = True
        self._require_capture("capture_end() must have been called before calling instantiate")
        if self._has_graph_exec and not self._keeps_graph:
            raise misuse(
                "instantiate() is intended to be called by the user only when keep_graph=true",
                "drop the call, since capture_end() has made it, or pass keep_graph=True",
            )
        self._has_graph_exec = True

    def replay(self) -> None:
        __tracebackhide__ = True
        words = "Called CUDAGraph::replay without a preceding successful capture."
        graph = self._require_capture(words)
        replaying.state.is_on = True
        try:
            graph.replay()
        finally:
            replaying.state.is_on = False
        self._has_graph_exec = True

    def reset(self) -> None:
        self._graph, self._pools = None, {}
        self._is_captured = self._has_graph_exec = False

    def pools(self) -> list[Handle]:
        self._require_capture("Called CUDAGraph::pool() without a preceding successful capture.")
        return list(self._pools)

    def pool(self) -> Handle:
        return GraphBase.pools(self)[0]

    def _retain_pool(self, handle: Handle) -> None:
        self._pools[handle] = pool_of(handle)

    def _get_rng_state_buffers(self) -> list[torch.Tensor]:
        return []

    @staticmethod
    def get_currently_capturing_graph() -> "GraphBase":
        if not is_capturing():
            raise RuntimeError("The current stream is not currently capturing.")
        return _capturing[native.capture_number(torch.cuda.current_stream())]

    # A capture follows each generator that it draws from.
    register_generator_state = capture_end_post = enable_debug_mode = nothing
    debug_dump = raw_cuda_graph = raw_cuda_graph_exec = unavailable("looking into a CUDA graph")
    set_raw_cuda_graph_exec = unavailable("a CUDA graph that was instantiated elsewhere")
    begin_capture_to_if_node = begin_capture_to_while_node = unavailable(
        "a conditional node of a CUDA graph"
    )


def install() -> None:
    reason = "CUDA graphs and memory pools"
    for module in ("torch._C", "torch.cuda.graphs", "torch.cuda.memory"):
        Patch(module, reason).provide(**FUNCTIONS, _cuda_isCurrentStreamCapturing=is_capturing)
    for each in torch_releases.graph_classes():
        Patch(f"{each.__module__}:{each.__name__}", reason).edit(lambda it: rebase(it, GraphBase))
    Patch("torch.cuda:MemPool", reason).edit(lambda it: rebase(it, MemPoolBase))
