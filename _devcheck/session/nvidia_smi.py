"""The `nvidia-smi` that a session's programs find on their PATH. It shows the GPUs as idle."""

import argparse
import sys
import uuid
from typing import NoReturn

from _devcheck.support import cuda_abi
from _devcheck.support.gpus import MIB, Gpu

from . import events, spool
from .session import Session

_DRIVER = "580.65.06"  # the first for CUDA 13.0
_UNITS = {"memory": "MiB", "utilization": "%", "fan": "%", "clocks": "MHz", "power": "W"}
_ALIASES = {"gpu_name": "name", "gpu_uuid": "uuid", "gpu_bus_id": "pci.bus_id"}
_OVERVIEW = "index,name,memory.used,memory.total,utilization.gpu"
# nvidia-smi's own exit statuses.
_INVALID, _UNSUPPORTED, _NOT_FOUND, _NO_DRIVER = 2, 3, 6, 9


def _fail(status: int, message: str) -> NoReturn:
    print(f"nvidia-smi (simulated by torch_devcheck): {message}", file=sys.stderr)
    sys.exit(status)


def _facts(gpu: Gpu, index: int, count: int) -> dict[str, object]:
    return {
        "index": index,
        "count": count,
        "name": cuda_abi.device_name(gpu),
        "uuid": f"GPU-{uuid.UUID(int=index + 1)}",
        "pci.bus_id": f"00000000:{index:02X}:00.0",
        "driver_version": _DRIVER,
        "compute_cap": "{}.{}".format(*gpu.capability),
        "memory.total": gpu.total_memory // MIB,
        "memory.free": gpu.total_memory // MIB,
        **dict.fromkeys(["memory.used", "utilization.gpu", "utilization.memory"], 0),
        **dict.fromkeys(["clocks.sm", "clocks.current.sm", "clocks.max.sm"], gpu.clock_mhz),
        **dict.fromkeys(
            ["clocks.mem", "clocks.current.memory", "clocks.max.memory"], gpu.memory_clock_mhz
        ),
    }


def _print_csv(devices: list[dict[str, object]], query: str, styles: list[str]) -> None:
    fields = [_ALIASES.get(name := each.strip(), name) for each in query.split(",")]
    units = {field: _UNITS.get(field.partition(".")[0]) for field in fields}

    def cell(facts: dict[str, object], field: str) -> str:
        if field not in facts:
            return "[N/A]"
        has_unit = units[field] and "nounits" not in styles
        return f"{facts[field]} {units[field]}" if has_unit else str(facts[field])

    if "noheader" not in styles:
        print(", ".join(f"{field} [{units[field]}]" if units[field] else field for field in fields))
    for facts in devices:
        print(", ".join(cell(facts, field) for field in fields))


def _chosen(devices: list[dict[str, object]], ids: str) -> list[dict[str, object]]:
    by_id = {str(facts[key]): facts for facts in devices for key in ("index", "uuid", "pci.bus_id")}
    try:
        return [by_id[each] for each in ids.split(",")]
    except KeyError as error:
        _fail(_NOT_FOUND, f"there is no GPU {error}")


def main() -> None:
    parser = argparse.ArgumentParser("nvidia-smi", description=__doc__, allow_abbrev=False)
    parser.add_argument("-L", "--list-gpus", action="store_true")
    parser.add_argument("-i", "--id")
    parser.add_argument("--query-gpu")
    parser.add_argument("--format", default="")
    options, others = parser.parse_known_args()
    if others:
        _fail(_UNSUPPORTED, f"{' '.join(others)} is not simulated")
    if (session := Session.inherited()) is None:
        _fail(_NO_DRIVER, "this process is outside the run")
    gpu, count = session.settings.profile, session.settings.devices
    devices = [_facts(gpu, index, count) for index in range(count)]
    if options.id is not None:
        devices = _chosen(devices, options.id)

    styles = [each.strip() for each in options.format.split(",")]
    if options.list_gpus:
        for facts in devices:
            print("GPU {index}: {name} (UUID: {uuid})".format_map(facts))
        return
    if options.query_gpu is not None and "csv" not in styles:
        _fail(_INVALID, "--query-gpu needs --format=csv")
    query = options.query_gpu or _OVERVIEW
    _print_csv(devices, query, styles)
    if session.spool and any(word in query for word in ("used", "free", "utilization")):
        text = "nvidia-smi shows the simulated GPUs as idle; --memory-report has their memory"
        spool.append(session.spool, events.Notice(text))


if __name__ == "__main__":
    main()
