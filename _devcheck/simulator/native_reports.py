"""What the native code calls when it has something to report."""

import dataclasses
import warnings
from typing import Any, NoReturn

import torch

from _devcheck.blame.explainer import Operand
from _devcheck.blame.origin import Origin, Site
from _devcheck.support import cuda_abi
from _devcheck.support.names import short_name

from . import native, process_life
from .errors import cuda_messages, device_asserts, launch_faults, reporter, unsupported_calls
from .errors.misplacement import live_frames, misplaced_call
from .flaws import findings as flaws
from .graphs import capture_errors
from .memory import shortage
from .races import findings as races
from .rules.table import Rule
from .shapes import steering
from .timing import costs, loops


def _unverified(op: str, reason: str) -> None:
    active, message = reporter.current(), f"{op} ran on its CPU kernel; {reason}"
    if not active.ledger.has_report:
        warnings.warn(f"devcheck: unverified: {message}", stacklevel=3)
    active.ledger.add_lazily(
        (message, native.current_site()), lambda: active.here("unverified", message, op)
    )


@dataclasses.dataclass
class NativeReports:
    """What csrc/sim/core/reports.h calls."""

    rules: dict[str, Rule] = dataclasses.field(default_factory=dict)

    def misplaced(
        self, op: str, described: list[tuple[str, torch.Tensor, str, bool]]
    ) -> torch.device:
        __tracebackhide__ = True
        operands = [Operand(*each) for each in described]
        rule = self.rules.get(op.removeprefix("aten::"))
        with torch._C.DisableTorchFunction():
            return misplaced_call(op, operands, cuda_messages.for_mismatch(op, rule, operands))

    def cost_of_call(self, op: str, arguments: dict[str, Any], results: list[Any]) -> native.Cost:
        return costs.of_call(op, arguments, results)

    def uploaded(
        self, site: Site | None, born: Site | None, built: int, is_derived: bool, checksum: int
    ) -> None:
        loops.uploaded(site, born, built, is_derived, checksum)

    def wrong_generator(self, op: str, given: str) -> None:
        __tracebackhide__ = True
        active, needed = reporter.current(), "cpu" if given == "cuda" else "cuda"
        if given == "cpu" and active.tolerates(torch.Generator):
            return
        finding = active.here(
            "wrong-generator",
            f"{short_name(op)} got a {given} generator for a {needed} tensor",
            op,
            f'use torch.Generator("{needed}"), or draw on {given} and move the result',
        )
        if not active.carries_on_after(finding.kind):
            words = f"Expected a '{needed}' device type for generator but found '{given}'"
            raise active.error(RuntimeError, words, finding)
        active.ledger.add(finding)

    def unverified_kernel(self, op: str) -> None:
        _unverified(op, "a CPU build of torch cannot tell whether its library has a CUDA kernel")

    def unverified_placement(self, op: str) -> None:
        _unverified(
            op, "its arguments are on several devices, which only its CUDA kernel could judge"
        )

    def refused_by_library(
        self, op: str, words: str, described: list[tuple[str, torch.Tensor, str, bool]]
    ) -> None:
        __tracebackhide__ = True
        with torch._C.DisableTorchFunction():
            misplaced_call(op, [Operand(*each) for each in described], words)

    def launch_faults(
        self,
        kernel: str,
        library: str,
        can_catch: bool,
        device: int,
        refusal: str,
        pointers: list[tuple],
        wrong_stream: int | None,
    ) -> None:
        __tracebackhide__ = True
        active, name = reporter.current(), launch_faults.title(kernel, library)
        if wrong_stream is not None:
            launch_faults.note_wrong_stream(name, wrong_stream)
        fault = (
            launch_faults.refused(name, refusal)
            if refusal
            else launch_faults.misplaced(
                name, device, [launch_faults.Pointer(*p) for p in pointers]
            )
        )
        if fault is None:
            return
        finding, words = fault
        if active.carries_on_after(finding.kind):
            active.ledger.add(finding)
        elif can_catch:
            raise active.error(torch.AcceleratorError, words, finding)
        else:
            process_life.die_of(active.doubt_finding(finding))

    def skipped_kernel(self, kernel: str, library: str) -> None:
        launch_faults.note_skipped(launch_faults.title(kernel, library))

    def not_simulated(self, op: str, feature: str) -> NoReturn:
        __tracebackhide__ = True
        raise reporter.current().not_simulated(feature, op)

    def forbidden_wait(self, op: str) -> NoReturn:
        __tracebackhide__ = True
        active, wait = reporter.current(), cuda_messages.describe_wait(op)
        finding = active.here("host-sync", f"{wait}, which is forbidden here", op)
        words = "called a synchronizing CUDA operation"
        raise active.error(RuntimeError, words, dataclasses.replace(finding, severity="error"))

    def missing_kernel(self, op: str, key: str) -> NoReturn:
        __tracebackhide__ = True
        active, message = reporter.current(), f"{short_name(op)} has no {key} kernel"
        finding = active.here("no-cuda-kernel", message, op, "move its inputs with .cpu()")
        raise active.error(NotImplementedError, cuda_messages.for_missing_kernel(op, key), finding)

    def refused_dtypes(
        self, op: str, exception: str, words: str, operands: list[tuple[Any, ...]]
    ) -> NoReturn:
        __tracebackhide__ = True
        with torch._C.DisableTorchFunction():
            unsupported_calls.refuse_dtypes(op, exception, words, [each[:2] for each in operands])

    def refusal(self, op: str, words: str, problem: str, hint: str) -> NoReturn:
        __tracebackhide__ = True
        unsupported_calls.refuse(op, words, hint, problem)

    def failed_check(
        self, op: str, is_index_error: bool, words: str, described: list[tuple[Any, ...]]
    ) -> None:
        __tracebackhide__ = True
        exception = IndexError if is_index_error else RuntimeError
        operands = [Operand(*each) for each in described]
        device_asserts.raise_if_cuda_asserts(op, exception, words, operands, live_frames())

    def nondeterministic(self, op: str, kernel: str) -> None:
        __tracebackhide__ = True
        unsupported_calls.alert_nondeterministic(op, kernel)

    def made_up_value(self, op: str) -> None:
        __tracebackhide__ = True
        steering.note_value(op)

    def made_up_size(self, op: str, selected: int, elements: int) -> None:
        __tracebackhide__ = True
        steering.note_size(op, selected, elements)

    def race(self, kind: str, parties: list[tuple], memory: tuple) -> None:
        races.report(kind, parties, memory, live_frames())

    def flaw(self, facts: tuple, sink: Any, address: int) -> None:
        flaws.report(facts, sink, address, live_frames())

    def unfinished_event(self, recorded: Site | None) -> NoReturn:
        __tracebackhide__ = True
        raise races.unfinished_event(recorded)

    def forbidden_in_capture(self, *violation: Any) -> NoReturn:
        __tracebackhide__ = True
        raise capture_errors.forbidden(*violation)

    def freed_graph_input(self, *facts: Any) -> None:
        capture_errors.freed_input(*facts)

    def out_of_memory(self, *figures: int) -> NoReturn:
        __tracebackhide__ = True
        raise shortage.error(shortage.Shortage(*figures), live_frames())

    def device_properties(self) -> bytes:
        try:
            return cuda_abi.device_properties(reporter.current().settings.profile)
        except ImportError:
            return b""

    def fatally_not_simulated(self, feature: str) -> NoReturn:
        process_life.die_of(reporter.current().not_simulated_finding(feature))

    def host_access(self, device: int, size: int, origin: tuple) -> NoReturn:
        """Runs in the handler of the segmentation fault, and ends the process."""
        active, name = reporter.current(), f"cuda:{device}" if device >= 0 else "a GPU"
        finding = active.here(
            "host-access",
            f"host code touched the {'memory' if size else 'freed memory'} of a tensor on {name}",
            hint="on a GPU this is a segmentation fault; check each tensor's device before using "
            "its data_ptr(), as <devcheck/checks.h> does",
        )
        if size:
            culprit = active.explainer.culprit_at(Origin(*origin), name, f"{size} bytes")
            finding = dataclasses.replace(finding, culprit=culprit)
        process_life.die_of(finding)
