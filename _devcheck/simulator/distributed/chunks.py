"""--world-size: FSDP2 cuts each parameter into a tensor for every rank, and then uses two."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ..patching import Patch


class _Chunks(Sequence[Tensor]):
    """The same tensors, each made when it is asked for."""

    def __init__(self, tensor: Tensor, num_chunks: int, dim: int) -> None:
        self._tensor, self._count, self._dim = tensor, num_chunks, dim

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        if isinstance(rank := range(self._count)[index], range):
            return [self[each] for each in rank]
        size = self._tensor.size(self._dim)
        step = -(-size // self._count)
        if size and rank * step >= size:
            return self._tensor.new_empty(0)
        return self._tensor.narrow(self._dim, rank * step, min(step, size - rank * step))


def install() -> None:
    package = "torch.distributed.fsdp._fully_shard"
    Patch(f"{package}._fsdp_common", "sharding quickly over many ranks", also_in=package).replace(
        _chunk_with_empty=_Chunks
    )
