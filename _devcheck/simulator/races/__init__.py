"""The findings for what csrc/sim/races detects."""
