"""Time the simulator, with its checks and origin tracking on, beside plain CPU and its peers.

The simulator changes its whole process, so each contender lives in a process of its own, and they
take turns. Needs transformers and, for resnet18, torchvision; a workload whose package is
missing is skipped. Arguments: workload names (default: all).
"""

import contextlib
import functools
import multiprocessing
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from timing import Ratio, duration, seconds_per_call

Work = Callable[[], object]


def add(device: str) -> Work:
    import torch

    x = torch.ones(1, device=device)
    return lambda: x + x


def training_step(model: Any, x: Any) -> Work:
    import torch

    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

    def step() -> None:
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    return step


def transformer(device: str, dropout: float = 0.0) -> Work:
    import torch

    layer = torch.nn.TransformerEncoderLayer(64, 4, 256, dropout, batch_first=True, device=device)
    model = torch.nn.TransformerEncoder(layer, 2)
    return training_step(model, torch.ones(8, 32, 64, device=device).cumsum(2).sin())


def resnet18(device: str) -> Work:
    import torch
    import torchvision

    return training_step(
        torchvision.models.resnet18().to(device), torch.randn(8, 3, 112, 112).to(device)
    )


def generate(device: str) -> Work:
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").to(device)
    # The CPU's weights are a mapped file, which loads lazily and unaligned; a copy is fairer.
    if device == "cpu":
        model._apply(torch.clone)
    prompt = torch.arange(100, 108).view(1, -1).to(device)
    return lambda: model.generate(prompt, max_new_tokens=16, min_new_tokens=16, do_sample=False)


def crowded(live: int) -> Callable[[str], Work]:
    def prepare(device: str) -> Work:
        import torch

        crowd, work = [torch.ones(1, device=device) for _ in range(live)], add(device)
        return lambda: crowd and work()

    return prepare


PEERS = ["lazy", "meta", "fake"]
# name: (how to prepare it, calls a round, rounds, other contenders)
WORKLOADS: dict[str, tuple[Callable[[str], Work], int, int, list[str]]] = {
    "add": (add, 2000, 101, ["cpu-while-simulating", *PEERS]),
    "transformer": (transformer, 3, 61, PEERS),
    "transformer-dropout": (functools.partial(transformer, dropout=0.1), 3, 61, []),
    "resnet18": (resnet18, 1, 21, []),
    "generate": (generate, 1, 21, []),
    "add-among-10k": (crowded(10_000), 2000, 101, []),
    "add-among-1m": (crowded(1_000_000), 2000, 101, []),
}


def prepare(workload: str, contender: str) -> Work:
    import torch

    make = WORKLOADS[workload][0]
    if contender in ("simulated", "cpu-while-simulating"):
        import torch_devcheck

        with contextlib.redirect_stderr(None):
            torch_devcheck.simulate()
        return make("cuda" if contender == "simulated" else "cpu")
    if contender == "fake":
        torch._subclasses.FakeTensorMode().__enter__()
        return make("cpu")
    if contender == "lazy":
        import torch._lazy.ts_backend

        torch._lazy.ts_backend.init()
        work = make("lazy")
        return lambda: (work(), torch._lazy.mark_step())
    return make(contender)


def serve(workload: str, contender: str, pipe: Connection) -> None:
    try:
        work = prepare(workload, contender)
        for _ in range(3):
            work()
    except Exception as error:
        pipe.send(f"{type(error).__name__}: {error}".splitlines()[0][:70])
        return
    pipe.send(None)
    # The peers are so much slower that a twentieth of the calls times them well enough.
    calls = max(1, WORKLOADS[workload][1] // (20 if contender in PEERS else 1))
    while pipe.recv():
        pipe.send(seconds_per_call(work, calls))
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    pipe.send(int(peak) / 1024)


def race(workload: str) -> Iterator[str]:
    context = multiprocessing.get_context("spawn")
    _, _, rounds, others = WORKLOADS[workload]
    pipes, children = {}, []
    for contender in ["cpu", "simulated", *others]:
        pipe, theirs = context.Pipe()
        children.append(context.Process(target=serve, args=(workload, contender, theirs)))
        children[-1].start()
        if failure := pipe.recv():
            yield f"{contender}: does not run ({failure})"
        else:
            pipes[contender] = pipe
    times: dict[str, list[float]] = {contender: [] for contender in pipes}
    for number in range(rounds):
        for contender in list(pipes)[:: 1 if number % 2 else -1]:
            time.sleep(0.03)  # for the last contender's OpenMP threads to stop spinning
            pipes[contender].send(True)
            times[contender].append(pipes[contender].recv())
    peaks = {contender: pipe.send(False) or pipe.recv() for contender, pipe in pipes.items()}
    for child in children:
        child.join()
    for contender in pipes if "cpu" in pipes else ():
        ratio, memory = Ratio.of(times[contender], times["cpu"]), peaks[contender] / peaks["cpu"]
        yield f"{contender:<22}{duration(times[contender]):>11}  {ratio!s:<28}peak {memory:.2f}x"


def start_up() -> str:
    def seconds(*launcher: str) -> float:
        started = time.perf_counter()
        subprocess.run(
            [sys.executable, *launcher, "-c", "import torch"], check=True, capture_output=True
        )
        return time.perf_counter() - started

    extra = [seconds("-m", "torch_devcheck", "run") - seconds() for _ in range(11)]
    low, median, high = statistics.quantiles(extra, n=4)
    return f"`devcheck run` adds {median:.2f} s ({low:.2f} to {high:.2f}) to `import torch`"


def main() -> None:
    for workload in sys.argv[1:] or [*WORKLOADS, "start-up"]:
        print(workload)
        for line in [start_up()] if workload == "start-up" else race(workload):
            print(f"  {line}", flush=True)


if __name__ == "__main__":
    main()
