"""Time the simulator, with its checks and origin tracking on, beside plain CPU and its peers.

The simulator changes its whole process, so each contender lives in a process of its own, and they
take turns. `generate` needs transformers and `resnet18` torchvision.
"""

import argparse
import contextlib
import dataclasses
import functools
import io
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path

import torch
import workloads
from timing import Ratio, duration, seconds_per_call


@dataclasses.dataclass(frozen=True)
class Contender:
    backend: str
    prepare: Callable[[str], workloads.Work]
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.backend} {self.detail}".strip()


@dataclasses.dataclass(frozen=True)
class Race:
    contenders: list[Contender]  # the first is the baseline
    calls: int  # in a round
    rounds: int  # in a heat
    heats: int = 5


UNCHECKED = "without value checks"
PEERS = ("lazy", "meta", "FakeTensorMode")


def field(prepare: Callable[[str], workloads.Work], *others: str) -> list[Contender]:
    return [Contender(backend, prepare) for backend in ("cpu", "simulated", *others)]


def unchecked_field(prepare: Callable[[str], workloads.Work]) -> list[Contender]:
    return [Contender("simulated", prepare, UNCHECKED), Contender("simulated", prepare)]


def crowds(backend: str) -> list[Contender]:
    return [
        Contender(backend, functools.partial(workloads.add_among, live=live), f"among {live:,}")
        for live in (10_000, 1_000_000)
    ]


RACES = {
    "add": Race(field(workloads.add, "cpu, simulator on", *PEERS), 2000, 20),
    "transformer": Race(field(workloads.transformer, *PEERS), 5, 20),
    "transformer-dropout": Race(field(workloads.transformer_dropout), 5, 20),
    "transformer-half": Race(unchecked_field(workloads.transformer_half), 3, 20),
    "transformer-autocast": Race(unchecked_field(workloads.transformer_autocast), 3, 20),
    "uniform": Race(field(functools.partial(workloads.draw, fill="uniform_")), 20, 10, heats=2),
    "normal": Race(field(functools.partial(workloads.draw, fill="normal_")), 20, 10, heats=2),
    "integers": Race(field(functools.partial(workloads.draw, fill="random_")), 20, 10, heats=2),
    "lstm": Race(field(workloads.lstm), 2, 10),
    "resnet18": Race(field(workloads.resnet18, *PEERS), 1, 6),
    "generate": Race(field(workloads.generate, *PEERS), 1, 6),
    "live-tensors": Race(crowds("simulated") + crowds("cpu"), 20_000, 20, heats=2),
}


def set_up(contender: Contender) -> workloads.Work:
    if contender.backend in ("simulated", "cpu, simulator on"):
        import torch_devcheck

        with contextlib.redirect_stderr(io.StringIO()):
            torch_devcheck.simulate(value_checks=contender.detail != UNCHECKED)
        return contender.prepare("cuda" if contender.backend == "simulated" else "cpu")
    if contender.backend == "FakeTensorMode":
        torch._subclasses.FakeTensorMode().__enter__()
        return contender.prepare("cpu")
    if contender.backend == "lazy":
        from torch._lazy import mark_step, ts_backend

        ts_backend.init()
        work = contender.prepare("lazy")
        return lambda: (work(), mark_step())
    return contender.prepare(contender.backend)


def take_the_same_cores() -> None:
    """Virtual cores differ in speed, and a process that stays on a slow one loses every round."""
    first, *others = sorted(os.sched_getaffinity(0))
    for thread in map(int, os.listdir("/proc/self/task")):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(thread, others if others and thread != os.getpid() else [first])


def serve(contender: Contender, calls: int, pipe: Connection) -> None:
    warnings.simplefilter("ignore")
    try:
        work = set_up(contender)
        for _ in range(3):
            work()
    except Exception as error:
        pipe.send(f"{type(error).__name__}: {error}".splitlines()[0][:70])
        return
    take_the_same_cores()
    pipe.send(None)
    # The peers are so much slower that a twentieth of the calls times them well enough.
    calls = max(1, calls // 20) if contender.backend in PEERS else calls
    while pipe.recv():
        pipe.send(seconds_per_call(work, calls))
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    pipe.send(int(peak))


@dataclasses.dataclass
class Record:
    times: list[float] = dataclasses.field(default_factory=list)
    baseline: list[float] = dataclasses.field(default_factory=list)  # in the same rounds
    peaks: list[float] = dataclasses.field(default_factory=list)  # as ratios
    failure: str | None = None


def run_heat(race: Race, records: dict[Contender, Record]) -> None:
    context = multiprocessing.get_context("spawn")
    pipes, children = {}, []
    for contender, record in records.items():
        pipe, theirs = context.Pipe()
        children.append(context.Process(target=serve, args=(contender, race.calls, theirs)))
        children[-1].start()
        theirs.close()  # so that a crash ends the wait
        try:
            record.failure = pipe.recv()
        except EOFError:
            record.failure = "its process died"
        if not record.failure:
            pipes[contender] = pipe

    def ask(contender: Contender, to_work: bool) -> float:
        time.sleep(0.03)  # for the last contender's OpenMP threads to stop spinning
        pipes[contender].send(to_work)
        return float(pipes[contender].recv())

    baseline = race.contenders[0]
    for number in range(race.rounds if baseline in pipes else 0):
        seconds = {each: ask(each, True) for each in list(pipes)[:: 1 if number % 2 else -1]}
        for contender in pipes:
            records[contender].times.append(seconds[contender])
            records[contender].baseline.append(seconds[baseline])
    peaks = {contender: ask(contender, False) for contender in pipes}
    for contender in pipes if baseline in pipes else ():
        records[contender].peaks.append(peaks[contender] / peaks[baseline])
    for child in children:
        child.join()


def run(race: Race) -> Iterator[str]:
    # Timings differ between processes, so each heat has new ones.
    records = {contender: Record() for contender in race.contenders}
    for heat in range(race.heats):
        run_heat(race, {c: r for c, r in records.items() if heat == 0 or c.backend not in PEERS})
    for contender, record in records.items():
        if record.failure:
            yield f"{contender!s:<28}does not run ({record.failure})"
        elif record.times:
            ratio, peak = Ratio.of(record.times, record.baseline), max(record.peaks)
            yield f"{contender!s:<28}{duration(record.times):>11}  {ratio!s:<28}peak {peak:.2f}x"


def python(*arguments: str, **variables: str) -> str:
    # An installed package has its bytecode; a checkout gets it in the round of warm-up.
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", **variables}
    command = [sys.executable, *arguments]
    return subprocess.run(command, check=True, capture_output=True, env=environment).stdout.decode()


# torch's own import varies by more than all that we add, so it is timed apart and taken off. For
# that, a session is hidden from it and joined afterwards.
LAUNCHED = """
import os, time
session, before = os.environ.pop("DEVCHECK_SESSION", ""), time.time()
import torch
importing = time.time() - before
os.environ["DEVCHECK_SESSION"] = session
{}
print(importing, time.time())
"""
JOIN = "from _devcheck.simulator.joining import join_session; join_session(); torch.ones(1).cuda()"
LAUNCHES = {
    "import torch": ([], ""),
    "import torch_devcheck": ([], "import torch_devcheck"),
    "simulate()": ([], "import torch_devcheck; torch_devcheck.simulate(); torch.ones(1).cuda()"),
    "devcheck run": (["-m", "torch_devcheck", "run"], JOIN),
}


def start_up() -> Iterator[str]:
    def launch(launcher: list[str], statement: str) -> tuple[float, float, float]:
        """Seconds in torch's import, in the rest of start-up, and in exiting."""
        launched = time.time()
        importing, ended = map(float, python(*launcher, "-c", LAUNCHED.format(statement)).split())
        return importing, ended - launched - importing, time.time() - ended

    def added(name: str, part: int) -> str:
        extra = [each[name][part] - each["import torch"][part] for each in rounds]
        low, median, high = statistics.quantiles(extra, n=4)
        return f"{median:.2f} s ({low:.2f} to {high:.2f})"

    _, *rounds = ({name: launch(*how) for name, how in LAUNCHES.items()} for _ in range(14))
    importing = statistics.median(each["import torch"][0] for each in rounds)
    yield f"{'import torch':<28}{importing:.2f} s"
    for name in list(LAUNCHES)[1:]:
        yield f"{name:<28}adds {added(name, 1)}, and {added(name, 2)} at exit"


def cold_build() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as cache:
        empty = {"TORCH_EXTENSIONS_DIR": cache, "XDG_CACHE_HOME": cache, "CCACHE_DISABLE": "1"}
        seconds = seconds_per_call(lambda: python("-m", "torch_devcheck", "build", **empty), 1)
    yield f"both libraries: {seconds:.0f} s on {len(os.sched_getaffinity(0))} cores"


def main() -> None:
    parts: dict[str, Callable[[], Iterator[str]]] = {
        **{name: functools.partial(run, race) for name, race in RACES.items()},
        "start-up": start_up,
        "cold-build": cold_build,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)} (default: all)")
    chosen = parser.parse_args().parts or list(parts)
    if unknown := set(chosen) - parts.keys():
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    for name in chosen:
        print(name)
        for line in parts[name]():
            print(f"  {line}", flush=True)


if __name__ == "__main__":
    main()
