"""Run real models and trainers unmodified under the simulator, and compare with their CPU results.

    python tools/checks/models.py [name ...]

Needs transformers, accelerate, timm, lightning, sentence-transformers and safetensors, and
downloads small pretrained models. Each workload runs in its own process, and chooses its device as
any script would.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

WORKLOADS = Path(__file__).with_name("model_workloads.py")
ACCELERATE = ["-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", "2"]
LOOPBACK = ["--main_process_ip", "127.0.0.1"]

# name: (workload on the CPU, workload simulated, devices, launcher, relative tolerance)
CHECKS: dict[str, tuple[list[str], list[str], int, list[str], float]] = {
    "generate": (["generate"], ["generate"], 2, [], 0),
    # Log-softmax's gradient sums a vocabulary as CUDA does, which can move a loss's last digit.
    "trainer": (["trainer"], ["trainer"], 1, [], 1e-6),
    "trainer-fp16": (["trainer"], ["trainer", "fp16"], 1, [], 1e-3),
    "trainer-two-devices": (["trainer", "doubled"], ["trainer"], 2, [], 1e-4),
    "resnet18": (["resnet18"], ["resnet18"], 2, [], 0),
    "lightning": (["lightning"], ["lightning"], 2, [], 0),
    "sentence-transformers": (["encode"], ["encode"], 2, [], 0),
    "safetensors": (["safetensors"], ["safetensors"], 2, [], 0),
    "lightning-ddp": (["lightning"], ["lightning", "ddp"], 2, [], 1e-5),
    "accelerate-launch": (["accelerate"], ["accelerate"], 2, ACCELERATE + LOOPBACK, 1e-5),
}


def numbers(launcher: list[str], workload: list[str], device: str) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.json")
        command = [sys.executable, *launcher, str(WORKLOADS), str(result), *workload]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode != 0 or "warning[" in done.stderr:
            raise RuntimeError(done.stderr[-3000:])
        used, values = json.loads(result.read_text())
    if used != device:
        raise RuntimeError(f"it ran on {used}, not on {device}")
    return list(values)


def main() -> int:
    failed = False
    references: dict[str, list[float]] = {}
    for name in sys.argv[1:] or CHECKS:
        on_cpu, simulated, devices, launcher, tolerance = CHECKS[name]
        run = ["-m", "torch_devcheck", "run", "--devices", str(devices), *launcher]
        try:
            actual = numbers(run, simulated, "cuda")
            if str(on_cpu) not in references:
                references[str(on_cpu)] = numbers([], on_cpu, "cpu")
        except RuntimeError as error:
            print(f"{name}: FAILED\n{error}", flush=True)
            failed = True
            continue
        pairs = zip(actual, references[str(on_cpu)], strict=True)
        gap = max(abs(ours - theirs) / max(abs(theirs), 1e-6) for ours, theirs in pairs)
        verdict = "ok" if gap <= tolerance else "FAILED"
        print(
            f"{name}: {verdict}, greatest relative difference {gap:.1e} (allowed {tolerance})",
            flush=True,
        )
        failed |= verdict != "ok"
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
