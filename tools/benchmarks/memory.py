"""Time the prediction of a 7B model's peak under --shapes-only, beside PyTorch's MemTracker.

Each takes two steps of the same job, in turns and each time in a new process, imports included.
"timed" adds --time-report.
"""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from timing import Ratio
from torch import Tensor, nn

WIDTH, LAYERS, HEADS, WORDS, LENGTH = 4096, 32, 32, 32_000, 2048
ROUNDS = 5
SHAPES_ONLY = ["-m", "torch_devcheck", "run", "--shapes-only"]
LAUNCHERS = {"MemTracker": [], "devcheck": SHAPES_ONLY, "timed": [*SHAPES_ONLY, "--time-report"]}


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(2))
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norms[0](x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(self.norms[1](x))


def job(device: str) -> tuple[nn.Module, torch.optim.Optimizer, Callable[[], None]]:
    torch.set_default_dtype(torch.bfloat16)
    with torch.device(device):
        blocks = (Block() for _ in range(LAYERS))
        model = nn.Sequential(nn.Embedding(WORDS, WIDTH), *blocks, nn.Linear(WIDTH, WORDS))
        ids = torch.zeros(1, LENGTH, dtype=torch.long)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def step() -> None:
        F.cross_entropy(model(ids).flatten(0, 1), ids.flatten()).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return model, optimizer, step


def by_devcheck() -> int:
    *_, step = job("cuda")
    step()
    step()
    return torch.cuda.max_memory_allocated()


def by_mem_tracker() -> int:
    """On fake CPU tensors, since a backward pass of fake CUDA ones asks for a driver."""
    from torch._subclasses import FakeTensorMode
    from torch.distributed._tools.mem_tracker import MemTracker

    with FakeTensorMode():
        model, optimizer, step = job("cpu")
        tracker = MemTracker()
        tracker.track_external(model, optimizer)
        with tracker:
            step()
            tracker.reset_mod_stats()
            step()
    return tracker.get_tracker_snapshot("peak")[torch.device("cpu")]["Total"]


def measure(name: str) -> tuple[float, int, int]:
    """Seconds, the host's peak, and the predicted one."""
    started, command = time.perf_counter(), [sys.executable, *LAUNCHERS[name], __file__, name]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout is not None
        predicted = int(process.stdout.read())
        usage = os.wait4(process.pid, 0)[2]
    return time.perf_counter() - started, usage.ru_maxrss * 1024, predicted


def main() -> None:
    _, *rounds = ({name: measure(name) for name in LAUNCHERS} for _ in range(ROUNDS + 1))
    baseline = [each["MemTracker"][0] for each in rounds]
    for name in LAUNCHERS:
        times, resident, predicted = zip(*(each[name] for each in rounds), strict=True)
        print(
            f"{name:<12}{statistics.median(times):5.1f} s  {Ratio.of(list(times), baseline)}  "
            f"host {max(resident) / 1e9:.2f} GB  predicts {predicted[0] >> 20} MiB"
        )
    timed, plain = ([each[name][0] for each in rounds] for name in ("timed", "devcheck"))
    print(f"timed / devcheck  {Ratio.of(timed, plain)}")


if __name__ == "__main__":
    if sys.argv[1:]:
        print(by_mem_tracker() if sys.argv[1] == "MemTracker" else by_devcheck())
    else:
        main()
