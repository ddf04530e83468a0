"""CUDA graphs. The capture and the replay are in csrc/sim/graphs."""
