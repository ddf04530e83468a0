"""The pytest plugin. pytest imports it on every run, so it stays inert and light until used.

PYTEST_DONT_REWRITE
"""

import os
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from _devcheck.session import options
from _devcheck.session.session import Session
from _devcheck.support.simulation_state import is_simulating

from .capture import output_shown

_MARKERS = (
    "devcheck_real_cuda: skip unless there is a real GPU",
    "devcheck_devices(n): skip unless there are n CUDA devices, real or simulated",
    "devcheck_no_sync: fail if the test makes the host wait for the GPU",
)
_JUDGE = "devcheck-judge"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("devcheck", "simulated CUDA")
    group.addoption("--devcheck", action="store_true", help="run the tests with CUDA simulated")
    for key in options.keys_of("pytest"):
        group.addoption(*options.flags(key, "--devcheck-"), **options.details(key))


def _given(parsed: Any) -> dict[str, Any]:
    return options.given(parsed, options.keys_of("pytest"), "devcheck-")


def _start(config: pytest.Config, parsed: Any) -> None:
    if not parsed.devcheck or config.pluginmanager.has_plugin(_JUDGE):
        return
    # An xdist worker joins its controller's session, as any child does when it imports torch.
    is_worker = os.environ.get("DEVCHECK_PYTEST_CONTROLLER") == str(os.getppid())
    is_worker &= "PYTEST_XDIST_WORKER" in os.environ
    if not is_worker:
        os.environ.pop("PYTEST_XDIST_WORKER", None)
        os.environ["DEVCHECK_PYTEST_CONTROLLER"] = str(os.getpid())
    # So does a pytest under `devcheck run`, if another plugin has imported torch already.
    has_joined = is_simulating() and _is_in_a_session() and not _given(parsed)
    try:
        with output_shown(config):  # a first build announces itself
            if not (is_worker or has_joined):
                if is_simulating():
                    raise RuntimeError(
                        "CUDA was already simulated when --devcheck came to start it"
                    )
                from .summary import Summary

                config.pluginmanager.register(Summary(config, _given(parsed)), "devcheck-summary")
            from .judge import Judge
            from .state import Restorer
    except (ImportError, RuntimeError, ValueError) as error:
        raise pytest.UsageError(f"devcheck: {error}") from error
    config.pluginmanager.register(Judge(changes_outcomes=True), _JUDGE)
    config.pluginmanager.register(Restorer(), "devcheck-restorer")
    if (session := Session.inherited()) and session.settings.promote:
        from .promotion import Promoter

        config.pluginmanager.register(Promoter(), "devcheck-promoter")


def _is_in_a_session() -> bool:
    session = Session.inherited()
    return session is not None and session.spool is not None


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    _start(early_config, early_config.known_args_namespace)


def pytest_configure(config: pytest.Config) -> None:
    for marker in _MARKERS:
        config.addinivalue_line("markers", marker)
    _start(config, config.option)  # an xdist worker may learn its options only now
    if (junit := getattr(config.option, "xmlpath", None)) and _is_in_a_session():
        from _devcheck.dry_run import kept

        kept.request(os.path.expanduser(os.path.expandvars(junit)))
    if config.option.devcheck:
        return
    if _is_in_a_session():
        from .judge import Judge

        config.pluginmanager.register(Judge(changes_outcomes=False), _JUDGE)
    if (given := _given(config.option)) and not hasattr(config, "workerinput"):
        names = ", ".join(options.flags(key, "--devcheck-")[given[key] is False] for key in given)
        warning = pytest.PytestConfigWarning(f"{names}: no effect without --devcheck")
        config.issue_config_time_warning(warning, stacklevel=2)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "devcheck_device" in metafunc.fixturenames:
        from . import devices

        devices.parametrize(metafunc)


@pytest.fixture
def devcheck_device(request: pytest.FixtureRequest) -> Iterator[Any]:
    """A torch.device: the CPU, then each CUDA device, real or simulated."""
    import torch

    from . import state

    with state.restored(request.node):
        yield torch.device(request.param)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("devcheck_real_cuda") or item.get_closest_marker("devcheck_devices"):
        from . import devices

        devices.skip_if_lacking(item)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    __tracebackhide__ = True
    takes_device = "devcheck_device" in getattr(item, "fixturenames", ())
    if not (takes_device or item.get_closest_marker("devcheck_no_sync")):
        return (yield)
    from . import devices

    with devices.watching(item):
        return (yield)
