"""What the outcome of a trial says about the op."""

import re

from .result import AuditCase
from .trial import Outcome

_FROM_THE_RUNTIME = re.compile(
    r"CUDA error|API call failed|driver|cudaError|CUBLAS|CUDA-capable|CUDA GPUs|INTERNAL ASSERT"
)


def is_device_error(outcome: Outcome, naming: str = "device|cuda|cpu|gpu") -> bool:
    words = re.sub(r"\S*/\S*", "", outcome.detail)  # a path such as ops/cuda/nms.cu says nothing
    return outcome.kind == "no-kernel" or (
        outcome.kind == "raised"
        and bool(re.search(naming, words, re.IGNORECASE))
        and not _FROM_THE_RUNTIME.search(words)
    )


def judge_placed(label: str, home: str, outcome: Outcome) -> AuditCase:
    verdicts = {
        "returned": "accepted",
        "misplaced-output": "wrong-output-device",
        "crashed": "crashed",
    }
    is_error = outcome.kind in ("raised", "no-kernel")
    reason = "the correctly placed call raises: " * is_error + outcome.detail
    return AuditCase(label, home, verdicts.get(outcome.kind, "not-checked"), reason)


def judge_moved(argument: str, device: str, outcome: Outcome, control: Outcome) -> AuditCase:
    if outcome.kind in ("returned", "misplaced-output"):
        return AuditCase(argument, device, "accepted", "the call returned")
    if outcome.kind == "crashed":
        return AuditCase(argument, device, "crashed", outcome.detail)
    if outcome.kind == "unknown":
        return AuditCase(argument, device, "not-checked", outcome.detail)
    if outcome == control:
        return AuditCase(
            argument, device, "not-checked", "it fails as the correctly placed call does"
        )
    if not is_device_error(outcome):
        return AuditCase(argument, device, "not-checked", f"not a device check: {outcome.detail}")
    return AuditCase(argument, device, "rejected", outcome.detail)
