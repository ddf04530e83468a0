"""Imports point one way, as docs/architecture.md says."""

import ast
import graphlib
import importlib.util

from support import ROOT

# From the top. A module is in the layer of the longest name that it starts with.
LAYERS = [
    ["_devcheck_entry", "torch_devcheck.__main__"],
    ["torch_devcheck.__init__"],
    ["torch_devcheck._audit", "torch_devcheck._simulate"],
    ["torch_devcheck._sim"],
    ["torch_devcheck._findings"],
    ["torch_devcheck"],
    ["torch_devcheck._native"],
    ["_devcheck_entry.deferral"],
]
DEPTHS = {name: depth for depth, names in enumerate(LAYERS) for name in names}
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path
    for package in ("torch_devcheck", "_devcheck_entry")
    for path in (ROOT / package).rglob("*.py")
}


def depth_of(module):
    return DEPTHS[max((name for name in DEPTHS if f"{module}.".startswith(f"{name}.")), key=len)]


def imports_of(module):
    """The modules of ours that it imports, inside functions too."""
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.ImportFrom):
            relative = "." * node.level + (node.module or "")
            base = importlib.util.resolve_name(relative, module.rpartition(".")[0])
        elif isinstance(node, ast.Import):
            base = None
        else:
            continue
        for alias in node.names:
            names = [f"{base}.{alias.name}", base] if base else [alias.name]
            candidates = (each for name in names for each in (name, f"{name}.__init__"))
            if found := next((each for each in candidates if each in FILES), None):
                yield found


GRAPH = {module: set(imports_of(module)) for module in FILES}


def test_no_module_imports_a_higher_layer():
    assert "torch_devcheck._sim.start" in GRAPH["torch_devcheck._simulate"]
    upwards = [(a, b) for a in GRAPH for b in GRAPH[a] if depth_of(b) < depth_of(a)]
    assert upwards == []


def test_there_is_no_cycle():
    assert set(graphlib.TopologicalSorter(GRAPH).static_order()) == set(FILES)
