"""Find composite ATen ops that go round the dispatcher, and so round the simulator.

    devcheck run tools/checks/composites.py

Such an op calls a device's kernel directly or reads its memory, and needs a `bridge` row in
rules.tsv. Every op without a rule is called with made-up arguments, in a child process.
Run it on both wheels: a CPU wheel names a missing kernel, and a CUDA wheel takes other paths.
"""

import contextlib
import itertools
import os
import re
import signal
import sys
import warnings
from typing import Any

import torch

from _devcheck.session.session import Session
from _devcheck.session.settings import Settings
from _devcheck.simulator import native, process_life
from _devcheck.simulator.errors import reporter
from _devcheck.simulator.rules import native_functions, table
from _devcheck.support import torch_releases

ESCAPED = re.compile(r"DispatchStub|driver|ATen_cuda|compiled with(out)? CUDA")
# These read their arguments from the host, so they crash on a real GPU too.
HOST_ONLY = re.compile(r"fbgemm_|_sobol|_reshape_from_tensor|_saturate_w|choose_qparams|range.out_")
SHAPES = [(3,), (3, 3), (1, 3, 3), (1, 1, 3, 3)]


def make(argument: Any, shape: tuple[int, ...], dtype: torch.dtype, number: int) -> Any:
    kind = str(argument.real_type)
    if "Device" in kind:
        return torch.device("cuda")
    if argument.has_default_value() or kind.startswith("Optional"):
        return argument.default_value
    is_index = re.search("ind(ex|ices)|target", argument.name)
    tensor = torch.ones(shape, dtype=torch.int64 if is_index else dtype, device="cuda")
    values = {"Tensor": tensor, "float": 0.5, "bool": False, "str": "", "ScalarType": dtype}
    if kind.startswith("List"):
        return [tensor if "Tensor" in kind else number] * (argument.N or 2)
    return values.get(kind, number)


def escapes(op: Any) -> bool:
    for variant in itertools.product(SHAPES, [torch.float32, torch.int64], [0, 1, 3]):
        try:
            op(**{each.name: make(each, *variant) for each in op._schema.arguments})
        except Exception as error:
            if ESCAPED.search(str(error)):
                return True
    return False


def main() -> int:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.cuda.init()
    found, functions = [], native_functions.read()
    for name in (
        functions.keys() - table.derive(functions, torch_releases.nearest_swept(), {}).keys()
    ):
        base, _, overload = name.partition(".")
        if (child := os.fork()) == 0:
            native.forgive_fork()
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            os.dup2(1, 2)
            signal.alarm(10)
            reporter.begin(Session(Settings(), os.getcwd()))  # which reports to nobody
            process_life.last_words[:] = [lambda: os._exit(7)]
            with contextlib.suppress(Exception):
                os._exit(7 * escapes(getattr(getattr(torch.ops.aten, base), overload or "default")))
            os._exit(0)
        # Any other crash comes of nonsensical arguments, and would on the CPU too.
        if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7 and not HOST_ONLY.match(name):
            found.append(name)
    print("\n".join(sorted(found)) or "none found")
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())
