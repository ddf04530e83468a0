"""What CUDA demands of each ATen op, as data."""
