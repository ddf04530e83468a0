"""Private memory pools, by the handles under which PyTorch knows them."""

import itertools
import weakref
from typing import Any

from .. import native
from ..errors.replacements import unavailable

Handle = tuple[int, int]

_numbers = itertools.count(1)
# A pool lives as long as a graph or a MemPool has it.
_pools: weakref.WeakValueDictionary[Handle, native.Pool] = weakref.WeakValueDictionary()


def shared_handle() -> Handle:
    return 0, next(_numbers)


def own_handle() -> Handle:
    return next(_numbers), 0


def pool_of(handle: Handle) -> native.Pool:
    return _pools.get(handle) or _pools.setdefault(handle, native.Pool(handle))


class MemPoolBase:
    """``torch._C._MemPool``."""

    allocator = allocator_device = None

    def __init__(self, allocator: Any = None, *options: bool) -> None:
        if allocator is not None:
            unavailable("a MemPool with an allocator of its own")()
        self._handle = shared_handle()
        self._pool = pool_of(self._handle)

    @property
    def id(self) -> Handle:
        return self._handle

    use_count = unavailable("MemPool.use_count()")


FUNCTIONS = {
    "_graph_pool_handle": shared_handle,
    "_cuda_beginAllocateCurrentThreadToPool": lambda device, handle: native.enter_pool(
        device, pool_of(handle)
    ),
    "_cuda_endAllocateToPool": lambda device, handle: native.leave_pool(),
    "_cuda_releasePool": lambda device, handle: None,
}
