"""What a launch's pointers point into, and the check of every access.

Allocations lie side by side, so an address cannot show that it has left its own. A pointer
therefore carries the number of its region, above an offset that starts in the middle of 48 bits.
Region 0 holds the addresses that point into nothing.
"""

import dataclasses
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from ... import native
from .stops import Unsupported
from .touched import Touched

_SHIFT, _MIDDLE, _MOST_REGIONS = 48, 1 << 47, 1 << 15
# Set in a pointer whose offset has wrapped, since that may well land inside the region again.
WRAPPED = 1 << 63
_USES = {"reads": native.Use.READ, "writes": native.Use.WRITE, "updates": native.Use.ATOMIC}


class Region:
    def __init__(self, number: int, name: str, exposed: Any, tensor: torch.Tensor | None) -> None:
        self.name, self.exposed, self.tensor = name, exposed, tensor
        self.origin = (number << _SHIFT) + _MIDDLE if number else 0
        self.address = exposed.address if exposed else 0
        self.bytes = np.frombuffer(exposed or b"", np.uint8)
        # Where the argument points, which is not the start if it is a view.
        self.start = int(tensor.storage_offset()) * tensor.itemsize if tensor is not None else 0
        self.touched: dict[tuple[str, int], Touched] = {}  # by verb and element size
        self._views: dict[np.dtype, np.ndarray] = {}

    def elements(self, dtype: np.dtype) -> np.ndarray:
        if dtype not in self._views:
            whole = len(self.bytes) - len(self.bytes) % dtype.itemsize
            self._views[dtype] = self.bytes[:whole].view(dtype)
        return self._views[dtype]

    def touch(self, verb: str, size: int, index: np.ndarray, first: int, end: int) -> None:
        if (verb, size) not in self.touched:
            self.touched[verb, size] = Touched(len(self.bytes), size)
        self.touched[verb, size].add(index, first, end)


@dataclasses.dataclass(frozen=True)
class Fault:
    verb: str
    region: Region | None
    offsets: np.ndarray  # of the bad lanes, in bytes from the start of the region
    itemsize: int
    cause: str  # "bounds", "wrap" or "alignment"


# A region's elements, those that are reached, and the lanes that reach them (`...` for all).
Access = tuple[np.ndarray, np.ndarray, Any]


class Memory:
    def __init__(self, scope: native.AccessScope, report: Callable[[Fault], None]) -> None:
        """`report` raises, or returns to have the faulty lanes dropped."""
        self._scope, self._report = scope, report
        self._regions = [Region(0, "", None, None)]
        self._found: list[Region] = []
        self._strays = {0: self._regions[0]}  # empty regions, by the top bits of their addresses
        self.may_be_misaligned = False  # only a cast can make it so

    def _add(self, name: str, exposed: Any, tensor: torch.Tensor | None = None) -> Region:
        if len(self._regions) == _MOST_REGIONS:
            raise Unsupported(f"reaching over {_MOST_REGIONS} allocations")
        self._regions.append(Region(len(self._regions), name, exposed, tensor))
        return self._regions[-1]

    def pointer_to(self, name: str, tensor: torch.Tensor) -> int:
        is_null = not tensor.data_ptr()
        region = self._add(name, None if is_null else self._scope.expose(tensor), tensor)
        return region.origin + region.start

    def _pointer_at(self, address: int) -> int | None:
        for region in self._found:
            if 0 <= address - region.address < len(region.bytes):
                return region.origin + address - region.address
        exposed = self._scope.expose_at(address)
        if exposed is None:
            return None
        self._found.append(self._add("", exposed))
        return self._found[-1].origin + address - exposed.address

    def _stray_pointer(self, address: int) -> int:
        """Its top bits must not name a region, and yet it must cast back to what it was."""
        top, rest = divmod(address, 1 << _SHIFT)
        if top not in self._strays:
            self._strays[top] = self._add("", None)
            self._strays[top].address = (top << _SHIFT) + _MIDDLE
        return self._strays[top].origin + rest - _MIDDLE if top else address

    def pointers_at(self, addresses: np.ndarray) -> np.ndarray:
        self.may_be_misaligned = True
        pointers, left = addresses.copy(), np.unique(addresses)
        while len(left):
            address = int(left[0])
            pointer = self._pointer_at(address)
            if pointer is None:
                pointers[addresses == address] = self._stray_pointer(address)
                left = left[1:]
                continue
            region = self._regions[pointer >> _SHIFT]
            end = region.address + len(region.bytes)
            inside = (addresses >= address) & (addresses < end)
            pointers[inside] = addresses[inside] - region.address + region.origin
            left = left[left >= end]
        return pointers

    def addresses_of(self, pointers: np.ndarray) -> np.ndarray:
        pointers = pointers & (WRAPPED - 1)
        shifts = np.array(
            [(each.origin - each.address) % 2**64 for each in self._regions], np.uint64
        )
        return pointers - shifts.take((pointers >> _SHIFT).astype(np.intp), mode="clip")

    def reach(
        self, pointers: np.ndarray, mask: np.ndarray | None, dtype: np.dtype, verb: str
    ) -> list[Access]:
        """Checks the lanes that the mask leaves on, before any of them is used."""
        is_whole = mask is None or np.count_nonzero(mask) == mask.size
        lanes = ... if is_whole else mask
        active, size = pointers[lanes], dtype.itemsize
        if not active.size:
            return []
        low = int(np.minimum.reduce(active, axis=None))
        if low >> _SHIFT < len(self._regions):
            region = self._regions[low >> _SHIFT]
            first = low - region.origin
            end = int(np.maximum.reduce(active, axis=None)) - region.origin + size
            is_misaligned = self.may_be_misaligned and np.any(active & size - 1)
            if first >= 0 and end <= len(region.bytes) and not is_misaligned:
                index = (active - region.origin).view(np.int64) >> size.bit_length() - 1
                region.touch(verb, size, index, first, end)
                return [(region.elements(dtype), index, lanes)]
        on = np.ones(pointers.shape, bool) if mask is None else mask
        return list(self._reach_each_region(pointers, on, dtype, verb))

    def _reach_each_region(
        self, pointers: np.ndarray, on: np.ndarray, dtype: np.dtype, verb: str
    ) -> Iterator[Access]:
        is_wrapped, size = pointers >= WRAPPED, dtype.itemsize
        pointers = pointers & (WRAPPED - 1)
        # An address outside every allocation may have been moved into one since it was cast.
        if (is_raw := on & (pointers >> _SHIFT == 0)).any():
            pointers[is_raw] = self.pointers_at(pointers[is_raw])
        numbers = pointers >> _SHIFT
        for number in np.unique(numbers[on]).tolist():
            region = self._regions[number if number < len(self._regions) else 0]
            lanes, offsets = on & (numbers == number), (pointers - region.origin).view(np.int64)
            for cause, is_bad in [
                ("wrap", is_wrapped),
                ("bounds", (offsets < 0) | (offsets > len(region.bytes) - size)),
                ("alignment", offsets % size != 0),
            ]:
                if (bad := lanes & is_bad).any():
                    self._report(
                        Fault(
                            verb,
                            None if region in self._strays.values() else region,
                            offsets[bad],
                            size,
                            cause,
                        )
                    )
                    lanes = lanes & ~bad
            if len(good := offsets[lanes]):
                region.touch(verb, size, good // size, int(good.min()), int(good.max()) + size)
                yield region.elements(dtype), good // size, lanes

    def checksums(self) -> list[int]:
        """Of all that has been written."""
        return [
            zlib.crc32(region.bytes[touched.first : touched.end].data)
            for region in self._regions
            for (verb, _), touched in region.touched.items()
            if verb != "reads"
        ]

    def written(self) -> list[torch.Tensor]:
        return [
            region.tensor
            for region in self._regions
            if region.tensor is not None
            and any(_USES[verb] != native.Use.READ for verb, _ in region.touched)
        ]

    def bytes_moved(self, programs: int) -> int:
        """If each program that ran stood for that many. What several touch counts once."""
        return sum(
            min(
                programs * sum(runs.length * runs.number for runs, _ in touched.footprints()),
                len(region.bytes)
                if region.tensor is None or programs == 1
                else region.tensor.nbytes,
            )
            for region in self._regions
            for touched in region.touched.values()
        )

    def declare(self) -> None:
        for region in self._regions:
            for (verb, _), touched in region.touched.items():
                for runs, is_exact in touched.footprints():
                    self._scope.declare(region.exposed, runs, _USES[verb], is_exact)

    def close(self) -> None:
        """Lets go of the tensors now, since their memory must not wait for the cycle collector."""
        self._regions.clear()
        self._found.clear()
