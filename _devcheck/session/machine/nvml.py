"""NVML's functions, under their C names. Each takes addresses and numbers, as C passes them."""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import c_char, c_uint, c_ulonglong
from typing import Any

from _devcheck.support import platform

from . import cards
from .cards import Card

SUCCESS, UNINITIALIZED, INVALID_ARGUMENT, NOT_SUPPORTED = 0, 1, 2, 3
NOT_FOUND, INSUFFICIENT_SIZE, UNKNOWN = 6, 7, 999
ERROR_TEXTS = {
    SUCCESS: b"Success",
    UNINITIALIZED: b"Uninitialized",
    INVALID_ARGUMENT: b"Invalid Argument",
    NOT_SUPPORTED: b"Not Supported",
    NOT_FOUND: b"Not Found",
    INSUFFICIENT_SIZE: b"Insufficient Size",
    UNKNOWN: b"Unknown Error",
}
_ARCHITECTURES = {"Turing": 6, "Ampere": 7, "Ada Lovelace": 8, "Hopper": 9, "Blackwell": 10}
_FIRST_HANDLE = 0x1000
_NO_INSTANCE = 0xFFFFFFFF  # of MIG
_HOST_BRIDGE, _P2P_NVLINK, _P2P_NOT_SUPPORTED = 30, 2, 5


class Failure(Exception):
    """Its argument is NVML's status."""


def _structure(**fields: Any) -> Any:
    return type("Structure", (ctypes.Structure,), {"_fields_": list(fields.items())})


_Memory = _structure(total=c_ulonglong, free=c_ulonglong, used=c_ulonglong)
_MemoryV2 = _structure(
    version=c_uint, total=c_ulonglong, reserved=c_ulonglong, free=c_ulonglong, used=c_ulonglong
)
_Process = _structure(pid=c_uint, used=c_ulonglong)
_ProcessV2 = _structure(pid=c_uint, used=c_ulonglong, gpu_instance=c_uint, compute_instance=c_uint)
_Pci = _structure(short_id=c_char * 16, numbers=c_uint * 5, bus_id=c_char * 32)


def _put(address: int, value: Any) -> None:
    if not address:
        raise Failure(INVALID_ARGUMENT)
    value = c_uint(value) if isinstance(value, int) else value
    ctypes.memmove(address, bytes(value), ctypes.sizeof(value))


def _put_text(address: int, room: int, text: str) -> None:
    buffer = ctypes.create_string_buffer(text.encode(errors="replace"))
    if len(buffer) > room:
        raise Failure(INSUFFICIENT_SIZE)
    _put(address, buffer)


def _put_list(count_at: int, address: int, entries: Sequence[Any]) -> None:
    """The count says how much room there is, and then how much is needed."""
    room = c_uint.from_address(count_at).value if count_at and address else 0
    _put(count_at, len(entries))
    if len(entries) > room:
        raise Failure(INSUFFICIENT_SIZE)
    for position, entry in enumerate(entries):
        _put(address + position * ctypes.sizeof(entry), entry)


def _put_mask(words: int, address: int, bits: int) -> None:
    mask = (1 << bits) - 1
    _put(address, (c_ulonglong * words)(*(mask >> 64 * at & 2**64 - 1 for at in range(words))))


def _clock(card: Card, kind: int) -> int:
    if kind > 2:
        raise Failure(NOT_SUPPORTED)
    return card.gpu.memory_clock_mhz if kind == 2 else card.gpu.clock_mhz


def _link_state(card: Card, link: int) -> int:
    if link >= card.nvlinks:
        raise Failure(INVALID_ARGUMENT if card.nvlinks else NOT_SUPPORTED)
    return 1


def _memory(card: Card) -> Any:
    total, used, free = card.memory()
    return _Memory(total, free, used)


def _memory_v2(card: Card) -> Any:
    total, used, free = card.memory()
    return _MemoryV2(2 << 24 | ctypes.sizeof(_MemoryV2), total, 0, free, used)


def _pci(card: Card) -> Any:
    vendor = 0x10DE
    return _Pci(card.bus_id[4:].encode(), (0, card.index, 0, vendor, 0), card.bus_id.encode())


# nvmlDeviceGetNAME(device, *result)
_FACTS: dict[str, Callable[[Card], Any]] = {
    **dict.fromkeys(["Index", "MinorNumber"], lambda card: card.index),
    **dict.fromkeys(["PciInfo", "PciInfo_v2", "PciInfo_v3"], _pci),
    **dict.fromkeys(
        ["ComputeMode", "DisplayActive", "DisplayMode", "MultiGpuBoard", "MaxMigDeviceCount"],
        lambda card: 0,
    ),
    **dict.fromkeys(["PerformanceState", "PowerState", "NumaNodeId"], lambda card: 0),
    "PersistenceMode": lambda card: 1,
    "Architecture": lambda card: _ARCHITECTURES[card.architecture],
    "Brand": lambda card: 5 if "GeForce" in card.name else 14,
    "MemoryBusWidth": lambda card: card.gpu.memory_bus_bits,
    "MemoryInfo": _memory,
    "MemoryInfo_v2": _memory_v2,
    "UtilizationRates": lambda card: (c_uint * 2)(),
    "PowerUsage": lambda card: cards.IDLE_WATTS * 1000,
}
# nvmlDeviceGetNAME(device, which, *result)
_INDEXED_FACTS: dict[str, Callable[[Card, int], int]] = {
    **dict.fromkeys(["ClockInfo", "MaxClockInfo"], _clock),
    "Temperature": lambda card, sensor: cards.IDLE_CELSIUS,
    "NvLinkState": _link_state,
}


class Nvml:
    def __init__(self, all_cards: Sequence[Card]) -> None:
        self._cards, self.users = all_cards, 0

    def card_of(self, handle: int) -> Card:
        if not 0 <= handle - _FIRST_HANDLE < len(self._cards):
            raise Failure(INVALID_ARGUMENT)
        return self._cards[handle - _FIRST_HANDLE]

    def _add_users(self, change: int) -> None:
        self.users += change

    def _find(self, address: int, missing: int, is_it: Callable[[Card], bool]) -> None:
        if (card := next(filter(is_it, self._cards), None)) is None:
            raise Failure(missing)
        _put(address, ctypes.c_void_p(_FIRST_HANDLE + card.index))

    def _p2p_status(self, card: Card, other: int, which: int) -> int:
        self.card_of(other)
        return _P2P_NOT_SUPPORTED if which == _P2P_NVLINK and not card.nvlinks else 0

    def functions(self) -> dict[str, tuple[str, Callable[..., object]]]:
        """Each with its parameters: d a device, u a number, p an address and s a string."""
        major, minor = cards.CUDA
        found: dict[str, tuple[str, Callable[..., object]]] = {}

        def add(names: str, parameters: str, function: Callable[..., object]) -> None:
            found.update({f"nvml{name}": (parameters, function) for name in names.split()})

        add("Init Init_v2 InitWithFlags", "", lambda: self._add_users(1))
        add("Shutdown", "", lambda: self._add_users(-1))
        add("SystemGetDriverVersion", "pu", lambda *to: _put_text(to[0], to[1], cards.DRIVER))
        add(
            "SystemGetNVMLVersion",
            "pu",
            lambda at, room: _put_text(at, room, f"{major}.{cards.DRIVER}"),
        )
        add(
            "SystemGetCudaDriverVersion SystemGetCudaDriverVersion_v2",
            "p",
            lambda at: _put(at, 1000 * major + 10 * minor),
        )
        add(
            "SystemGetProcessName",
            "upu",
            lambda pid, at, room: _put_text(at, room, process_name(pid)[: max(0, room - 1)]),
        )
        add("DeviceGetCount DeviceGetCount_v2", "p", lambda at: _put(at, len(self._cards)))
        add(
            "DeviceGetHandleByIndex DeviceGetHandleByIndex_v2",
            "up",
            lambda index, at: self._find(at, INVALID_ARGUMENT, lambda it: it.index == index),
        )
        add(
            "DeviceGetHandleByUUID",
            "sp",
            lambda text, at: self._find(at, NOT_FOUND, lambda it: text in (it.uuid, it.uuid[4:])),
        )
        add(
            "DeviceGetHandleByPciBusId DeviceGetHandleByPciBusId_v2",
            "sp",
            lambda text, at: self._find(at, NOT_FOUND, lambda it: it.has_bus_id(text)),
        )
        add("DeviceGetName", "dpu", lambda card, at, room: _put_text(at, room, card.name))
        add("DeviceGetUUID", "dpu", lambda card, at, room: _put_text(at, room, card.uuid))
        add(
            "DeviceGetCudaComputeCapability",
            "dpp",
            lambda card, *places: list(map(_put, places, card.gpu.capability)),
        )
        for name, fact in _FACTS.items():
            add(f"DeviceGet{name}", "dp", lambda card, at, fact=fact: _put(at, fact(card)))
        for name, indexed in _INDEXED_FACTS.items():
            add(
                f"DeviceGet{name}",
                "dup",
                lambda card, which, at, fact=indexed: _put(at, fact(card, which)),
            )
        # The degrees follow a version and a sensor.
        add("DeviceGetTemperatureV", "dp", lambda _, at: _put(at and at + 8, cards.IDLE_CELSIUS))
        add("DeviceIsMigDeviceHandle", "dp", lambda _, at: _put(at, 0))
        for version, entry in {"": _Process, "_v2": _ProcessV2, "_v3": _ProcessV2}.items():
            more = (_NO_INSTANCE, _NO_INSTANCE) if version else ()
            add(
                f"DeviceGetComputeRunningProcesses{version}",
                "dpp",
                lambda card, count_at, at, entry=entry, more=more: _put_list(
                    count_at, at, [entry(it.pid, it.bytes, *more) for it in card.holders()]
                ),
            )
            add(
                f"DeviceGetGraphicsRunningProcesses{version} "
                f"DeviceGetMPSComputeRunningProcesses{version}",
                "dpp",
                lambda _, count_at, at: _put_list(count_at, at, []),
            )
        add(
            "DeviceGetP2PStatus",
            "dpup",
            lambda card, other, which, at: _put(at, self._p2p_status(card, other, which)),
        )
        add("DeviceGetTopologyCommonAncestor", "ddp", lambda *it: _put(it[2], _HOST_BRIDGE))
        add(
            "DeviceGetCpuAffinity DeviceGetCpuAffinityWithinScope",
            "dup",
            lambda _, words, at: _put_mask(words, at, cards.cores()),
        )
        add("DeviceGetMemoryAffinity", "dup", lambda _, words, at: _put_mask(words, at, 1))
        add("DeviceSetCpuAffinity DeviceClearCpuAffinity", "d", lambda _: None)
        return found


def process_name(pid: int) -> str:
    return next(iter(platform.command_of(pid)), "")
