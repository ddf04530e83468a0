"""From a kernel to its seconds on a GPU: a roofline, with tiles and waves for products."""

import csv
import enum
import functools
import math
from pathlib import Path
from typing import Any, NamedTuple

from _devcheck.support.gpus import Gpu

from .calls import BETWEEN_GPUS, DOWNLOAD, UPLOAD
from .products import padded
from .work import Work

CONSTANTS = Path(__file__).with_name("constants.tsv")
OTHER_GPUS = "other GPUs", "other GeForce cards"
SECONDS_OF_A_KERNEL = 2e-6  # its start and its end, however small it is
_SECONDS_OF_A_COPY = 5e-6
_PAGEABLE_BYTES_A_SECOND = 10e9  # the host copies them to a pinned buffer first
_SHARPNESS = 3  # of the roofline's corner
_TILES = ((256, 128), (128, 128), (128, 64), (64, 64), (128, 32), (64, 32), (128, 16), (32, 32))
_ITEMSIZES = {"float8": 1, "float16": 2, "tf32": 4, "float32": 4, "float64": 8}


class Engine(enum.IntEnum):
    """In the order of csrc/sim/timing/schedule.h."""

    COMPUTE, MEMORY, UPLOAD, DOWNLOAD, NETWORK, HOST_WAIT = range(6)


class Factors(NamedTuple):
    """How many times the least possible time a kind of kernel, or a GPU, takes."""

    compute: float
    memory: float


@functools.cache
def constants() -> dict[str, Factors]:
    with CONSTANTS.open() as file:
        rows = csv.reader((line for line in file if line[0] != "#"), delimiter="\t")
        return {name: Factors(float(compute), float(memory)) for name, compute, memory in rows}


@functools.lru_cache(maxsize=1 << 14)
def _tiled(shape: tuple[int, int, int, int], precision: str, gpu: Gpu) -> float:
    """With the best tile. A multiprocessor takes one at a time, and the last wave counts whole."""
    (batch, rows, columns, depth), count = shape, gpu.multiprocessors
    rate = gpu.flops(precision) / count
    # Hopper's clusters share their loads from the L2 cache, and overlap a tile's end with the next.
    clock, has_clusters = gpu.clock_mhz * 1e6, gpu.capability[0] in (9, 10)
    feed = clock * (256 if has_clusters else 64) / _ITEMSIZES[precision]  # elements a second
    epilogue = 160 if has_clusters else 192 * rate / clock / 2048  # as so much more depth
    best = math.inf
    for tall, wide in {*_TILES, *(tile[::-1] for tile in _TILES)}:
        tiles = batch * -(-rows // tall) * -(-columns // wide)
        step, split = math.hypot(2 * tall * wide / rate, (tall + wide) / feed), 1
        while split == 1 or (depth >= 256 * split and tiles * split <= 8 * count):
            steps = padded(-(-depth // split), 16) + epilogue
            sums = (split > 1) * (
                SECONDS_OF_A_KERNEL + 4 * split * batch * rows * columns / gpu.bandwidth
            )
            best, split = min(best, -(-tiles * split // count) * steps * step + sums), 2 * split
    return best


def least_seconds(work: Work, gpu: Gpu) -> tuple[float, float]:
    """Of computing and of moving bytes, at the published rates."""
    # What is small is mostly still in the cache from the last kernel. A weight is not.
    fresh = work.product[2] * work.product[3] * _ITEMSIZES[work.precision] if work.product else 0
    recent = max(work.bytes - fresh, 0)
    moving = (work.bytes - 0.6 * recent * (recent < gpu.l2_cache / 2)) / gpu.bandwidth
    if work.product:
        return _tiled(work.product, work.precision, gpu), moving
    if work.precision:
        return (work.steps + work.longest * gpu.multiprocessors / 2) / gpu.flops(
            work.precision
        ), moving
    return work.steps / (gpu.multiprocessors * 64 * gpu.clock_mhz * 1e6), moving


def roofline(computing: Any, moving: Any) -> Any:
    """Of numbers, or in the fit of arrays."""
    return SECONDS_OF_A_KERNEL + (computing**_SHARPNESS + moving**_SHARPNESS) ** (1 / _SHARPNESS)


def kin_of(gpu: Gpu) -> str:
    """For one without measurements. GeForce cards run above their nominal clocks."""
    return OTHER_GPUS["GeForce" in gpu.product]


def row_of(gpu: str, work: Work) -> str:
    """In constants.tsv. A GPU's tensor cores are another matter than its other units."""
    return f"{gpu}, products" if work.precision else gpu


def predict(work: Work, gpu: Gpu) -> tuple[float, Engine]:
    if work.kind == BETWEEN_GPUS:
        return _SECONDS_OF_A_COPY + work.bytes / (0.8e9 * (gpu.nvlink or gpu.pcie)), Engine.UPLOAD
    if work.kind.endswith((UPLOAD, DOWNLOAD)):
        rate = _PAGEABLE_BYTES_A_SECOND if work.kind.startswith("pageable") else gpu.pcie * 1e9
        return _SECONDS_OF_A_COPY + work.bytes / rate, Engine[work.kind.split()[-1].upper()]
    (computing, moving), kind = least_seconds(work, gpu), constants()[work.kind]
    own = constants().get(row_of(gpu.name, work)) or constants()[row_of(kin_of(gpu), work)]
    computing, moving = computing * kind.compute * own.compute, moving * kind.memory * own.memory
    is_compute = work.precision and computing > moving
    return roofline(computing, moving), Engine.COMPUTE if is_compute else Engine.MEMORY
