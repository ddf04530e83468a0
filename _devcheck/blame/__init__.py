"""Which tensor is at fault, where it came from, and what to do about it."""

import torch  # noqa: F401  (see "Importing torch first" in _devcheck/simulator/__init__.py)
