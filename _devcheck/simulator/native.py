"""The simulator's native module. Importing this builds it if need be, and changes nothing else."""

import importlib.util

from _devcheck.builder import loader
from _devcheck.builder.library import SIM

_spec = importlib.util.spec_from_file_location(SIM.name, loader.load(SIM).path)
assert _spec is not None and _spec.loader is not None
_module = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(_module)
globals().update({name: value for name, value in vars(_module).items() if name[0] != "_"})
