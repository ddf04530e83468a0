"""What protecting the files adds to a run, in a folder of 100,000 files and 50 GB."""

import argparse
import functools
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import Ratio, duration, interleave

PROGRAM = "import torch; torch.ones(1, device='cuda'); open('log', 'w').close()"
# As in Docker by default.
WITHOUT_NAMESPACES = [
    *("unshare", "-Ur", "sh", "-c"),
    'echo 0 > /proc/sys/user/max_user_namespaces; exec setpriv --bounding-set=-all "$@"',
    "-",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=12)
    rounds, run = parser.parse_args().rounds, [sys.executable, "-m", "torch_devcheck", "run"]
    commands = {
        "ordinary": run,
        "dry": [*run, "--steps", "2"],
        "dry, without namespaces": [*WITHOUT_NAMESPACES, *run, "--steps", "2"],
    }
    with tempfile.TemporaryDirectory() as folder:
        for number in range(100_000):
            with Path(folder, f"{number}.bin").open("wb") as file:
                file.truncate(10**9 if number < 50 else 0)
        start = functools.partial(subprocess.run, cwd=folder, check=True, capture_output=True)
        times = interleave(
            {name: functools.partial(start, [*it, "-c", PROGRAM]) for name, it in commands.items()},
            rounds,
        )
    for name, measured in times.items():
        added = [ours - theirs for ours, theirs in zip(measured, times["ordinary"], strict=True)]
        low, median, high = statistics.quantiles(added, n=4)
        ratio = Ratio.of(measured, times["ordinary"])
        print(f"{name}: {duration(measured)}, {ratio}, {median:+.2f} s ({low:.2f} to {high:.2f})")


if __name__ == "__main__":
    main()
