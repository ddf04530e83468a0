"""Each entry's calls run in a child process, so that a crash or a hang costs one call."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import json
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import torch

from . import calls
from .calls import Call
from .samples import Entry

Record = dict[str, Any]
Judge = Callable[[Call], Record | None]  # None for a call that is left out


@dataclasses.dataclass(frozen=True)
class Job:
    entries: dict[str, Entry]
    judge: Judge
    set_up: Callable[[], None]
    calls_of: Callable[[Entry], Iterator[Call]] = calls.of
    seconds_per_call: float = 20  # of CPU time, so that a busy machine changes no verdict
    # What a child may touch. Unlike a limit on its mappings, this lets untouched tensors be huge.
    most_resident: int = 8 * 2**30


_job: Job  # which forks inherit


def _child(entry: Entry, first: int, fatal_groups: set[str], log: IO[str]) -> None:
    sys.stdout = os.fdopen(os.dup(1), "w")
    for descriptor in (1, 2):  # MAGMA prints a line for each matrix
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.autograd.set_multithreading_enabled(False)
    _job.set_up()
    for number, call in enumerate(_job.calls_of(entry)):
        if number >= first and call.group not in fatal_groups:
            heading = {"call": call.name, "held_out": call.is_held_out}
            print(json.dumps([number, {**heading, "died": call.group}]), file=log, flush=True)
            signal.setitimer(signal.ITIMER_PROF, _job.seconds_per_call)
            signal.alarm(60)  # for a call that sleeps
            torch.manual_seed(0)
            record = _job.judge(call)
            signal.setitimer(signal.ITIMER_PROF, 0)
            print(json.dumps([number, record and {**heading, **record}]), file=log, flush=True)


def _wait_for(child: int) -> int:
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        pages = int(Path(f"/proc/{child}/statm").read_text().split()[1])
        if pages * resource.getpagesize() > _job.most_resident:
            os.kill(child, signal.SIGKILL)
        time.sleep(0.005)
    return ended[1]


def _run_entry(name: str) -> list[Record]:
    records: dict[int, Record | None] = {}
    while True:
        count, first = len(records), max(records, default=-1) + 1
        fatal_groups = {each["died"] for each in records.values() if each and "died" in each}
        with tempfile.TemporaryFile("w+") as log:
            if (child := os.fork()) == 0:
                with contextlib.ExitStack() as leaving:
                    leaving.callback(os._exit, 0)
                    try:
                        _child(_job.entries[name], first, fatal_groups, log)
                    except Exception:
                        print(f"{name} could not be swept: {traceback.format_exc()}", flush=True)
            status = _wait_for(child)
            log.seek(0)
            records.update(map(json.loads, log))
        if status != 0 and len(records) == count:
            print(f"{name} could not be swept: its process died while making samples", flush=True)
        if status == 0 or len(records) == count:
            return list(filter(None, records.values()))


def run(job: Job, processes: int) -> Iterator[Record]:
    """CUDA must not have been used in this process. A call that ended its child has `died`."""
    global _job
    _job = job
    pool = functools.partial(concurrent.futures.ProcessPoolExecutor, processes)
    with pool(multiprocessing.get_context("fork")) as workers:
        for records in workers.map(_run_entry, job.entries):
            yield from records
