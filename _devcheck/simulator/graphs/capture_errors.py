"""What a capture forbids, and what a replay must not find, as findings."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import torch

from _devcheck.blame.origin import Origin, Site
from _devcheck.findings.record import Finding
from _devcheck.support.names import short_name

from .. import native
from ..errors import cuda_messages, reporter


class _Refusal(NamedTuple):
    words: str  # CUDA's or PyTorch's
    problem: str
    hint: str
    other_role: str = "recorded here"


_ECHO = "CUDA error: operation failed due to a previous error during capture"
_WARM_UP = "run the same work, with any backward pass, once before the capture"
_FORK = "a stream joins a capture by waiting for the capturing stream"
# In the order of csrc/sim/access/capture.h.
_REFUSALS = [
    _Refusal(
        "CUDA error: operation not permitted when stream is capturing",
        "{wait}, which a capture forbids",
        "a graph needs fixed shapes and no values on the host; use torch.where for a mask or a "
        "branch, and read results after replay()",
    ),
    _Refusal(
        "Cannot copy between CPU and CUDA tensors during CUDA graph capture unless the CPU tensor "
        "is pinned. Please use tensor.pin_memory() or allocate the tensor with pin_memory=True.",
        "{call} copies between pageable memory and a GPU, which a capture forbids",
        "move it before the capture, or pin it and pass non_blocking=True",
    ),
    _Refusal(
        "CUDA error: dependency created on uncaptured work in another stream",
        "a capturing stream waits for work outside the capture",
        f"wait for it before the capture begins; {_FORK}",
    ),
    _Refusal(
        "CUDA error: operation not permitted on an event last recorded in a capturing stream",
        "{call} was called on an event that was recorded in a capture",
        "record it outside the capture, or make it with external=True",
    ),
    _Refusal(
        "CUDA error: operation would make the legacy stream depend on a capturing blocking stream",
        "the default stream waits for a capturing one",
        "keep the captured work off the default stream; for a backward pass, warm up on a side "
        "stream and drop the earlier passes' results",
    ),
    _Refusal(
        "CUDA error: operation would result in a merge of separate capture sequences",
        "a capturing stream waits for another capture",
        "capture one graph at a time",
    ),
    _Refusal(
        "CUDA error: capturing stream has unjoined work",
        "the capture ends although it never waited for a stream that joined it",
        "call torch.cuda.current_stream().wait_stream(side), or wait() on a collective's handle, "
        "before the capture ends",
        "that stream's last work",
    ),
    _Refusal(
        "CUDA error: operation not permitted when stream is capturing",
        "a graph is replayed during another's capture",
        "capture the work itself, or replay the two graphs in turn",
    ),
    _Refusal(
        "CUDA error: operation not permitted when stream is capturing",
        "{call} waits for the GPU or asks about it, which this capture forbids on any stream",
        'do that outside the capture, or pass capture_error_mode="thread_local" if another thread '
        'does it, and else "relaxed"',
    ),
    _Refusal(
        "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`",
        "{call} is its thread's first call of cuBLAS, which cannot start in a capture",
        _WARM_UP,
    ),
    _Refusal(
        "CUDA error: operation not permitted when stream is capturing",
        "{call} times its kernels for these sizes, and so waits, which a capture forbids",
        _WARM_UP,
    ),
    _Refusal(
        "CUDAGeneratorImpl::set_current_seed can be called during stream capture only if new seed "
        "is the same as the original seed.",
        "a generator gets a new seed during a capture",
        "seed it before the capture, or between replays",
    ),
    _Refusal(
        "{call} during CUDA graph capture. If you need this call to be captured, please file an "
        "issue. Current cudaStreamCaptureStatus: cudaStreamCaptureStatusActive",
        "a generator is made, copied, or asked about its offset during a capture",
        "do that before the capture",
    ),
]


def forbidden(
    number: int, call: str, site: Site | None, other: Site | None, began: Site | None, is_echo: bool
) -> Exception:
    """The error for a call, or with `is_echo` for a later one in the capture that it spoilt."""
    active, refusal = reporter.current(), _REFUSALS[number]
    problem = refusal.problem.format(call=short_name(call), wait=cuda_messages.describe_wait(call))
    places = [(refusal.other_role, other), ("the capture began here", began)]
    finding = Finding.of(
        "capture-error",
        problem,
        op=call.partition(".")[0] if call.startswith("aten::") else None,
        location=active.explainer.place(site),
        hint=refusal.hint,
        related=active.explainer.related(each for each in places if each[1] != site),
    )
    words = _ECHO if is_echo else refusal.words.format(call=call)
    exception: Callable[[str], Exception] = (
        torch.AcceleratorError if words.startswith("CUDA error") else RuntimeError
    )
    return active.error(exception, words, finding)


def misuse(words: str, hint: str) -> RuntimeError:
    """For a graph's methods, called at the wrong time or on the wrong stream."""
    active = reporter.current()
    finding = active.here("capture-error", words.partition(". ")[0].rstrip("."), hint=hint)
    return active.error(RuntimeError, words, finding)


def freed_input(
    op: str,
    is_written: bool,
    captured: Site | None,
    freed: Site | None,
    device: int,
    size: int,
    origin: tuple,
) -> None:
    active, verb = reporter.current(), "writes" if is_written else "reads"

    def explain() -> Finding:
        finding = active.here(
            "freed-graph-input",
            f"the graph's {short_name(op)} {verb} a tensor that has been freed since its capture",
            op,
            "a graph keeps addresses, not tensors; keep this one alive, and update it with copy_()",
        )
        return dataclasses.replace(
            finding,
            culprit=active.explainer.culprit_at(Origin(*origin), f"cuda:{device}", f"{size} bytes"),
            related=active.explainer.related([("captured here", captured), ("freed here", freed)]),
        )

    active.survive(("freed-graph-input", native.current_site(), captured, freed), explain)
