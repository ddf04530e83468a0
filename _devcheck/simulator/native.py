"""The simulator's native module. Importing this builds it if need be, and changes nothing else."""

import importlib.util
from typing import Any

from _devcheck.builder import loader
from _devcheck.builder.library import SIM


def _import() -> Any:
    spec = importlib.util.spec_from_file_location(SIM.name, loader.load(SIM).path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


native = _import()
