"""Turning what the simulator or PyTorch refuses into findings, and following each to its end."""
