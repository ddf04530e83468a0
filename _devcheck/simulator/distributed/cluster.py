"""--world-size: a launcher starts only the played ranks, and each is what it says it is."""

import os
import sys
from collections.abc import Iterable
from typing import Any, NoReturn

from _devcheck.session import events, launcher
from _devcheck.support.mirroring import Members, list_ranks

from .. import process_life
from ..errors import reporter
from ..patching import Patch

_MOST_NAMED = 60  # characters


def named(ranks: Iterable[int]) -> str:
    text = list_ranks(ranks)
    if len(text) > _MOST_NAMED:
        text = text[:_MOST_NAMED].rpartition(" ")[0] + " ..."
    return f"rank{'s' * (not text.isdecimal())} {text}"


def world() -> Members:
    members = reporter.current().settings.world
    assert members
    return members


def _refuse(message: str) -> NoReturn:
    """`devcheck run` says it, as for any wrong setting."""
    reporter.current().ledger.record(events.Refused(message))
    process_life.die(2)


def own_rank() -> int:
    if launcher.JOB_VARIABLE not in os.environ:
        _refuse(
            "--world-size: a process that no launcher had started uses torch.distributed; name "
            "its script itself, or start it with torchrun"
        )
    return int(os.environ[launcher.RANK_VARIABLE])


def check_own_rank(rank: int, size: int) -> None:
    if (rank, size) != (own_rank(), world().size):
        _refuse(
            f"--world-size: the process that plays rank {own_rank()} of {world().size} joins as "
            f"rank {rank} of {size}; take them from RANK and WORLD_SIZE, as under torchrun"
        )


def _launch_agent(
    original: Any, config: Any, entrypoint: Any, args: list[Any], *_: Any, **__: Any
) -> Any:
    size, per_node = world().size, config.nproc_per_node
    if size % per_node or not config.min_nodes <= size // per_node <= config.max_nodes:
        nodes = " to ".join(map(str, dict.fromkeys([config.min_nodes, config.max_nodes])))
        _refuse(
            f"--world-size is {size}, but the command starts {nodes} "
            f"node{'s' * (nodes != '1')} of {per_node} rank{'s' * (per_node != 1)}"
        )
    if getattr(entrypoint, "__name__", "") == "run_script_path":  # --run-path
        entrypoint = sys.executable
    if not isinstance(entrypoint, str):
        raise reporter.current().not_simulated("launching a function under --world-size")
    command = [entrypoint, *map(str, args)]
    if status := launcher.run_ranks(reporter.current().ledger.session, command, per_node):
        raise SystemExit(status)
    return {}


def install() -> None:
    target = "torch.distributed.launcher.api:launch_agent"
    Patch(target, "starting only the played ranks", also_in="torch.distributed").wrap(_launch_agent)
