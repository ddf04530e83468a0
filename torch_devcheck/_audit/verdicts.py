"""What the outcome of a trial says about the op, and what to change in one that fails."""

import re

from _devcheck.support import launch_hints

from .result import AuditCase
from .trial import Outcome

_FROM_THE_RUNTIME = re.compile(
    r"CUDA error|API call failed|driver|cudaError|CUBLAS|CUDA-capable|CUDA GPUs|INTERNAL ASSERT"
)
LAUNCH_FAULTS = ("wrong-launch-device", "wrong-stream", "bad-launch")
_ERRORS = ("raised", "asserted", "no-kernel", "refused")

_CHECK = "check each tensor's device first, with an assert, TORCH_CHECK or <devcheck/checks.h>"
_HINTS = {
    "crashed": _CHECK,
    "wrong-output-device": "make outputs with x.new_empty() or x.options(), which name x's device",
    "wrong-launch-device": launch_hints.GUARD,
    "wrong-stream": launch_hints.CURRENT_STREAM,
}


def is_device_error(outcome: Outcome, naming: str = "device|cuda|cpu|gpu") -> bool:
    words = re.sub(r"\S*/\S*", "", outcome.detail)  # a path such as ops/cuda/nms.cu says nothing
    return outcome.kind == "no-kernel" or (
        outcome.kind in ("raised", "asserted")
        and bool(re.search(naming, words, re.IGNORECASE))
        and not _FROM_THE_RUNTIME.search(words)
    )


def judge_placed(label: str, home: str, outcome: Outcome) -> AuditCase:
    verdicts = {
        "returned": "accepted",
        "misplaced-output": "wrong-output-device",
        **{kind: kind for kind in ("crashed", *LAUNCH_FAULTS)},
    }
    verdict = verdicts.get(outcome.kind, "not-checked")
    reason = "the correctly placed call raises: " * (outcome.kind in _ERRORS) + outcome.detail
    if outcome.launches and outcome.kind in ("crashed", *_ERRORS) and "host code" not in reason:
        return AuditCase(label, home, "not-checked", f"with no kernel's results, {reason}")
    hint = _HINTS.get(verdict, "")
    if verdict == "bad-launch":
        hint = launch_hints.for_refusal(reason)
    return AuditCase(label, home, verdict, reason, hint)


def judge_empty(home: str, outcomes: list[Outcome]) -> AuditCase:
    """An op may refuse empty input, but not launch or crash on it."""
    faults = [each for each in outcomes if each.kind not in ("returned", *_ERRORS)]
    worst = min(faults, key=lambda each: each.kind == "unknown", default=Outcome("returned"))
    return judge_placed("(empty)", home, worst)


def judge_moved(
    argument: str, device: str, outcome: Outcome, control: Outcome, trusts_rules: bool = False
) -> AuditCase:
    """With `trusts_rules`, the simulator's refusal in ATen's place counts as the op's."""

    def case(verdict: str, reason: str, hint: str = "") -> AuditCase:
        return AuditCase(argument, device, verdict, reason, hint)

    if outcome.kind in ("returned", "misplaced-output", *LAUNCH_FAULTS):
        return case(
            "accepted", "a kernel is launched" if outcome.launches else "the call returned", _CHECK
        )
    if outcome.kind == "crashed":
        return case("crashed", outcome.detail, _CHECK)
    if outcome.kind in ("unknown", "not-run"):
        return case("not-checked", outcome.detail)
    if outcome == control:
        return case("not-checked", "it fails as the correctly placed call does")
    if outcome.kind == "refused" and not trusts_rules:
        reason = "the op leaves the check to one of PyTorch's, which only a GPU can audit"
        return case("not-checked", f"{reason}: {outcome.detail}", _CHECK)
    # Only the device differs from the control's call, so that is what an assert is about.
    is_check = outcome.kind == "refused" or (
        outcome.kind == "asserted" and control.kind == "returned"
    )
    if not (is_check or is_device_error(outcome)):
        return case("not-checked", f"not a device check: {outcome.detail}")
    return case("rejected", outcome.detail)
