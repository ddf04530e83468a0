"""Time the ops beside PyTorch's on 32M float32 elements, as ratios within one run."""

import argparse
import statistics
import subprocess
import sys
from collections.abc import Callable

import torch
from timing import Ratio, duration, interleave

import torch_devcheck as dc

IMPORT = "import time, torch; t = time.time(); import torch_devcheck; print(time.time() - t)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", type=torch.device)
    device = parser.parse_args().device
    finish = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    print(f"torch {torch.__version__}, {device}, {torch.get_num_threads()} threads")

    def race(
        title: str, goal: str, ours: Callable[[], object], theirs: Callable[[], object], calls: int
    ) -> None:
        times = interleave({"ours": ours, "theirs": theirs}, 21, calls, finish)
        ratio = Ratio.of(times["ours"], times["theirs"])
        both = f"{duration(times['ours'])} / {duration(times['theirs'])}"
        print(f"{title:<48}{both:<24}{ratio!s:<28}{goal}", flush=True)

    x = torch.rand(32 * 2**20, device=device)
    y, out = x * (1 + 1e-7), torch.empty_like(x)
    race(
        "torch.testing.assert_close / assert_close",
        "goal >= 20",
        lambda: torch.testing.assert_close(x, y),
        lambda: dc.assert_close(x, y),
        1,
    )
    race("assert_close / dot", "goal <= 2", lambda: dc.assert_close(x, y), lambda: x.dot(y), 3)
    shifted = x + 1
    race(
        "compare, all mismatching / dot",
        "",
        lambda: dc.compare(x, shifted, 0.0, 0.0),
        lambda: x.dot(shifted),
        3,
    )
    if device.type == "cuda":
        # Both move two tensors' worth of bytes, so this is the share of copy bandwidth.
        race(
            "copy_ / compare",
            "goal >= 0.8",
            lambda: out.copy_(x),
            lambda: dc.compare(x, y, 1e-5, 1e-5),
            50,
        )
    for name in ("ceil", "exp", "tanh"):
        ours, theirs = getattr(dc, name), getattr(torch, name)
        race(
            f"{name}(out=) / ATen's",
            "goal <= 1.05",
            lambda ours=ours: ours(x, out=out),
            lambda theirs=theirs: theirs(x, out=out),
            3,
        )
    race("ceil / ATen's", "goal <= 1.05", lambda: dc.ceil(x), lambda: torch.ceil(x), 1)

    one = torch.ones(1, device=device)
    guards = {
        "expect_device": lambda: dc.expect_device(one, device),
        "expect_device, by string": lambda name=str(device): dc.expect_device(one, name),
        "expect_same_device": lambda: dc.expect_same_device([one, one]),
    }
    for title, guard in guards.items():
        race(f"{title} / one-element add", "goal <= 3", guard, lambda: one + one, 5000)

    imports = [float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(7)]
    print(f"cached import, after torch: {statistics.median(imports) * 1e3:.0f} ms (goal < 100)")


if __name__ == "__main__":
    main()
