"""Device memory as a program and its report see it. csrc/sim/memory does the counting."""
