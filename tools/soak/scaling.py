"""Ten times the work must cost about ten times the CPU time and the memory, and no more."""

import collections
import ctypes
import gc
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

TOOLS = Path(__file__).resolve().parent
# Linear is 10 and quadratic 100. Caches and n log n take some of the rest.
ALLOWED_RATIO = 15
# Memory comes in pages and arenas, so a smaller figure counts as this one.
LEAST_MIB = 1.0
# A machine's speed drifts, so each large run is held against the usual ones on either side of it.
FACTORS = (1, 10, 1, 10, 1, 10, 1)
# Of workloads.py: the ranks, and the usual size.
WORKLOADS = {
    "streams": (1, 8),
    "live_tensors": (1, 20_000),
    "live_pinned_tensors": (1, 1000),
    "live_graphs": (1, 100),
    "ops_in_a_graph": (1, 2000),
    "calls": (2, 200),
    "unfinished_calls": (2, 100),
}
USUAL_FINDINGS, USUAL_TESTS = 300, 100
TESTS = """
import pytest, torch
from scaling import Meter

@pytest.fixture(scope="session", autouse=True)
def measured():
    torch.ones(1, device="cuda")
    meter = Meter()
    yield
    print("\\ncost failing_tests {size}", *meter.read())
"""
TEST = """
def test_{n}():
    torch.ones(2, device="cuda") + torch.ones(2)
    try:
        torch.ones(2, device="cuda").numpy()
    except TypeError as error:
        raise RuntimeError(f"the step failed: {{error}}") from None
"""


class Cost(NamedTuple):
    seconds: float  # of the CPU, on all threads, so that other processes do not count
    mib: float  # by which the resident peak rose, without the libraries' code


def _status_mib(field: str) -> float:
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) / 1024


class Meter:
    def __init__(self) -> None:
        gc.freeze()  # or one full collection of torch's objects outweighs a small workload
        ctypes.CDLL(None).malloc_trim(0)  # or what the preparation freed would hide growth
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        self._start = Cost(time.process_time(), _status_mib("RssAnon"))

    def read(self) -> Cost:
        seconds = time.process_time() - self._start.seconds
        return Cost(seconds, _status_mib("VmHWM") - _status_mib("RssFile") - self._start.mib)


Costs = Iterator[tuple[str, int, Cost]]


def _costs(folder: str, *arguments: object, status: int = 0) -> Costs:
    command = [sys.executable, *map(str, arguments)]
    path = os.pathsep.join(filter(None, [str(TOOLS), os.environ.get("PYTHONPATH")]))
    env = {**os.environ, "PYTHONPATH": path, "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode != status:
        sys.exit(f"{command} exited with {done.returncode}\n{done.stdout}\n{done.stderr[-5000:]}")
    for name, size, seconds, mib in re.findall(
        r"^cost (\w+) (\d+) (\S+) (\S+)$", done.stdout, re.M
    ):
        yield name, int(size), Cost(float(seconds), float(mib))


def _of_workloads(folder: str, factor: int) -> Costs:
    words = [w for name, (ranks, size) in WORKLOADS.items() for w in (ranks, name, size * factor)]
    run = "-m", "torch_devcheck", "run", TOOLS / "workloads.py"
    return _costs(folder, *run, *words)


def _of_findings(folder: str, factor: int) -> Costs:
    """Finding them, and then reporting them against a baseline."""
    size = USUAL_FINDINGS * factor
    program = TOOLS / "workloads.py", 1, "findings", size
    run = "-m", "torch_devcheck", "run", "--keep-going", "--json=new.json"
    yield from _costs(folder, *run, *program, status=1)
    if not Path(folder, "known.json").exists():
        shutil.copy(Path(folder, "new.json"), Path(folder, "known.json"))
    report = "report", "--baseline=known.json", "--json=r.json", "--sarif=r.sarif", "new.json"
    yield from _costs(folder, __file__, size, *report)


def _of_failing_tests(folder: str, factor: int) -> Costs:
    """Each survives one finding, and ends with an error that quotes another."""
    size = USUAL_TESTS * factor
    source = TESTS.format(size=size) + "".join(TEST.format(n=n) for n in range(size))
    Path(folder, "test_many.py").write_text(source)
    # pytest's other styles of traceback parse the whole file for each failure.
    options = "-qs", "--tb=native", "--devcheck", "--devcheck-keep-going"
    return _costs(folder, "-m", "pytest", *options, status=1)


GROUPS: list[Callable[[str, int], Costs]] = [_of_workloads, _of_findings, _of_failing_tests]


def _ratio(figures: list[float]) -> float:
    trios = zip(figures[:-1:2], figures[1::2], figures[2::2], strict=True)
    return statistics.median(2 * large / (before + after) for before, large, after in trios)


def _is_linear(name: str, runs: list[tuple[int, Cost]]) -> bool:
    seconds, mib = [cost.seconds for _, cost in runs], [cost.mib for _, cost in runs]
    ratios = _ratio(seconds), _ratio([max(each, LEAST_MIB) for each in mib])
    is_met = max(ratios) <= ALLOWED_RATIO
    time_taken, memory_taken = (
        f"{statistics.median(figures[::2]):.2f} to {statistics.median(figures[1::2]):.2f}"
        for figures in (seconds, mib)
    )
    print(
        f"{name.replace('_', ' ')}, {runs[0][0]} to {runs[1][0]}: "
        f"{time_taken} s ({ratios[0]:.1f}x), "
        f"{memory_taken} MiB ({ratios[1]:.1f}x){'' if is_met else '  MISSED'}",
        flush=True,
    )
    return is_met


def scaling() -> bool:
    verdicts = []
    for group in GROUPS:
        runs = collections.defaultdict(list)
        with tempfile.TemporaryDirectory() as usual, tempfile.TemporaryDirectory() as large:
            for factor in FACTORS:
                for name, size, cost in group(usual if factor == 1 else large, factor):
                    runs[name].append((size, cost))
        assert runs, f"{group.__name__} measured nothing"
        verdicts += [_is_linear(*each) for each in runs.items()]
    return all(verdicts)


def _measure_command(size: str) -> None:
    from _devcheck import cli

    meter = Meter()
    try:
        sys.exit(cli.main())
    finally:
        print("\ncost reported_findings", size, *meter.read())


if __name__ == "__main__":
    _measure_command(sys.argv.pop(1))
