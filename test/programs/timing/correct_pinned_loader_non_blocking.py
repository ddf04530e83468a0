"""Pinned batches are dropped while their uploads are in flight, which the pinned allocator makes safe."""

import torch
from torch.utils.data import DataLoader, TensorDataset


def main():
    data = TensorDataset(torch.arange(16.0).view(8, 2), torch.arange(8))
    for workers in (0, 1):
        loader = DataLoader(data, batch_size=2, pin_memory=True, num_workers=workers)
        total, seen = torch.zeros((), device="cuda"), 0
        for x, y in loader:
            assert x.is_pinned()
            labels = y.to("cuda", non_blocking=True)
            seen += int(y.sum())  # the host may read a buffer that is being uploaded
            x = x.to("cuda", non_blocking=True)
            total += x.sum() + labels.sum()
        assert total.item() == 148.0 and seen == 28


if __name__ == "__main__":
    main()
    print("ok")
