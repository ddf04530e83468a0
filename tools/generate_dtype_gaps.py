"""Regenerate _devcheck/simulator/rules/dtype_gaps.json from the installed torch's OpInfo database.

OpInfo lists dtypes by public function, and the simulator needs them by ATen op. So each entry runs
on simulated CUDA with no gaps loaded, and the ops that it reaches are recorded:

cpu_only   the op met the dtype in an entry where only the CPU has it, and in none where CUDA does
cuda_only  the op's CPU kernel failed, in an entry where only CUDA has the dtype
"""

import collections
import contextlib
import itertools
import json
import warnings
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

import torch_devcheck
from _devcheck.simulator.rules import native_functions, table
from _devcheck.simulator.rules.native_functions import base_name

RULES = table.derive(native_functions.read(), ())
TARGET = Path(table.__file__).with_name("dtype_gaps.json")
COMPOSITE = torch._C.DispatchKey.CompositeExplicitAutograd
SAMPLES = 12
Use = tuple[str, torch.dtype]


def wider(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_complex or dtype.is_floating_point:
        return torch.complex64 if dtype.is_complex else torch.float32
    return torch.uint8 if dtype == torch.bool else torch.float64


class Recorder(TorchDispatchMode):
    """Records the bridged ops that meet a dtype, and widens it for those whose kernel lacks it."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.narrow = {dtype, *[torch.half, torch.chalf] * (dtype in (torch.half, torch.chalf))}
        self.met: set[Use] = set()
        self.lacking: set[Use] = set()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = op.name().removeprefix("aten::")
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        if name not in RULES or not any(tensor.is_cuda for tensor in tensors):
            if op.has_kernel_for_dispatch_key(COMPOSITE) and not op.is_view:
                with self:
                    return op._op_dk(COMPOSITE, *args, **kwargs)
            return op(*args, **kwargs)
        if tensors[0].numel() > 0 and tensors[0].layout == torch.strided:
            self.met.add((base_name(name), tensors[0].dtype))
        try:
            return op(*args, **kwargs)
        except RuntimeError:
            given = [tensor.dtype for tensor in tensors] + [kwargs.get("dtype")]
            narrow = next((dtype for dtype in given if dtype in self.narrow), None)
            if narrow is None:
                raise

        def widen(value: Any) -> Any:
            if isinstance(value, torch.dtype):
                return wider(value) if value in self.narrow else value
            is_narrow = isinstance(value, torch.Tensor) and value.dtype in self.narrow
            return value.to(wider(value.dtype)) if is_narrow else value

        results = op(*tree_map(widen, args), **tree_map(widen, kwargs))
        self.lacking.add((base_name(name), narrow))
        back = {wider(dtype): dtype for dtype in self.narrow}
        return tree_map(
            lambda r: r.to(back.get(r.dtype, r.dtype)) if isinstance(r, torch.Tensor) else r,
            results,
        )


def record(entry: Any, dtype: torch.dtype, with_backward: bool) -> Recorder:
    recorder = Recorder(dtype)
    with contextlib.suppress(RuntimeError, TypeError, ValueError):
        found = entry.sample_inputs("cuda", dtype, requires_grad=with_backward)
        found = list(itertools.islice(found, 20 * SAMPLES))
        for sample in found[:: max(1, len(found) // SAMPLES)]:
            with contextlib.suppress(RuntimeError, TypeError, IndexError), recorder:
                results = tree_leaves(entry(sample.input, *sample.args, **sample.kwargs))
                outputs = [each for each in results if getattr(each, "requires_grad", False)]
                torch.autograd.backward(outputs, [torch.ones_like(each) for each in outputs])
    return recorder


def by_op(uses: set[Use]) -> str:
    table = collections.defaultdict(list)
    for name, dtype in sorted((name, str(dtype).removeprefix("torch.")) for name, dtype in uses):
        table[name].append(dtype)
    return ",\n".join(f'    "{name}": {json.dumps(dtypes)}' for name, dtypes in table.items())


def main() -> None:
    table.read_dtype_gaps = lambda: {"cpu_only": {}, "cuda_only": {}}
    torch_devcheck.simulate()  # first: OpInfo's bfloat16 entries depend on the GPU at import
    from torch.testing._internal.common_methods_invocations import op_db

    warnings.simplefilter("ignore")
    suspects: set[Use] = set()
    cuda_only: set[Use] = set()
    for entry in op_db:
        on_cpu, on_cuda = entry.supported_dtypes("cpu"), entry.supported_dtypes("cuda")
        for dtype in on_cpu - on_cuda:
            suspects |= {use for use in record(entry, dtype, False).met if use[1] == dtype}
    supported: set[Use] = set()
    for entry in op_db:
        on_cpu, on_cuda = entry.supported_dtypes("cpu"), entry.supported_dtypes("cuda")
        backward_on_cuda = entry.supported_backward_dtypes("cuda")
        for dtype in on_cuda:
            recorder = record(entry, dtype, dtype in backward_on_cuda)
            supported |= recorder.met
            cuda_only |= recorder.lacking
    TARGET.write_text(
        f'{{\n  "cpu_only": {{\n{by_op(suspects - supported)}\n  }},\n'
        f'  "cuda_only": {{\n{by_op(cuda_only)}\n  }}\n}}\n'
    )


if __name__ == "__main__":
    main()
