"""The texts of `nvidia-smi`, laid out as the real one's, since programs parse them."""

import textwrap
import time
from collections.abc import Iterator, Sequence
from typing import Any
from xml.sax.saxutils import escape

from _devcheck.support.gpus import MIB

from . import cards
from .cards import Card
from .nvml import process_name

CUDA = "{}.{}".format(*cards.CUDA)
_WIDTHS = (41, 24, 22)
_INNER = sum(_WIDTHS) + 2
# What `-q -d` takes, and the heading that each shows.
SECTIONS = {
    "MEMORY": "FB Memory Usage",
    "UTILIZATION": "Utilization",
    "ECC": "ECC Mode",
    "TEMPERATURE": "Temperature",
    "POWER": "GPU Power Readings",
    "CLOCK": "Clocks",
    "COMPUTE": "Compute Mode",
    "PERFORMANCE": "Performance State",
    "PIDS": "Processes",
}
_XML_TAGS = {
    **{"GPU UUID": "uuid", "Gpu": "gpu_util", "Memory": "memory_util", "Bus Id": "pci_bus_id"},
    **{"GPU Current Temp": "gpu_temp", "Process ID": "pid", "Name": "process_name"},
    **{"Used GPU Memory": "used_memory", "Graphics": "graphics_clock", "SM": "sm_clock"},
}


def mebibytes(card: Card) -> tuple[int, int, int]:
    total, used, _ = (each // MIB for each in card.memory())
    return total, used, total - used


def _rule(fill: str = "-", ends: str = "+") -> str:
    return ends + "+".join(fill * width for width in _WIDTHS) + ends


def _row(*cells: tuple[str, str], widths: Sequence[int] = _WIDTHS) -> str:
    """Each cell has a left and a right part."""
    parts = zip(cells, widths, strict=True)
    return "|" + "|".join(f" {a}{b:>{width - 2 - len(a)}} " for (a, b), width in parts) + "|"


def _wide(left: str, right: str = "") -> str:
    return _row((left, right), widths=[_INNER])


def _shortened(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def table(shown: Sequence[Card]) -> Iterator[str]:
    edge, blank = f"+{'-' * _INNER}+", ("", "")
    yield from (time.ctime(), edge)
    driver = f"NVIDIA-SMI {cards.DRIVER:<22} Driver Version: {cards.DRIVER:<14}"
    yield from (_wide(f"{driver} CUDA Version: {CUDA}"), _rule())
    yield _row(("GPU  Name", "Persistence-M"), ("Bus-Id", "Disp.A"), ("", "Volatile Uncorr. ECC"))
    yield _row(
        ("Fan  Temp   Perf", "Pwr:Usage/Cap"), ("", "Memory-Usage"), ("GPU-Util", "Compute M.")
    )
    yield from (_row(blank, blank, ("", "MIG M.")), _rule("=", "|"))
    for card in shown:
        total, used, _ = mebibytes(card)
        name = f"{card.index:>3}  {_shortened(card.name, 28)}"
        yield _row((name, "On "), ("", f"{card.bus_id} Off"), ("", "N/A"))
        yield _row(
            (f"N/A   {cards.IDLE_CELSIUS}C    P0", f"{cards.IDLE_WATTS}W /  N/A "),
            ("", f"{used}MiB / {total:>6}MiB"),
            ("     0%", "Default"),
        )
        yield from (_row(blank, blank, ("", "N/A")), _rule())
    yield from ("", edge, _wide("Processes:"))
    yield _wide(" GPU   GI   CI              PID   Type   Process name", "GPU Memory")
    yield from (_wide("       ID   ID", "Usage     "), f"|{'=' * _INNER}|")
    holders = [each for card in shown for each in card.holders()]
    for pid, gpu, size in holders:
        name = process_name(pid)
        name = name if len(name) <= 35 else f"...{name[-32:]}"
        yield _wide(f"{gpu:>4}   N/A  N/A {pid:>15}      C   {name}", f"{size // MIB}MiB")
    if not holders:
        yield _wide(" No running processes found")
    yield edge


def _details(card: Card, sections: Sequence[str]) -> dict[str, Any]:
    """A value is a text, a dictionary of the same kind, or a list of those."""
    total, used, free = (f"{each} MiB" for each in mebibytes(card))
    clock, memory_clock = f"{card.gpu.clock_mhz} MHz", f"{card.gpu.memory_clock_mhz} MHz"
    processes = [
        {"Process ID": pid, "Type": "C", "Name": process_name(pid)}
        | {"Used GPU Memory": f"{size // MIB} MiB"}
        for pid, _, size in card.holders()
    ]
    details = {
        "Product Name": card.name,
        "Product Architecture": card.architecture,
        "Persistence Mode": "Enabled",
        "MIG Mode": {"Current": "N/A", "Pending": "N/A"},
        "Serial Number": "N/A",
        "GPU UUID": card.uuid,
        "Minor Number": card.index,
        "PCI": {"Bus Id": card.bus_id},
        "Fan Speed": "N/A",
        "Performance State": "P0",
        "FB Memory Usage": {"Total": total, "Reserved": "0 MiB", "Used": used, "Free": free},
        "BAR1 Memory Usage": dict.fromkeys(["Total", "Used", "Free"], "N/A"),
        "Compute Mode": "Default",
        "Utilization": {"Gpu": "0 %", "Memory": "0 %"},
        "ECC Mode": {"Current": "N/A", "Pending": "N/A"},
        "Temperature": {"GPU Current Temp": f"{cards.IDLE_CELSIUS} C"},
        "GPU Power Readings": {
            "Power Draw": f"{cards.IDLE_WATTS:.2f} W",
            "Current Power Limit": "N/A",
        },
        "Clocks": {"Graphics": clock, "SM": clock, "Memory": memory_clock},
        "Processes": processes or "None",
    }
    # Programs find a GPU's free memory by the lines' positions, so BAR1's stay in theirs.
    headings = {SECTIONS[each] for each in sections} | {
        "BAR1 Memory Usage" * ("MEMORY" in sections)
    }
    return {key: value for key, value in details.items() if not sections or key in headings}


def _header(count: int) -> dict[str, Any]:
    return {
        "Timestamp": time.ctime(),
        "Driver Version": cards.DRIVER,
        "CUDA Version": CUDA,
        "Attached GPUs": count,
    }


def _outline(details: dict[str, Any], depth: int) -> Iterator[str]:
    for key, value in details.items():
        label = "    " * depth + key
        if isinstance(value, dict | list):
            yield label
            for each in value if isinstance(value, list) else [value]:
                yield from _outline(each, depth + 1)
        else:
            yield f"{label:<42}: {value}"


def report(shown: Sequence[Card], count: int, sections: Sequence[str]) -> Iterator[str]:
    *versions, attached = _outline(_header(count), 0)
    yield from ("", "==============NVSMI LOG==============", "", *versions, "", attached)
    for card in shown:
        yield from (f"GPU {card.bus_id}", *_outline(_details(card, sections), 1), "")


def _elements(details: dict[str, Any], within: str = "") -> Iterator[str]:
    for key, value in details.items():
        tag = _XML_TAGS.get(key, key.lower().replace(" ", "_"))
        tag = "mem_clock" if (within, key) == ("clocks", "Memory") else tag
        if isinstance(value, dict):
            text = "".join(_elements(value, tag))
        elif key == "Processes":
            infos = ("".join(_elements(each)) for each in value if value != "None")
            text = "".join(f"<process_info>{each}</process_info>" for each in infos)
        else:
            text = escape(str(value))
        yield f"<{tag}>{text}</{tag}>"


def xml_report(shown: Sequence[Card], count: int) -> Iterator[str]:
    yield from ('<?xml version="1.0" ?>', "<nvidia_smi_log>", *_elements(_header(count)))
    for card in shown:
        yield from (f'<gpu id="{card.bus_id}">', *_elements(_details(card, ())), "</gpu>")
    yield "</nvidia_smi_log>"


def topology(shown: Sequence[Card]) -> Iterator[str]:
    names = [f"GPU{card.index}" for card in shown]
    yield "\t".join(["", *names, "CPU Affinity", "NUMA Affinity", "GPU NUMA ID"])
    for name, card in zip(names, shown, strict=True):
        link = f"NV{card.nvlinks}" if card.nvlinks else "PHB"
        links = [" X " if other is card else link for other in shown]
        yield "\t".join([name, *links, f"0-{cards.cores() - 1}", "0", "", "N/A"])
    yield textwrap.dedent("""
        Legend:

          X    = Self
          PHB  = Through PCIe and a host bridge
          NV#  = Through a bonded set of # NVLinks""")
