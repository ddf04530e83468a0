"""A prefetcher that uploads the next batch on a side stream. It has a race, and `--fixed` has none.

On a GPU the faulty one trains on a half-overwritten batch now and then.
"""

import sys
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader


def prefetched(loader: Iterable[Tensor]) -> Iterator[Tensor]:
    copier, trainer = torch.cuda.Stream(), torch.cuda.current_stream()
    ready = None
    for batch in loader:
        with torch.cuda.stream(copier):
            upcoming = batch.to("cuda", non_blocking=True)
        if ready is not None:
            yield ready
        trainer.wait_stream(copier)
        if "--fixed" in sys.argv:
            upcoming.record_stream(trainer)
        ready = upcoming
    if ready is not None:
        yield ready


torch.manual_seed(0)
model = nn.Linear(8, 8).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
for points in prefetched(DataLoader(torch.randn(2048, 8), batch_size=32, pin_memory=True)):
    loss = nn.functional.mse_loss(model(points), points)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.2f}")
