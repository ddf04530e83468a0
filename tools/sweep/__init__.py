"""The sweep: the same calls under the referee and under the simulator. See __main__.py."""
