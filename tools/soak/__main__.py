"""Long and large runs of the simulator. Exits with 1 if any misses its goal.

python tools/soak [memory] [scaling] [threads] [exits]

Memory must stay flat, costs must grow linearly, threads must not hang, and exits must be right.
"""

import concurrent.futures
import gc
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from scaling import scaling

RUN = [sys.executable, "-m", "torch_devcheck", "run"]
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]


def _threads_inside() -> None:
    import torch

    stop, steps, interrupts = threading.Event(), [0] * 8, 0

    def train(number: int) -> None:
        torch.cuda.set_device(number % 4)
        while not stop.is_set():
            weight = torch.full((16, 16), float(number), device="cuda", requires_grad=True)
            cycle: list[object] = [weight @ torch.ones(16, device="cuda")]
            cycle.append(cycle)  # left to the garbage collector, on whichever thread
            cycle[0].sum().backward()
            assert weight.grad.eq(1).all() and cycle[0].eq(16 * number).all()
            # These two take a generator's lock and the GIL in opposite orders.
            torch.multinomial(weight.grad[0], 1)
            if steps[number] % 50 == 0:
                torch.manual_seed(number)
            steps[number] += 1

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        running = [pool.submit(train, number) for number in range(8)]
        while interrupts < 100:
            try:
                threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
                while True:
                    torch.ones(4, device="cuda", requires_grad=True).sum().backward()
                    gc.collect(1)
            except KeyboardInterrupt:
                interrupts += 1
        stop.set()
        for each in running:
            each.result(timeout=60)
    print(f"8 threads on 4 devices: {sum(steps)} correct steps through {interrupts} interrupts")
    gc.collect()
    assert min(steps) > 0
    torch._C._cuda_clearCublasWorkspaces()  # which stay allocated, as on a GPU
    assert [torch.cuda.memory_allocated(device) for device in range(4)] == [0] * 4


def _succeeds(*arguments: str) -> bool:
    command = [*RUN, "--devices", "4", *arguments]
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(command, timeout=3600, env=env, stderr=subprocess.PIPE, text=True)
    if done.returncode != 0:
        print(done.stderr, file=sys.stderr)
    return done.returncode == 0


def memory() -> bool:
    program = str(Path(__file__).with_name("memory.py"))
    are_ranks_flat = _succeeds(*TORCHRUN, "--nproc-per-node", "2", program)
    return _succeeds("--keep-going", "--exit-zero", "--syncs", program) and are_ranks_flat


BEGINNING = """
import os, sys, threading, torch
x = torch.ones(2, device="cuda:1", requires_grad=True)
(x * x).sum().backward()
"""
# Options, the program's last line, and its exit status.
ENDINGS = [
    ([], "pass", 0),
    ([], "sys.exit(5)", 5),
    ([], "threading.Thread(target=lambda: (x * x).sum().backward()).start()", 0),
    ([], "kept = x.cumsum(0); kept.cycle = kept", 0),
    ([], "x + torch.ones(2)", 1),
    (["--keep-going"], "x + torch.ones(2)", 1),
    (["--keep-going", "--exit-zero"], "x + torch.ones(2)", 0),
    ([], "torch.cuda.temperature()", 3),
    ([], "import ctypes; ctypes.string_at(x.data_ptr(), 1)", 1),
    ([], "os.kill(os.getpid(), 15)", -signal.SIGTERM),
]


def exits() -> bool:
    def is_right(options: list[str], ending: str, status: int) -> bool:
        command = [*RUN, *options, "-c", BEGINNING + ending]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        # A clean run prints its banner and its summary, and no complaint from a destructor.
        is_quiet = options or status not in (0, 5) or done.stderr.count("\n") == 2
        if done.returncode == status and is_quiet:
            return True
        print(f"`{ending}` should give {status}, and gave {done.returncode} with:\n{done.stderr}")
        return False

    runs = ENDINGS * 20
    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        right = sum(pool.map(lambda each: is_right(*each), runs))
    print(f"{right} of {len(runs)} short runs exited with the right status")
    return right == len(runs)


def main() -> int:
    if sys.argv[1:2] == ["--inside"]:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        _threads_inside()
        return 0
    checks: dict[str, Callable[[], bool]] = {
        "memory": memory,
        "scaling": scaling,
        "threads": lambda: _succeeds(__file__, "--inside"),
        "exits": exits,
    }
    if not set(sys.argv[1:]) <= checks.keys():
        sys.exit(__doc__)
    return int(not all([checks[name]() for name in sys.argv[1:] or checks]))


if __name__ == "__main__":
    sys.exit(main())
