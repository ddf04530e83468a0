"""Writing past pytest's capture of output."""

import contextlib
from collections.abc import Iterator

import pytest


@contextlib.contextmanager
def output_shown(config: pytest.Config) -> Iterator[None]:
    capture = config.pluginmanager.getplugin("capturemanager")
    with capture.global_and_fixture_disabled() if capture else contextlib.nullcontext():
        yield
