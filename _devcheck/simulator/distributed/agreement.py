"""What ranks must agree on. They compare before any data moves, which NCCL never does."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from _devcheck.findings.record import Finding
from _devcheck.support.names import dtype_name

from ..errors import reporter
from .watcher import watcher

_BYTES_FOR_A_RANK, _BYTES_FOR_THE_REST = 80, 4096
_LONGEST_PATH = 250  # whose every character JSON may spell with twelve


def contents(tensor: Tensor | None) -> str:
    """NCCL is told a count and a dtype, so shapes may differ."""
    if tensor is None or not tensor.numel():
        return ""
    return f"{tensor.numel()} {dtype_name(tensor.dtype)}"


@dataclasses.dataclass(frozen=True)
class Signature:
    op: str  # as NCCL knows it, with the reduction and the root
    sends: Sequence[str]  # the contents, for each played rank of the group
    receives: Sequence[str]
    rank: int  # in the job
    site: Any
    is_after_stop: bool  # by --steps, as in a `finally`
    start: float = 0  # as predicted, which is known only when it is sent

    @staticmethod
    def length(group_size: int) -> int:
        return _BYTES_FOR_THE_REST + group_size * _BYTES_FOR_A_RANK

    def encode(self, start: float) -> bytes:
        site = self.site if self.site and len(json.dumps(self.site)) < 12 * _LONGEST_PATH else None
        fields = [self.op, self.sends, self.receives, self.rank, site, self.is_after_stop, start]
        return json.dumps(fields).encode()

    @classmethod
    def decode(cls, data: bytes) -> "Signature":
        return cls(*json.loads(data))

    def __str__(self) -> str:
        name, _, options = self.op.partition(" ")
        parts = set(filter(None, (*self.sends, *self.receives)))
        if len(parts) > 1:
            lists = (
                ", ".join(each or "0" for each in side) for side in (self.sends, self.receives)
            )
            size = " that sends [{}] and receives [{}]".format(*lists)
        else:
            size = "".join(f" of {part}" for part in parts)
        return f"{name}{size} {options}".strip()


def _hint(first: Signature, second: Signature) -> str:
    if first.op != "send":
        if first.site != second.site or first.op.partition(" ")[0] != second.op.partition(" ")[0]:
            return (
                "the ranks are at different calls; look for a branch on the rank, for uneven "
                "numbers of batches, or for parameters that only some ranks use"
            )
        if first.op != second.op:
            return "pass the same root and the same reduction on every rank"
    return "make the tensors' sizes and dtypes agree; pad them to the largest if the data is uneven"


def _end_job(
    first: Signature,
    second: Signature,
    everyone: Sequence[Signature],
    earlier: Sequence[Signature] = (),
) -> None:
    if first.is_after_stop or second.is_after_stop:
        watcher.give_up()
    explainer = reporter.current().explainer
    ranks_by_call: dict[tuple[str, Any], list[str]] = {}
    for each in everyone:
        ranks_by_call.setdefault((str(each), each.site and tuple(each.site)), []).append(
            str(each.rank)
        )
    related = explainer.related(
        [
            *(
                (f"rank{'s' * (len(ranks) > 1)} {', '.join(ranks)}: {call}", site)
                for (call, site), ranks in ranks_by_call.items()
            ),
            *(
                (f"rank {it.rank}, just before: {it}, met from another line", it.site)
                for it in earlier
            ),
        ]
    )
    finding = Finding.of(
        "collective-mismatch",
        f"rank {first.rank} calls {first}, but rank {second.rank} calls {second}",
        location=explainer.place(first.site or second.site),
        hint=_hint(first, second),
        ranks=tuple(sorted(each.rank for each in everyone)),
        related=related,
    )
    watcher.end_job(finding)


class Agreement:
    """Of one communicator's collectives."""

    def __init__(self) -> None:
        # Calls that fitted, but came from different lines. The ranks may have parted there.
        self._parting: Sequence[Signature] = ()

    def check(self, everyone: Sequence[Signature]) -> None:
        """Ends the job unless they agree."""
        for i, first in enumerate(everyone):
            for j, second in enumerate(everyone[:i]):
                is_fit = (
                    first.sends[j] == second.receives[i] and second.sends[i] == first.receives[j]
                )
                if first.op != second.op or not is_fit:
                    _end_job(second, first, everyone, self._parting)
        other = next((each for each in everyone if each.site != everyone[0].site), None)
        self._parting = (self._parting or (everyone[0], other)) if other else ()


def check_transfer(send: Signature, receive: Signature) -> None:
    if list(send.sends) != list(receive.receives):
        _end_job(send, receive, [send, receive])
