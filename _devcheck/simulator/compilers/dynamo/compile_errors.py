"""Findings for what Dynamo refuses. The exceptions stay Dynamo's own."""

import dataclasses
import functools
import re
from types import CodeType
from typing import Any

import torch

from _devcheck.blame.origin import Site
from _devcheck.findings.record import Finding, Related
from _devcheck.support.folders import PACKAGE

from ... import native, origins
from ...errors import reporter
from ...patching import Patch
from . import placement


def _graph_break(name: str, error: Any) -> Finding:
    active, steps = reporter.current(), list(reversed(error.real_stack or ()))
    reason = getattr(error, "gb_type", None) or error.msg.strip().partition("\n")[0]
    if any(step.filename.startswith(str(PACKAGE / "simulator")) for step in steps):
        finding = active.not_simulated_finding("tracing this call with torch.compile")
    else:
        hint = "rewrite this line so that it can be traced, or leave out fullgraph=True"
        finding = active.here("graph-break", f"{name} is not one graph: {reason}", hint=hint)
    sites = (native.user_site(step.filename, step.lineno or 0) for step in steps)
    return active.within(finding, next(filter(None, sites), None), origins.COMPILED_CALL)


def _recompile_limit(code: CodeType, last_compiled: Site | None) -> Finding:
    active, reasons = reporter.current(), torch._dynamo.utils.guard_failures.get(code) or [""]
    # A reason starts with the number of a compilation, and may end in a comment.
    reason = re.sub(r"^[\d/]+: | +#.*", "", reasons[-1].partition("\n")[0])
    finding = active.here(
        "recompile-limit",
        f"{code.co_name} has reached its recompile limit" + f", since {reason}" * bool(reason),
        hint="pass what varies as a tensor, mark sizes as dynamic, or raise "
        "torch._dynamo.config.recompile_limit",
    )
    sites = {
        "the compiled function": native.user_site(code.co_filename, code.co_firstlineno),
        "it was last compiled for this call": last_compiled,
    }
    places = {role: active.explainer.place(site) for role, site in sites.items()}
    related = [
        Related(k, place) for k, place in places.items() if place and place != finding.location
    ]
    return dataclasses.replace(finding, related=(*finding.related, *related))


def _explain(code: CodeType, error: Exception) -> Finding | None:
    from torch._dynamo import exc

    if isinstance(error, exc.FailOnRecompileLimitHit):
        return _recompile_limit(code, _last_compiled().get(code))
    if finding := placement.finding_behind(error):
        return finding
    if isinstance(error, exc.Unsupported | exc.UserError):
        return _graph_break(code.co_name, error)
    return None


@functools.cache
def _last_compiled() -> Any:
    """The calling site, by code object."""
    return torch._dynamo.utils.ExactWeakKeyDictionary()


def install() -> None:
    @Patch(
        "torch._dynamo.convert_frame:CatchErrorsWrapper.__call__", "explaining Dynamo's errors"
    ).wrap
    def convert(original: Any, wrapper: Any, frame: Any, *args: Any, **kwargs: Any) -> Any:
        from torch._dynamo.types import ConvertFrameReturn, FrameAction, FrameExecStrategy

        __tracebackhide__ = True
        # On a GPU, what the simulator does would be C++, which Dynamo never sees.
        if str(frame.f_globals.get("__name__")).startswith("_devcheck."):
            return ConvertFrameReturn(FrameExecStrategy(FrameAction.SKIP, FrameAction.SKIP))
        try:
            converted = original(wrapper, frame, *args, **kwargs)
        except Exception as error:
            if not reporter.attached_to(error) and (finding := _explain(frame.f_code, error)):
                reporter.current().attach(error, finding)
            raise
        if converted.guarded_code:
            _last_compiled()[frame.f_code] = origins.calling_site()
        return converted
