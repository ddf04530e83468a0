"""Hold the simulator's peaks against the referee's, on a CUDA wheel.

    python tools/checks/memory.py [name ...]

The workloads need timm, diffusers, transformers and peft, and download nothing.
"""

import os
import subprocess
import sys
from pathlib import Path

from memory_workloads import WORKLOADS

HERE = Path(__file__).resolve().parent
# Most of its memory is never touched, but the cap cannot know that.
REFEREE = ["-m", "referee", "--gibibytes", "100", sys.executable]
SIMULATOR = ["-m", "torch_devcheck", "run", "--shapes-only"]
TOLERANCES = 0.03, 0.1


def peaks(name: str) -> list[list[int]]:
    environment = {**os.environ, "PYTHONPATH": str(HERE), "OMP_NUM_THREADS": "1"}
    runs = [
        subprocess.Popen(
            [sys.executable, *launcher, HERE / "memory_workloads.py", name],
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for launcher in (REFEREE, SIMULATOR)
    ]
    results = [(*run.communicate(), run.returncode) for run in runs]
    for _, errors, status in results:
        if status:
            raise SystemExit(f"{name} exited with {status}:\n{errors[-3000:]}")
    return [list(map(int, output.split()[-2:])) for output, _, _ in results]


def main() -> int:
    misses = 0
    print(f"{'workload':<24}{'referee, MiB':>18}{'allocated':>11}{'reserved':>10}")
    for name in sys.argv[1:] or WORKLOADS:
        theirs, ours = peaks(name)
        ratios = [own / their for own, their in zip(ours, theirs, strict=True)]
        misses += any(abs(r - 1) > most for r, most in zip(ratios, TOLERANCES, strict=True))
        sizes = " / ".join(str(size >> 20) for size in theirs)
        print(f"{name:<24}{sizes:>18}{ratios[0]:>11.3f}{ratios[1]:>10.3f}", flush=True)
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
