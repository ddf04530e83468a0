"""The report of `devcheck doctor`. It compiles, opens and writes nothing."""

import platform
from collections.abc import Callable

from . import cache, loader, toolchain
from .library import LIBRARIES, BuildError, Library


def diagnose() -> tuple[list[tuple[str, str]], bool]:
    """Return the report's rows, and whether every library is built or can be."""
    import torch

    rows = [
        ("Python", platform.python_version()),
        ("torch", f"{torch.__version__} (CUDA {torch.version.cuda or 'none'})"),
        ("GPUs", ", ".join(toolchain.gpu_architectures()) or "none visible"),
    ]
    tools: dict[str, Callable[[], str]] = {
        "compiler": toolchain.find_compiler,
        "ninja": toolchain.find_ninja,
        "Python.h": toolchain.find_python_headers,
        "nvcc": lambda: "{0.path} (CUDA {0.version})".format(toolchain.find_nvcc()),
    }
    missing = set()
    for tool, find in tools.items():
        try:
            rows.append((tool, find()))
        except BuildError as error:
            missing.add(tool)
            rows.append((tool, f"{'not used' if tool == 'nvcc' else 'missing'}: {error}"))
    rows.append(("cache", ", ".join(map(str, cache.roots())) or "temporary"))
    healthy = True
    for library in LIBRARIES:
        lines, usable = _describe(library, missing)
        rows += [("" if number else library.name, line) for number, line in enumerate(lines)]
        healthy &= usable
    return rows, healthy


def _describe(library: Library, missing_tools: set[str]) -> tuple[list[str], bool]:
    try:
        plan = loader.plan(library)
    except BuildError as error:
        return [f"cannot be built: {error}"], False
    if plan.binary:
        lines = [f"built ({plan.binary.route}) for torch {plan.stamp['torch']}: {plan.binary.path}"]
        if library.has_cuda_sources:
            lines.append(f"CUDA kernels: {plan.binary.architectures or 'none'}")
        return lines + plan.notes, True
    needed = {"compiler", "ninja"} | ({"Python.h"} if library.uses_python else set())
    if lacking := sorted(needed & missing_tools):
        return [f"not built, and cannot be without: {', '.join(lacking)}", *plan.notes], False
    name = cache.entry_name(library, plan.stamp, plan.architectures)
    for log in (root / f"{name}.log" for root in cache.roots()):
        if log.is_file():
            return [f"not built; the last build did not finish, see {log}", *plan.notes], False
    return ["not built yet; first use or `devcheck build` will build it", *plan.notes], True
