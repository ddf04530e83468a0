"""A call and its kernels, as the model sees them. Neither depends on the GPU."""

import math
from typing import Any, NamedTuple


class Array(NamedTuple):
    """A tensor, as csrc/sim/python/timing_bindings.cpp describes it."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str  # C++'s name
    itemsize: int
    device: int  # -1 is the host
    is_pinned: bool

    @property
    def count(self) -> int:  # type: ignore[override]
        return math.prod(self.sizes)

    @property
    def bytes(self) -> int:
        """Of its distinct elements."""
        pairs = zip(self.sizes, self.strides, strict=True)
        return self.itemsize * math.prod(size for size, stride in pairs if stride or not size)

    @property
    def innermost(self) -> int | None:
        """The dimension whose elements are closest, counted from the last."""
        pairs = enumerate(zip(self.sizes[::-1], self.strides[::-1], strict=True))
        steps = [(stride, dim) for dim, (size, stride) in pairs if size > 1 and stride]
        return min(steps)[1] if steps else None

    @property
    def is_dense(self) -> bool:
        expected = 1
        for stride, size in sorted(zip(self.strides, self.sizes, strict=True)):
            if size > 1 and stride != expected:
                return False
            expected *= size
        return True

    @property
    def is_channels_last(self) -> bool:
        return (
            len(self.sizes) > 3 and math.prod(self.sizes[2:]) > 1 == self.strides[1] < self.sizes[1]
        )


def arrays_in(value: Any) -> list[Array]:
    if isinstance(value, tuple):
        return [Array(*value)]
    return [it for member in value for it in arrays_in(member)] if isinstance(value, list) else []


class Call(NamedTuple):
    op: str  # as in aten::add.Tensor
    arguments: dict[str, Any]  # a tuple for a tensor; None for what is neither that nor a number
    results: list[Any]
    has_tf32_products: bool = False
    has_tf32_convolutions: bool = True

    def array(self, *names: str) -> Array:
        """The first of these arguments that it has."""
        return next(it for name in names for it in arrays_in(self.arguments.get(name)))

    @property
    def inputs(self) -> list[Array]:
        return arrays_in(list(self.arguments.values()))

    @property
    def outputs(self) -> list[Array]:
        return arrays_in(self.results)


class Work(NamedTuple):
    """One kernel."""

    kind: str  # a row of constants.tsv
    bytes: float  # to and from the device's memory
    steps: float = 0  # elements, or for a kernel with a precision its FLOPs
    precision: str = ""  # a column of the GPU's rates
    product: tuple[int, int, int, int] | None = None  # its batch, rows, columns and depth
    longest: float = 0  # the FLOPs of its longest block, which one multiprocessor does alone


def precision_of(array: Array, has_tf32: bool) -> str:
    if array.itemsize <= 2:
        return "float16" if array.itemsize == 2 else "float8"
    if array.dtype in ("Double", "ComplexDouble"):
        return "float64"
    return "tf32" if has_tf32 else "float32"
