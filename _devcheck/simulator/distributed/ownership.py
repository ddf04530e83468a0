"""Which GPU is whose, and data or a context put on another rank's."""

import os
import socket

import torch
import torch.distributed as dist

from _devcheck.blame import hints
from _devcheck.blame.origin import Origin
from _devcheck.findings.record import Finding
from _devcheck.support import nodes

from .. import native, process_life
from ..cuda import contexts
from ..errors import reporter

own: set[str] = set()
others: dict[str, int] = {}  # the GPUs of other ranks, with their global ranks
_reported: dict[tuple[object, int], int] = {}
_rank: int | None = None


def global_rank() -> int | None:
    global _rank
    if dist.is_initialized():
        _rank = dist.get_rank()
    elif _rank is None and os.environ.get("RANK", "").isdecimal():
        return int(os.environ["RANK"])
    return _rank


def ranks_per_node() -> int:
    return nodes.ranks_on_own_node() or reporter.current().settings.devices


def identity(index: int) -> str:
    return f"{socket.gethostname()}/{nodes.own_node()}/{native.visible_devices()[index]}"


def collect_strays() -> None:
    for site, index, count in native.placement_counts() if own else ():
        gpu, device = identity(index), torch.device("cuda", index)
        new = count - _reported.get((site, index), 0)
        if site is None or gpu in own or gpu not in others or new == 0:
            continue
        _reported[site, index] = count
        active = reporter.current()
        message = f"data was put on {device}, which is rank {others[gpu]}'s GPU"
        finding = Finding.of(
            "stray-device", message, count=new, location=active.explainer.place(site)
        )
        evidence = hints.Evidence(device, device, Origin(site))
        active.ledger.add(active.explainer.with_hint(finding, evidence))
    for site, index, call in list(contexts.counts) if own else ():
        if site is not None and (gpu := identity(index)) not in own and gpu in others:
            finding = Finding.of(
                "stray-device",
                f"{call} leaves a context on cuda:{index}, which is rank {others[gpu]}'s GPU",
                count=contexts.counts.pop((site, index, call)),
                location=reporter.current().explainer.place(site),
                hint="each context takes about 0.5 GB there; call torch.cuda.set_device() with the "
                "rank's own GPU first",
            )
            reporter.current().ledger.add(finding)


def install() -> None:
    reporter.current().ledger.rank = global_rank
    reporter.current().collectors.append(collect_strays)
    process_life.after_fork.extend([own.clear, contexts.counts.clear])
