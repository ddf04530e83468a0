"""Four non_blocking transfers that are safe although nothing calls synchronize()."""

import torch

x = torch.arange(4.0, device="cuda")

# A later blocking read on the same stream covers an earlier download.
early = (x * 2).to("cpu", non_blocking=True)
assert x.sum().item() == 6.0
assert early.tolist() == [0.0, 2.0, 4.0, 6.0]

# A download and its re-upload are ordered by the stream; the host reads only metadata.
parked = torch.empty(4, pin_memory=True)
parked.copy_(x + 1, non_blocking=True)
back = parked.view(2, parked.numel() // 2).to("cuda", non_blocking=True)
assert back.tolist() == [[1.0, 2.0], [3.0, 4.0]]

# An upload from pageable memory has read its source by the time it returns.
pageable = torch.ones(4)
uploaded = pageable.to("cuda", non_blocking=True)
pageable.zero_()
assert uploaded.tolist() == [1.0] * 4

# An event that query() reports as done is as good as a wait.
polled = (x * 3).to("cpu", non_blocking=True)
done = torch.cuda.current_stream().record_event()
while not done.query():
    pass
assert polled.numpy().tolist() == [0.0, 3.0, 6.0, 9.0]
print("ok")
