"""Each entry's calls run in a child process, so that a crash or a hang costs one call."""

import concurrent.futures
import contextlib
import functools
import json
import multiprocessing
import os
import signal
import tempfile
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import IO, Any

import torch

from . import calls
from .calls import Call
from .samples import Entry

SECONDS_PER_CALL = 20
Record = dict[str, Any]
Judge = Callable[[Call], Record | None]  # None for a call that is left out

_job: tuple[dict[str, Entry], Judge, Callable[[], None]]  # which forks inherit


def _child(entry: Entry, first: int, log: IO[str]) -> None:
    _, judge, set_up = _job
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.autograd.set_multithreading_enabled(False)
    set_up()
    for number, call in enumerate(calls.of(entry)):
        if number >= first:
            heading = {"call": call.name, "held_out": call.is_held_out}
            print(json.dumps([number, {**heading, "died": True}]), file=log, flush=True)
            signal.alarm(SECONDS_PER_CALL)
            torch.manual_seed(0)
            record = judge(call)
            print(json.dumps([number, record and {**heading, **record}]), file=log)


def _run_entry(name: str) -> list[Record]:
    records: dict[int, Record | None] = {}
    while True:
        first = len(records)
        with tempfile.TemporaryFile("w+") as log:
            if (child := os.fork()) == 0:
                with contextlib.ExitStack() as leaving:
                    leaving.callback(os._exit, 0)
                    leaving.callback(log.flush)
                    try:
                        _child(_job[0][name], first, log)
                    except Exception:
                        print(f"{name} could not be swept: {traceback.format_exc()}", flush=True)
            _, status = os.waitpid(child, 0)
            log.seek(0)
            records.update(map(json.loads, log))
        if status != 0 and len(records) == first:
            print(f"{name} could not be swept: its process died while making samples", flush=True)
        if status == 0 or len(records) == first:
            return list(filter(None, records.values()))


def run(
    entries: dict[str, Entry], judge: Judge, set_up: Callable[[], None], jobs: int
) -> Iterator[Record]:
    """CUDA must not have been used in this process. A call that ended its child has `died`."""
    global _job
    _job = entries, judge, set_up
    pool = functools.partial(concurrent.futures.ProcessPoolExecutor, jobs)
    with pool(multiprocessing.get_context("fork")) as workers:
        for records in workers.map(_run_entry, entries):
            yield from records
