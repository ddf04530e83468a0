"""A backward pass on CUDA has the Python state of autograd's thread, not its caller's."""

import contextvars
import threading

import pytest
import torch

pytestmark = pytest.mark.simulated

local, variable = threading.local(), contextvars.ContextVar("variable")


def backward(hook, leaf="cuda", root="cuda"):
    y = torch.ones(2, device=leaf, requires_grad=True).clone()
    y.register_hook(lambda _: hook() and None)
    y.to(root).sum().backward()


def test_the_finding_is_on_the_line_that_reads_the_value(finding_of):
    local.scale = 2

    def hook():
        return local.scale

    found = finding_of(AttributeError, backward, hook)
    assert (found.kind, found.location.source) == ("lost-thread-local", "return local.scale")
    assert found.related[0].place.source == "y.to(root).sum().backward()"
    assert local.scale == 2


def test_a_context_variable_is_lost_too(finding_of):
    variable.set(1)
    assert "`variable`" in finding_of(LookupError, backward, variable.get).message


def test_the_thread_keeps_its_own_values_from_pass_to_pass():
    own, seen = threading.local(), []
    own.count = 100
    for _ in range(2):
        backward(lambda: seen.append(vars(own).setdefault("count", 0)) or setattr(own, "count", 1))
    assert (seen, own.count) == ([0, 1], 100)


def test_what_runs_on_the_callers_thread_keeps_its_values():
    local.scale, seen = 3, []
    for devices in [("cpu", "cpu"), ("cpu", "cuda")]:
        backward(lambda: seen.append(local.scale), *devices)
    with torch.autograd.set_multithreading_enabled(False):
        backward(lambda: seen.append(local.scale))
    assert seen == [3, 3, 3]
