import runpy
import sys

import pytest
import torch


@pytest.fixture
def finding_of():
    """The finding of the exception that a call must raise."""
    from _devcheck.simulator.errors import recognition

    def call(exception, function, *args, match=None, **kwargs):
        with pytest.raises(exception, match=match) as caught:
            try:
                function(*args, **kwargs)
            except exception as error:
                found = [finding for _, _, finding in recognition.findings_in(error)]
                raise
        assert len(found) == 1, caught.value
        return found[0]

    return call


@pytest.fixture
def execute(monkeypatch):
    def run(program, *arguments):
        monkeypatch.setattr(sys, "argv", [str(program), *arguments])
        runpy.run_path(str(program), run_name="__main__")

    yield run
    torch.set_default_device(None)


@pytest.fixture
def survived(monkeypatch):
    """Takes the findings so far for which nothing is raised. Any that are left fail the test."""
    from _devcheck.simulator import native
    from _devcheck.simulator.errors import reporter

    found = []
    torch.cuda.init()

    def keep(key, explain):
        found.append(explain())

    # Or the finding would be placed on that line, the innermost of user code.
    keep.__code__ = keep.__code__.replace(co_filename=pytest.__file__)
    monkeypatch.setattr(reporter.current(), "survive", keep)

    def take():
        native.deliver_races()
        taken, found[:] = found[:], []
        return taken

    yield take
    for device in reversed(range(torch.cuda.device_count())):
        torch.cuda.set_stream(torch.cuda.default_stream(device))
        torch.cuda.synchronize(device)
    assert take() == []


@pytest.fixture(autouse=True)
def fresh_capture_stream(monkeypatch):
    """Streams come round after 32, so an old one may be the test's own side stream."""
    monkeypatch.setattr("torch.cuda.graph.default_capture_stream", None)
