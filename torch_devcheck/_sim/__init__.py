"""The simulator: unmodified CUDA programs on a machine with no GPU."""
