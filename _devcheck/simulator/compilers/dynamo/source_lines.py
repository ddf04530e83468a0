"""The code that is generated for a graph counts as the user's lines that it was traced from."""

import re
from typing import Any

import torch.fx

from _devcheck.blame.origin import Site

from ... import native
from ...patching import Patch

_STEP = re.compile(r'^ *File "(.*)", line (\d+)', re.M)


def site_of(node: torch.fx.Node) -> Site | None:
    steps = reversed(_STEP.findall(node.meta.get("stack_trace") or ""))
    return next(((file, int(line)) for file, line in steps if native.is_user_file(file)), None)


def install() -> None:
    @Patch("torch.fx:GraphModule.recompile", "the lines of findings in traced code").wrap
    def recompile(original: Any, module: Any) -> Any:
        generated = original(module)
        sites, code = list(map(site_of, module.graph.nodes)), type(module).forward.__code__
        lines = {
            code.co_firstlineno + line: site
            for line, index in (generated._lineno_map or {}).items()
            if index is not None and (site := sites[index])
        }
        if lines:
            native.map_generated_lines(code.co_filename, lines)
        return generated
