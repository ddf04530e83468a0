"""The GPUs that the simulator can pose as. Every fact about a device comes from here."""

import dataclasses
import re

KIB, MIB, GIB = 2**10, 2**20, 2**30

# For each multiprocessor: resident threads, resident blocks, shared memory, and the most that one
# block may opt in to. Source: CUDA C++ Programming Guide, "Technical Specifications per Compute
# Capability", which also gives the limits in csrc/sim/runtime/launch.h.
_BY_CAPABILITY = {
    (7, 5): (1024, 16, 64 * KIB, 64 * KIB),
    (8, 0): (2048, 32, 164 * KIB, 163 * KIB),
    (8, 6): (1536, 16, 100 * KIB, 99 * KIB),
    (8, 9): (1536, 24, 100 * KIB, 99 * KIB),
    (9, 0): (2048, 32, 228 * KIB, 227 * KIB),
    (10, 0): (2048, 32, 228 * KIB, 227 * KIB),
    (12, 0): (1536, 24, 100 * KIB, 99 * KIB),
}

CONTEXT = 512 * MIB  # CUDA's own, with the kernels that a training job loads
# total_memory in MiB, as real cards give it in public bug reports. ECC and the driver keep the
# rest. It varies by a few MiB with the driver.
_REPORTED = {
    **{"T4": 15_095, "A10": 22_590, "L4": 22_560, "L40S": 45_460, "A100": 81_150},
    **{"RTX 3090": 24_250, "RTX 4090": 24_210, "H100": 81_080, "B200": 182_630},
    **{"RTX A6000": 48_670, "RTX 4080 Super": 15_950, "RTX 5090": 32_190, "H200": 143_150},
}
_PRECISIONS = ("float8", "float16", "tf32", "float32", "float64")
# From the same datasheets as the other figures.
_TERAFLOPS = {
    "T4": (0, 65, 0, 8.1, 0.25),
    "A10": (0, 125, 62.5, 31.2, 0.49),
    "A100": (0, 312, 156, 19.5, 19.5),
    "L4": (242, 121, 60, 30.3, 0.47),
    "L40S": (733, 362, 183, 91.6, 1.4),
    "RTX 3090": (0, 71, 35.6, 35.6, 0.56),
    "RTX A6000": (0, 154.8, 77.4, 38.7, 0.6),
    "RTX 4080 Super": (208.9, 104.4, 52.2, 52.2, 0.82),
    "RTX 4090": (330.3, 165.2, 82.6, 82.6, 1.3),
    "RTX 5090": (419, 209.5, 104.8, 104.8, 1.6),
    "H100": (1979, 989, 495, 67, 67),
    "H200": (1979, 989, 495, 67, 67),
    "B200": (4500, 2250, 1100, 75, 37),
}
_LINKS = {"A100": (300, 25), "H100": (450, 50), "H200": (450, 50), "B200": (900, 50)}
_LARGEST = 2**41  # so that a few devices fit the simulator's address space


@dataclasses.dataclass(frozen=True)
class Gpu:
    name: str  # as --gpu takes it
    product: str  # as the driver reports it
    capability: tuple[int, int]
    memory: int  # nominal; a real device keeps some for ECC and the driver
    multiprocessors: int
    l2_cache: int
    clock_mhz: int
    memory_clock_mhz: int
    memory_bus_bits: int
    source: str  # of these figures, for the reader
    other_size: str = ""  # as typed after the colon
    is_bare: bool = False  # whether all its memory is for tensors, as under `memory`

    @property
    def label(self) -> str:
        return f"{self.name}:{self.other_size}" if self.other_size else self.name

    @property
    def sm(self) -> int:
        return 10 * self.capability[0] + self.capability[1]

    def flops(self, precision: str) -> float:
        """A second, for dense products that sum in float32. What it lacks takes the next rate."""
        rates = _TERAFLOPS[self.name][_PRECISIONS.index(precision) :]
        return 1e12 * next(filter(None, rates))

    @property
    def bandwidth(self) -> float:
        """Of its memory, in bytes a second."""
        clock = 1215 if self.label.upper().startswith("A100:40G") else self.memory_clock_mhz
        return 2e6 * clock * self.memory_bus_bits / 8

    @property
    def pcie(self) -> float:
        """GB/s in each direction, as copies reach it."""
        return 12 if self.sm < 80 else 24 if self.sm < 90 else 48

    @property
    def nvlink(self) -> int:
        """GB/s in each direction between the GPUs of a node; 0 where they have only PCIe."""
        return _LINKS.get(self.name, (0,))[0]

    @property
    def has_multicast(self) -> bool:
        return self.nvlink > 0 and self.sm >= 90

    @property
    def network(self) -> float:
        """GB/s to other nodes: a DGX's card for each GPU, or else 100 Gb/s among eight."""
        return _LINKS.get(self.name, (0, 12.5 / 8))[1]

    @property
    def total_memory(self) -> int:
        """As CUDA reports it. A card of another size keeps the same share."""
        reported = self.memory * _REPORTED[self.name] // GPUS[self.name].memory * MIB
        return self.memory if self.is_bare else reported

    @property
    def capacity(self) -> int:
        """What PyTorch's allocator can have."""
        return self.total_memory - CONTEXT

    @property
    def threads_per_multiprocessor(self) -> int:
        return _BY_CAPABILITY[self.capability][0]

    @property
    def blocks_per_multiprocessor(self) -> int:
        return _BY_CAPABILITY[self.capability][1]

    @property
    def shared_memory_per_multiprocessor(self) -> int:
        return _BY_CAPABILITY[self.capability][2]

    @property
    def shared_memory_per_block_optin(self) -> int:
        return _BY_CAPABILITY[self.capability][3]


_TURING, _GA102 = "NVIDIA Turing architecture whitepaper", "NVIDIA Ampere GA102 whitepaper"
_ADA = "NVIDIA Ada architecture whitepaper"
# fmt: off
GPUS = {gpu.name: gpu for gpu in [
    Gpu("T4", "Tesla T4", (7, 5), 16 * GIB, 40, 4 * MIB, 1590, 5001, 256, _TURING),
    Gpu("A10", "NVIDIA A10", (8, 6), 24 * GIB, 72, 6 * MIB, 1695, 6251, 384,
        "NVIDIA A10 product brief"),
    Gpu("A100", "NVIDIA A100-SXM4-80GB", (8, 0), 80 * GIB, 108, 40 * MIB, 1410, 1593, 5120,
        "NVIDIA A100 architecture whitepaper and datasheet"),
    Gpu("L4", "NVIDIA L4", (8, 9), 24 * GIB, 58, 48 * MIB, 2040, 6251, 192, _ADA),
    Gpu("L40S", "NVIDIA L40S", (8, 9), 48 * GIB, 142, 96 * MIB, 2520, 9001, 384,
        "NVIDIA L40S product brief"),
    Gpu("RTX 3090", "NVIDIA GeForce RTX 3090", (8, 6), 24 * GIB, 82, 6 * MIB, 1695, 9751, 384,
        _GA102),
    Gpu("RTX A6000", "NVIDIA RTX A6000", (8, 6), 48 * GIB, 84, 6 * MIB, 1800, 8001, 384, _GA102),
    Gpu("RTX 4080 Super", "NVIDIA GeForce RTX 4080 SUPER", (8, 9), 16 * GIB, 80, 64 * MIB, 2550,
        11501, 256, _ADA),
    Gpu("RTX 4090", "NVIDIA GeForce RTX 4090", (8, 9), 24 * GIB, 128, 72 * MIB, 2520, 10501, 384,
        _ADA),
    Gpu("RTX 5090", "NVIDIA GeForce RTX 5090", (12, 0), 32 * GIB, 170, 96 * MIB, 2407, 14001, 512,
        "NVIDIA RTX Blackwell architecture whitepaper"),
    Gpu("H100", "NVIDIA H100 80GB HBM3", (9, 0), 80 * GIB, 132, 50 * MIB, 1980, 2619, 5120,
        "NVIDIA H100 architecture whitepaper"),
    Gpu("H200", "NVIDIA H200", (9, 0), 141 * GIB, 132, 60 * MIB, 1980, 3201, 6016,
        "NVIDIA H200 datasheet"),
    Gpu("B200", "NVIDIA B200", (10, 0), 180 * GIB, 148, 126 * MIB, 1965, 3996, 7680,
        "NVIDIA Blackwell datasheet and tuning guide"),
]}
# fmt: on
DEFAULT = "A100"


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def parse_size(value: object) -> int:
    size = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)?) ?(?:([KMGT])i?)?B?", str(value), re.IGNORECASE)
    count = size and int(float(size[1]) * 1024 ** " KMGT".index((size[2] or " ").upper()))
    if not count or count >= 2**63:
        raise ValueError(f"expected a size such as 8G or 512M, but got {value!r}")
    return count


def _resized(gpu: Gpu, size: str) -> Gpu:
    memory = parse_size(size)
    product = re.sub(r"[0-9]+GB", f"{memory / GIB:g}GB", gpu.product)
    resized = dataclasses.replace(gpu, memory=memory, product=product, other_size=size)
    if resized.capacity <= 0:
        raise ValueError(
            f"{size} leaves nothing beside the context's {CONTEXT // MIB}M; give a unit, as in "
            f"{gpu.name}:40G, or use `memory` to limit tensors alone"
        )
    if memory > _LARGEST:
        raise ValueError(f"the largest size is {_LARGEST >> 40}T, but got {size}")
    return gpu if memory == gpu.memory else resized


def find(label: str) -> Gpu:
    """By its name or its product's, whatever the case and the separators; then perhaps :SIZE."""
    name, colon, size = label.partition(":")
    for gpu in GPUS.values():
        if _letters(name) in (_letters(gpu.name), _letters(gpu.product)):
            return _resized(gpu, size.strip()) if colon else gpu
    raise ValueError(f"unknown GPU {name!r}; the GPUs are {', '.join(GPUS)}")
