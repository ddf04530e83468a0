import pytest
import torch

from _devcheck.simulator.errors import recognition


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


@pytest.fixture
def finding_of():
    """The finding of the exception that a call must raise."""

    def call(exception, function, *args, match=None, **kwargs):
        with pytest.raises(exception, match=match) as caught:
            try:
                function(*args, **kwargs)
            except exception as error:
                found = [finding for _, _, finding in recognition.rides_in(error)]
                raise
        assert len(found) == 1, caught.value
        return found[0]

    return call
