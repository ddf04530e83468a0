"""Words for the faults of a compiled kernel's launch, which an audit and any run share."""

GUARD = "put `const c10::cuda::CUDAGuard guard(x.device());` before the launch"
CURRENT_STREAM = "launch with <<<grid, block, bytes, at::cuda::getCurrentCUDAStream()>>>"
# By words of the refusals in csrc/sim/runtime/launch.h.
_FOR_REFUSALS = {
    "is empty": "return before the launch when there are no elements",
    "exceeds": "put the large dimension in the grid's x, or loop over it in the kernel",
    "the block": "use at most 1024 threads in a block, and more blocks",
    "shared memory": "use less, or opt in with cudaFuncSetAttribute up to the GPU's limit",
    "": "check the grid, the block and the shared memory against the GPU's limits",
}


def for_refusal(refusal: str) -> str:
    return next(hint for words, hint in _FOR_REFUSALS.items() if words in refusal)


def stream_name(handle: int) -> str:
    """Besides 0, the runtime has two handles of its own for default streams."""
    return "the default stream" if handle <= 2 else "a stream that waits for nothing"
