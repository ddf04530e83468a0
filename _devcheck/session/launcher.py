"""--world-size: starting the played ranks, with the variables that torchrun would give them.

`devcheck run` starts this module for a script. A launcher's own process calls `run_ranks`.
"""

import contextlib
import os
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Sequence

from _devcheck.support import platform

from . import events, spool
from .session import Session

JOB_VARIABLE = "DEVCHECK_JOB"  # names one launch, in each of its ranks
RANK_VARIABLE = "DEVCHECK_RANK"  # since a program may change RANK
_RELAYED = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT),
    *(signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2),
)
_SECONDS_TO_END = 10


def _variables(job: str, rank: int, size: int, per_node: int) -> dict[str, str]:
    node = rank // per_node
    values = {
        **dict.fromkeys(["RANK", "ROLE_RANK", RANK_VARIABLE], rank),
        **dict.fromkeys(["WORLD_SIZE", "ROLE_WORLD_SIZE"], size),
        "LOCAL_RANK": rank % per_node,
        "LOCAL_WORLD_SIZE": min(per_node, size - node * per_node),
        "GROUP_RANK": node,
        "GROUP_WORLD_SIZE": -(-size // per_node),
        "ROLE_NAME": "default",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": os.environ.get("MASTER_PORT", 29500),
        "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", 1),
        "TORCHELASTIC_RESTART_COUNT": 0,
        "TORCHELASTIC_MAX_RESTARTS": 0,
        **dict.fromkeys(["TORCHELASTIC_RUN_ID", JOB_VARIABLE], job),
    }
    return {name: str(value) for name, value in values.items()}


def _signal_all(processes: Sequence[subprocess.Popen[bytes]], number: int) -> None:
    for process in processes:
        if process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, number)


def _wait(processes: Sequence[subprocess.Popen[bytes]]) -> int:
    """The first failure ends the others, as under torchrun."""
    status, deadline = 0, float("inf")
    while True:
        statuses = [process.poll() for process in processes]
        if not status and (status := next(filter(None, statuses), 0)):
            _signal_all(processes, signal.SIGTERM)
            deadline = time.monotonic() + _SECONDS_TO_END
        if None not in statuses:
            return status if status >= 0 else 128 - status
        if time.monotonic() > deadline:
            _signal_all(processes, signal.SIGKILL)
        time.sleep(0.05)


def run_ranks(session: Session, command: Sequence[str], per_node: int) -> int:
    """Returns the job's exit status. "${local_rank}" in the command is replaced."""
    world = session.settings.world
    assert world and session.spool
    spool.append(session.spool, events.RanksLaunched(per_node))
    # A script that we have started as a rank may run a launcher, which then starts that rank.
    job = os.environ.get(JOB_VARIABLE)
    ranks, job = [int(os.environ[RANK_VARIABLE])] if job else world.played, job or uuid.uuid4().hex
    processes: list[subprocess.Popen[bytes]] = []
    earlier = [signal.signal(it, lambda got, _: _signal_all(processes, got)) for it in _RELAYED]
    try:
        for rank in ranks:
            processes.append(
                subprocess.Popen(
                    [word.replace("${local_rank}", str(rank % per_node)) for word in command],
                    env={**os.environ, **_variables(job, rank, world.size, per_node)},
                    start_new_session=True,  # so that each gets a signal once
                    preexec_fn=platform.die_with_parent,
                )
            )
        return _wait(processes)
    finally:
        for number, handler in zip(_RELAYED, earlier, strict=True):
            signal.signal(number, handler)


if __name__ == "__main__":
    inherited = Session.inherited()
    assert inherited
    sys.exit(run_ranks(inherited, sys.argv[1:], inherited.settings.devices))
