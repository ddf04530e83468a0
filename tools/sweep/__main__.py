"""Sweep PyTorch's test databases under the referee and under the simulator.

Run with PYTHONPATH=tools. Only `referee` and `kernels` need a CUDA wheel.

    python -m sweep referee theirs.jsonl      what PyTorch's CUDA code does with each call
    python -m sweep gpu theirs.jsonl          the same, on a real GPU
    python -m sweep simulator ours.jsonl      what the simulator does
    python -m sweep compare theirs.jsonl ours.jsonl
    python -m sweep slice theirs.jsonl test/tool/simulator/data/referee-2.14.jsonl
    python -m sweep kernels 2.14.jsonl        each kernel's verdict, without the held-out calls
    python -m sweep table 2.11.jsonl ...      rewrite verdicts.tsv from those, one for each release

With --stretch, the first three make the calls at the sizes where kernels reach their limits.
"""

import argparse
import fnmatch
import functools
import gc
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path

from _devcheck.support import gpus


def _sweep(options: argparse.Namespace) -> int:
    if os.environ.get("PYTHONHASHSEED") != "0":  # some samples come in the order of a set
        os.execve(sys.executable, sys.orig_argv, {**os.environ, "PYTHONHASHSEED": "0"})
    if options.command in ("referee", "kernels"):
        os.environ["TORCH_CUDNN_V8_API_LRU_CACHE_LIMIT"] = "-1"  # so that each call asks cuDNN
        # Without the cache, memory that no kernel wrote holds zeros and not an earlier tensor.
        os.environ.update(PYTORCH_NO_CUDA_MEMORY_CACHING="1", TORCH_DISABLE_NATIVE_JIT="1")
    import referee
    import torch

    # So that a limit of size comes before that of memory.
    gpu = f"{options.gpu.name}:1T" if options.stretch else options.gpu.name
    if options.command in ("referee", "kernels"):
        referee.start(gpu)
    from . import batches, kernel_calls, samples, stretching, verdicts

    entries = samples.entries()
    entries = {n: entries[n] for n in entries if any(fnmatch.fnmatch(n, p) for p in options.only)}
    judge: batches.Judge = verdicts.judge
    set_up: Callable[[], None] = functools.partial(referee.cap_memory, 4)
    if options.stretch:
        set_up = referee.skip_large_copies
    if options.command == "simulator":
        from _devcheck.session import session, settings
        from _devcheck.simulator import native, start

        # simulate() cannot turn shapes-only on.
        chosen = settings.load_without_pyproject({"gpu": gpu, "shapes_only": options.stretch})
        start.start(session.Session(chosen, os.getcwd()))
        set_up = native.forgive_fork
    elif options.command == "gpu":
        set_up = torch.cuda.init
    else:
        judge = kernel_calls.watch if options.command == "kernels" else verdicts.judge
        judge = functools.partial(judge, garbage_reads=referee.garbage_reads)
    job = batches.Job(entries, judge, set_up)
    if options.stretch:
        job = batches.Job(entries, judge, set_up, stretching.of, 0.5, 2 * 2**30)
    gc.freeze()  # or each child's collector would copy the whole heap
    with options.files[0].open("w", encoding="utf-8") as file:
        header = {"torch": torch.__version__, "gpu": options.gpu.name, "stretch": options.stretch}
        print(json.dumps({**header, "families": kernel_calls.families()}), file=file)
        for record in batches.run(job, options.jobs):
            print(json.dumps(record), file=file)
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "command", choices=["referee", "gpu", "simulator", "compare", "slice", "kernels", "table"]
    )
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--gpu", type=gpus.find, default=gpus.DEFAULT)
    parser.add_argument("--only", nargs="+", default=["*"], help="entries, such as 'op:fft.*'")
    parser.add_argument("--stretch", action="store_true", help="see stretching.py")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    if options.command in ("compare", "slice"):
        from . import agreement

        if len(options.files) != 2:
            parser.error(f"{options.command} takes two files")
        return (agreement.report if options.command == "compare" else agreement.write_slice)(
            *options.files
        )
    if options.command == "table":
        from . import generate

        return generate.write_table(options.files)
    return _sweep(options)


sys.exit(main())
