"""The simulator: unmodified CUDA programs on a machine with no GPU."""

# Importing torch first: in a session, that import starts the simulator, which needs our modules
# whole. So a package whose modules use torch imports it before any of them is under way.
import torch  # noqa: F401
