"""Values that go wrong in silence. csrc/sim/flaws finds and follows them."""
