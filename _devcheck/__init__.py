"""The tool behind `devcheck` and `pytest --devcheck`. Importing any part of it builds no ops.

PYTEST_DONT_REWRITE: a session has imported it before pytest starts.
"""

__version__ = "0.2.0"
