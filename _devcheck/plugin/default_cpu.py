"""Finding the line on which a device-generic test left out device=."""

import ast
import inspect
import re
import textwrap

import pytest

from _devcheck.blame import makers, source
from _devcheck.findings.record import Finding, Place

from . import state


def _default_cpu_lines(item: pytest.Item) -> list[Place]:
    """The lines of the test that call a factory without device= and do not move the result."""
    try:
        lines, first = inspect.getsourcelines(getattr(item, "function", None))  # type: ignore[arg-type]
        nodes = list(ast.walk(ast.parse(textwrap.dedent("".join(lines)))))
    except (OSError, TypeError, SyntaxError):
        return []
    names = source.names_at((str(item.path), first), ())
    calls = makers.unmoved((node for node in nodes if isinstance(node, ast.Call)), names)
    bare = [call.lineno for call in calls if makers.is_bare_factory(call, names)]
    return [Place(item.location[0], first + n - 1, lines[n - 1].strip()) for n in sorted(set(bare))]


def tell_of_default_cpu(item: pytest.Item, failure: str | None) -> None:
    """For a test on a GPU that failed with this text, or passed without using the GPU."""
    places = _default_cpu_lines(item)
    if failure is not None:
        if not ("cpu" in failure and re.search("device|should be the same", failure)):
            return
        # Where origins are known, only the lines that the explanation names.
        named = [place for place in places if place.source in failure.partition("made at")[2]]
        places = named if "made at" in failure else places
    for place in places:
        message = "this test takes devcheck_device, but makes a tensor on the default CPU"
        hint = "pass device=devcheck_device"
        state.tell(item, Finding.of("default-cpu", message, location=place, hint=hint))
