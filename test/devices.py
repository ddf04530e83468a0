"""For tests that run on however many GPUs there are."""

import torch

# Not the current device if there is another, so that work which names no device shows.
LAST_INDEX = max(torch.cuda.device_count() - 1, 0)
LAST = f"cuda:{LAST_INDEX}"
