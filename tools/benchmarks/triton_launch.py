"""Time a simulated Triton launch, bounds checks and all, beside Triton's own interpreter.

TRITON_INTERPRET acts on a whole process, so each contender lives in one of its own.
"""

import os

import torch
from simulator import Contender, Race, run
from workloads import Work

COUNT, BLOCK = 2**20, 1024


def add(device: str) -> Work:
    os.environ["TRITON_INTERPRET"] = "1" if device == "cpu" else "0"
    global tl  # where the interpreter looks for it
    import triton
    import triton.language as tl

    @triton.jit
    def kernel(x, y, out, count, BLOCK: tl.constexpr):  # noqa: ANN001, ANN202
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        inside = at < count
        tl.store(out + at, tl.load(x + at, inside) + tl.load(y + at, inside), inside)

    x, y, out = torch.rand(3, COUNT, device=device)

    def launch() -> None:
        kernel[(triton.cdiv(COUNT, BLOCK),)](x, y, out, COUNT, BLOCK)

    launch()
    assert torch.equal(out, x + y)
    return launch


if __name__ == "__main__":
    print(f"An add of {COUNT:,} elements in blocks of {BLOCK}; time as a ratio to the first")
    contenders = [Contender("cpu", add, "TRITON_INTERPRET=1"), Contender("simulated", add)]
    print(*run(Race(contenders, calls=1, rounds=6, heats=3)), sep="\n")
