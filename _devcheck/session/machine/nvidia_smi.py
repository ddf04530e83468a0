"""The `nvidia-smi` that a session's programs find on their PATH."""

import argparse
import contextlib
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import NoReturn

from _devcheck.support.gpus import MIB

from ..session import Session
from . import cards, smi_views
from .cards import Card
from .nvml import process_name

_UNITS = {"memory": "MiB", "utilization": "%", "fan": "%", "clocks": "MHz", "power": "W"}
_UNITS["used_gpu_memory"] = "MiB"
_GPU_ALIASES = {"gpu_name": "name", "gpu_uuid": "uuid", "gpu_bus_id": "pci.bus_id"}
_PROCESS_ALIASES = {"name": "process_name", "used_memory": "used_gpu_memory"}
# nvidia-smi's own exit statuses.
_INVALID, _UNSUPPORTED, _NOT_FOUND, _NO_DRIVER = 2, 3, 6, 9

Facts = dict[str, object]


def _fail(status: int, message: str) -> NoReturn:
    print(f"nvidia-smi (simulated by torch_devcheck): {message}", file=sys.stderr)
    sys.exit(status)


def _timestamp() -> str:
    return time.strftime("%Y/%m/%d %H:%M:%S.000")


def _gpu_facts(card: Card, count: int) -> Facts:
    gpu, (total, used, free) = card.gpu, smi_views.mebibytes(card)
    return {
        "timestamp": _timestamp(),
        "index": card.index,
        "count": count,
        "name": card.name,
        "uuid": card.uuid,
        "pci.bus_id": card.bus_id,
        "driver_version": cards.DRIVER,
        "compute_cap": "{}.{}".format(*gpu.capability),
        "compute_mode": "Default",
        "persistence_mode": "Enabled",
        "pstate": "P0",
        "memory.total": total,
        "memory.used": used,
        "memory.free": free,
        "temperature.gpu": cards.IDLE_CELSIUS,
        "power.draw": f"{cards.IDLE_WATTS:.2f}",
        **dict.fromkeys(["display_active", "display_mode"], "Disabled"),
        **dict.fromkeys(["memory.reserved", "utilization.gpu", "utilization.memory"], 0),
        **dict.fromkeys(["clocks.sm", "clocks.current.sm", "clocks.max.sm"], gpu.clock_mhz),
        **dict.fromkeys(
            ["clocks.gr", "clocks.current.graphics", "clocks.max.graphics"], gpu.clock_mhz
        ),
        **dict.fromkeys(
            ["clocks.mem", "clocks.current.memory", "clocks.max.memory"], gpu.memory_clock_mhz
        ),
    }


def _process_facts(card: Card) -> Iterator[Facts]:
    for pid, _, size in card.holders():
        yield {
            "timestamp": _timestamp(),
            "gpu_name": card.name,
            "gpu_uuid": card.uuid,
            "gpu_bus_id": card.bus_id,
            "pid": pid,
            "process_name": process_name(pid),
            "used_gpu_memory": size // MIB,
        }


def _csv(rows: Iterable[Facts], query: str, aliases: dict[str, str], style: str) -> Iterator[str]:
    styles = [each.strip() for each in style.split(",")]
    if "csv" not in styles:
        _fail(_INVALID, "a query needs --format=csv")
    fields = [aliases.get(name := each.strip(), name) for each in query.split(",")]
    units = {field: _UNITS.get(field.partition(".")[0]) for field in fields}

    def cell(facts: Facts, field: str) -> str:
        if field not in facts:
            return "[N/A]"
        has_unit = units[field] and "nounits" not in styles
        return f"{facts[field]} {units[field]}" if has_unit else str(facts[field])

    if "noheader" not in styles:
        yield ", ".join(f"{field} [{units[field]}]" if units[field] else field for field in fields)
    for facts in rows:
        yield ", ".join(cell(facts, field) for field in fields)


def _find(all_cards: Sequence[Card], text: str) -> Card:
    for card in all_cards:
        if text in (str(card.index), card.uuid) or card.has_bus_id(text):
            return card
    _fail(_NOT_FOUND, f"there is no GPU {text!r}")


def _answer(options: argparse.Namespace, all_cards: Sequence[Card]) -> Iterable[str]:
    ids, count = options.id, len(all_cards)
    shown = all_cards if ids is None else [_find(all_cards, each) for each in ids.split(",")]
    if options.version:
        return [f"DRIVER version      : {cards.DRIVER}", f"CUDA Version        : {smi_views.CUDA}"]
    if options.list_gpus:
        return [f"GPU {card.index}: {card.name} (UUID: {card.uuid})" for card in shown]
    if options.query_gpu is not None:
        rows = [_gpu_facts(card, count) for card in shown]
        return _csv(rows, options.query_gpu, _GPU_ALIASES, options.format)
    if options.query_compute_apps is not None:
        rows = [facts for card in shown for facts in _process_facts(card)]
        return _csv(rows, options.query_compute_apps, _PROCESS_ALIASES, options.format)
    if not options.query:
        return smi_views.table(shown)
    if options.xml_format:
        return smi_views.xml_report(shown, count)
    sections = options.display.upper().split(",") if options.display else []
    if unknown := [each for each in sections if each not in smi_views.SECTIONS]:
        _fail(_UNSUPPORTED, f"-d {','.join(unknown)} is not simulated")
    return smi_views.report(shown, count, sections)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("nvidia-smi", description=__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="store_true")
    parser.add_argument("-L", "--list-gpus", action="store_true")
    parser.add_argument("-i", "--id")
    parser.add_argument("-q", "--query", "-a", action="store_true")
    parser.add_argument("-x", "--xml-format", action="store_true")
    parser.add_argument("-d", "--display")
    parser.add_argument("-l", "--loop", type=float, nargs="?", const=5, metavar="SECONDS")
    parser.add_argument("--query-gpu")
    parser.add_argument("--query-compute-apps")
    parser.add_argument("--format", default="")
    return parser


def main() -> None:
    options, others = _parser().parse_known_args()
    is_topology = others in (["topo", "-m"], ["topo", "--matrix"])
    if others and not is_topology:
        _fail(_UNSUPPORTED, f"{' '.join(others)} is not simulated")
    if (session := Session.inherited()) is None:
        _fail(_NO_DRIVER, "this process is outside the run")
    all_cards = cards.cards_of(session)
    with contextlib.suppress(KeyboardInterrupt, BrokenPipeError):
        while True:
            lines = smi_views.topology(all_cards) if is_topology else _answer(options, all_cards)
            print("".join(f"{line}\n" for line in lines), end="", flush=True)
            if not options.loop:
                return
            options.format += ",noheader"
            time.sleep(options.loop)


if __name__ == "__main__":
    main()
