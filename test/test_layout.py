"""Imports and includes point one way, as docs/architecture.md says."""

import ast
import graphlib
import importlib.util
import re

import pytest
from support import ROOT, devcheck_run, python, succeeded

# From the top. A module is in the layer of the longest name that it starts with.
LAYERS = [
    ["torch_devcheck.__main__"],
    ["_devcheck.cli", "_devcheck.plugin", "_devcheck.child_site", "_devcheck.autoload"],
    ["_devcheck.stand_ins", "_devcheck.dry_run"],
    ["torch_devcheck.__init__"],
    ["torch_devcheck._audit", "torch_devcheck._simulate"],
    ["torch_devcheck"],
    ["_devcheck.simulator"],
    ["_devcheck.simulator.process_life"],
    ["_devcheck.simulator.errors"],
    [f"_devcheck.simulator.{name}" for name in ("native", "origins", "patching", "rules")],
    ["_devcheck.blame", "_devcheck.timing"],
    ["_devcheck.session"],
    ["_devcheck.findings"],
    ["_devcheck.builder"],
    ["_devcheck.support", "_devcheck.__init__"],
]
DEPTHS = {name: depth for depth, names in enumerate(LAYERS) for name in names}
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path
    for package in ("torch_devcheck", "_devcheck")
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
    assert "_devcheck.simulator.start" in GRAPH["torch_devcheck._simulate"]
    upwards = [(a, b) for a in GRAPH for b in GRAPH[a] if depth_of(b) < depth_of(a)]
    assert upwards == []


def test_there_is_no_cycle():
    assert set(graphlib.TopologicalSorter(GRAPH).static_order()) == set(FILES)


def test_the_entry_points_use_only_public_names():
    used = {
        b for a in GRAPH if a.startswith("_devcheck") for b in GRAPH[a] if b.startswith("torch_")
    }
    assert used == {"torch_devcheck.__init__"}


def is_importable(module):
    return ".triton." not in module or importlib.util.find_spec("triton")


def modules_in(*packages):
    names = (name.removesuffix(".__init__") for name in FILES if "child_site" not in name)
    return [name for name in names if name.startswith(packages) and is_importable(name)]


@pytest.mark.parametrize(
    ("modules", "absent"),
    [
        (["_devcheck.plugin", *modules_in("_devcheck.cli", "_devcheck.builder")], "torch"),
        (modules_in("_devcheck.session", "_devcheck.findings"), "torch"),
        (modules_in("_devcheck.simulator", "_devcheck.blame"), "torch_devcheck"),
    ],
)
def test_what_an_import_leaves_out(modules, absent):
    imported = succeeded(python("-c", f"import sys, {', '.join(modules)}; print(*sys.modules)"))
    assert set(modules) <= set(imported.split()) and absent not in imported.split()


@pytest.mark.parametrize("module", ["_devcheck.simulator.cuda.storage", "_devcheck.blame.hints"])
def test_in_a_session_our_module_may_be_the_one_that_imports_torch(module):
    program = f"import {module}, torch; print(torch.ones(1).cuda().device)"
    assert succeeded(devcheck_run("-c", program)) == "cuda:0\n"


# The folders of csrc/sim, from the top. Those of one layer do not include each other.
NATIVE_LAYERS = [
    ["python"],
    ["kernels"],
    ["bridge"],
    ["shapes", "runtime", "random", "flaws", "numerics"],
    ["calls"],
    ["access"],
    ["storage"],
    MODELS := ["races", "memory", "origins", "timing"],
    ["core"],
    ["platform"],
]
NATIVE_DEPTHS = {name: depth for depth, names in enumerate(NATIVE_LAYERS) for name in names}


def includes_of(path):
    """Each with its opening quote or bracket."""
    return re.findall(r'^#include ([<"].*)[>"]', path.read_text(), re.M)


INCLUDES = [
    (path.parent.name, it) for path in ROOT.glob("csrc/sim/*/*") for it in includes_of(path)
]


def test_no_native_folder_includes_a_higher_one_or_a_neighbour():
    pairs = {(folder, header.split("/")[1]) for folder, header in INCLUDES if header[0] == '"'}
    assert {folder for folder, _ in INCLUDES} == set(NATIVE_DEPTHS) and ("races", "core") in pairs
    assert [(a, b) for a, b in pairs if a != b and NATIVE_DEPTHS[b] <= NATIVE_DEPTHS[a]] == []


def test_the_models_know_no_tensor():
    reached = {header for folder, header in INCLUDES if folder in MODELS}
    for _ in NATIVE_LAYERS:  # and what those include
        ours = [ROOT / "csrc" / header[1:] for header in reached if header[0] == '"']
        reached |= {header for path in ours for header in includes_of(path)}
    assert "<span" in reached
    assert [it for it in reached if re.search("ATen|torch/|Tensor|Storage", it)] == []


def test_only_platform_includes_the_systems_headers():
    is_systems = re.compile(r"<(?!ATen/|c10/|torch/|pybind11/|Python\.h).*\.h$|<csignal$").match
    assert {folder for folder, header in INCLUDES if is_systems(header)} == {"platform"}


def test_only_platform_and_dry_runs_use_linuxs_own_interfaces():
    linuxs = re.compile(r"/proc\b|prctl|sigtimedwait|sched_getaffinity|MSG_NOSIGNAL")
    users = {name for name, path in FILES.items() if linuxs.search(path.read_text())}
    assert {name for name in users if ".dry_run." not in name} == {
        "_devcheck.support.platform.linux"
    }


def test_both_versions_of_the_platform_have_the_same_names():
    def names(version):
        body = ast.parse(FILES[f"_devcheck.support.platform.{version}"].read_text()).body
        return {it.name for it in body if isinstance(it, ast.FunctionDef) and it.name[0] != "_"}

    assert "is_running" in names("linux") == names("portable")
