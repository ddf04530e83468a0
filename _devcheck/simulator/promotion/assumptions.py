"""Whether an error is the library's fault, or arises only because the tests assume the CPU.

The library is at fault if a user who had moved everything within reach would still get the error.
"""

import dataclasses
import sys
from collections.abc import Hashable, Iterator, Sequence
from types import FrameType

import torch

from _devcheck.blame import source
from _devcheck.blame.explainer import describe_tensor
from _devcheck.blame.holdings import Holding, Search
from _devcheck.blame.inspection import is_a
from _devcheck.findings.record import Culprit, Finding, Place

from .. import native, origins
from ..errors import reporter
from . import choices, modules, moving, roles
from .roles import Role

_ASSUMES = "--promote cannot go on, since the program assumes the CPU: "
_HINT = "this is no bug of the library; pass device='cpu' to keep a tensor from being promoted"
# The kinds that a correct program for the CPU can get by being promoted.
_REFUSALS = {"device-mismatch", "wrong-generator", "no-cuda-kernel", "unsupported-dtype"}
_REFUSALS |= {"unsupported-call", "device-assert", "nondeterministic", "cuda-after-fork"}
_BUDGET = 100_000
_verdicts: dict[Hashable, bool] = {}


def _is_the_librarys(place: Place | None) -> bool:
    return place is not None and roles.of_file(place.file) is Role.LIBRARY


def _is_running(place: Place, frames: Sequence[FrameType]) -> bool:
    """Whether the line belongs to the function of one of these frames."""
    return any(
        choices.place_of((frame.f_code.co_filename, place.line)) == place
        for frame in frames
        if any(line == place.line for _, _, line in frame.f_code.co_lines())
    )


def _in_reach(frames: Sequence[FrameType], wanted: type = torch.Tensor) -> Iterator[Holding]:
    """What the tests' variables lead to, and the arguments with which they called the library."""
    scopes = [
        scope
        for frame in frames
        if roles.of_frame(frame) is Role.TESTS
        for scope in (source.variables(frame), frame.f_globals)
    ]
    for entry in roles.split(frames)[0][-1:]:
        code, variables = entry.f_code, source.variables(entry)
        count = code.co_argcount + code.co_kwonlyargcount
        scopes.insert(0, {name: variables.get(name) for name in code.co_varnames[:count]})
    roots = [
        Holding(name, value)
        for scope in scopes
        for name, value in list(scope.items())
        if not str(name).startswith("__")
    ]
    return Search(_BUDGET, wanted).tensors(roots, {})


def _is_left_behind(holding: Holding, frames: Sequence[FrameType]) -> bool:
    """Whether a module holds it in a way that .to() overlooks."""
    if holding.link == "unregistered":
        owners = (
            it for it in _in_reach(frames, torch.nn.Module) if modules.is_on_the_gpu(it.value)
        )
        return any(each.value is holding.value for each in Search(_BUDGET).tensors(owners, {}))
    is_overlooked = holding.link in ("attribute", "contained")
    return is_overlooked and holding.module is not None and modules.is_on_the_gpu(holding.module)


def _forgot_the_device(made: Place | None, frames: Sequence[FrameType]) -> bool:
    """For a CPU tensor that descends from one of that line."""
    if made is None or not _is_the_librarys(made) or made in choices.deliberate:
        return False
    if choices.converts_an_argument(made):
        return False
    if not choices.defaults_to_the_cpu(made):
        return False
    inner, caller = roles.split(frames)
    if _is_running(made, inner):
        return True
    held = [
        each
        for each in _in_reach(frames)
        if each.value.is_cpu and choices.place_of(choices.site_of(each.value)) == made
    ]
    if all(_is_left_behind(each, frames) for each in held):
        return True
    # The tests could have moved what an earlier call gave them, or asked for it on the GPU.
    is_fresh = choices.last_calls.get(made) == choices.call_in(caller)
    return is_fresh and all(each.parent or each.link for each in held)


def _was_given(culprit: Culprit, frames: Sequence[FrameType]) -> bool:
    """For a GPU tensor that belongs on the CPU, as the lengths of sequences do."""
    shape = culprit.description.partition("[")[2]
    return not _is_the_librarys(culprit.born) or any(
        choices.place_of(choices.site_of(each.value)) == culprit.root
        and describe_tensor(each.value).partition("[")[2] == shape
        for each in _in_reach(frames)
    )


def _is_misplaced_by_the_library(culprit: Culprit, frames: Sequence[FrameType]) -> bool:
    if culprit.device == "cpu":
        return _forgot_the_device(culprit.root or culprit.born, frames)
    return not _was_given(culprit, frames)


def _is_the_librarys_fault(finding: Finding, frames: Sequence[FrameType]) -> bool:
    culprit = finding.culprit
    if culprit and " returned gradient " in finding.message:  # met at the tests' backward()
        return _is_misplaced_by_the_library(culprit, frames)
    if not _is_the_librarys(finding.location) or modules.is_being_built(frames):
        return False
    if finding.kind == "device-assert":  # a test may expect the CPU's IndexError
        return not reporter.current().is_expecting_errors
    if finding.kind == "wrong-generator":
        return not any(each.parent is None for each in _in_reach(frames, torch.Generator))
    if finding.kind == "device-mismatch" and "tensor to numpy" not in finding.message:
        return culprit is not None and _is_misplaced_by_the_library(culprit, frames)
    return finding.kind != "cuda-after-fork"


def screen(finding: Finding, frames: Sequence[FrameType] | None = None) -> Finding:
    """The finding, or `not-simulated` in its place."""
    if finding.kind not in _REFUSALS:
        return finding
    frames = list(roles.outwards(sys._getframe())) if frames is None else frames
    with torch._C.DisableTorchFunction():
        if not moving.is_suspended() and _is_the_librarys_fault(finding, frames):
            return finding
    message = _ASSUMES + finding.message
    return dataclasses.replace(finding, kind="not-simulated", message=message, hint=_HINT)


def reason_in(finding: Finding) -> str | None:
    """What went wrong, if screen() has put this one in its place."""
    is_ours = finding.message.startswith(_ASSUMES)
    return finding.message.removeprefix(_ASSUMES) if is_ours else None


def tolerates(misplaced: object) -> bool:
    """Whether to use this tensor or generator where it is, as the CPU would have."""
    if moving.is_suspended():
        return False
    if roles.of_running_line() is not Role.LIBRARY:
        return True
    active, frames = reporter.current(), list(roles.outwards(sys._getframe()))
    if not is_a(misplaced, torch.Tensor):
        return reason_in(screen(active.here("wrong-generator", ""), frames)) is not None
    origin = origins.origin_of(misplaced)
    key = native.current_site(), origin[:2], choices.call_in(roles.split(frames)[1])
    if key not in _verdicts:
        with torch._C.DisableTorchFunction():
            facts = str(misplaced.device), describe_tensor(misplaced)
        culprit = active.explainer.culprit_at(origin, *facts)
        finding = dataclasses.replace(active.here("device-mismatch", ""), culprit=culprit)
        _verdicts[key] = reason_in(screen(finding, frames)) is not None
    if _verdicts[key]:  # the op's result may be on the CPU, with no ancestor to say why
        choices.deliberate.add(choices.place_of(key[0]))
    return _verdicts[key]


def forget(test: str | None) -> None:
    _verdicts.clear()
