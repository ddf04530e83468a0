"""Hold the simulator to what PyTorch's test databases list for CUDA.

    devcheck run tools/checks/databases.py

Every error input must raise as listed, and every module, optimizer and foreach op must run in each
dtype listed. Left out is what the databases themselves mark as skipped or failing on CUDA.
"""

import collections
import functools
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.testing._internal import common_methods_invocations as invocations
from torch.testing._internal.common_modules import ModuleErrorEnum, module_db
from torch.testing._internal.common_optimizers import OptimizerErrorEnum, optim_db
from torch.utils._pytree import tree_leaves

DEVICE = "cuda:0"
Case = tuple[str, Callable[[], object]]


def _is_excused(info: Any, test: str) -> bool:
    return any(
        getattr(mark, "test_name", None) == test
        and mark.active_if
        and mark.device_type in (None, "cuda")
        for mark in info.decorators
    )


def _raises(error: type[BaseException], pattern: str, call: Callable[[], object]) -> None:
    try:
        with warnings.catch_warnings(action="error" if issubclass(error, Warning) else "ignore"):
            call()
    except error as raised:
        assert re.search(pattern, str(raised)), f"expected {pattern!r}, got {raised!r}"
    else:
        raise AssertionError(f"expected {error.__name__}: {pattern}")


def _call(function: Any, sample: Any) -> Any:
    result = function(sample.input, *sample.args, **sample.kwargs)
    assert result is not NotImplemented  # which PyTorch's test takes for an error too
    return result


def _use_module(info: Any, given: Any, dtype: torch.dtype | None = None) -> Any:
    module = info.module_cls(*given.constructor_input.args, **given.constructor_input.kwargs)
    if given.forward_input is None:
        return None
    module = module.to(DEVICE, dtype) if dtype else module
    return module(*given.forward_input.args, **given.forward_input.kwargs)


def _use_optimizer(info: Any, error: Any) -> None:
    given = error.optimizer_error_input
    optimizer = info.optim_cls(given.params, **given.kwargs)
    if error.error_on == OptimizerErrorEnum.STEP_ERROR:
        optimizer.step()


def error_inputs() -> Iterator[Case]:
    def case(name: str, error: Any, *call: Any) -> Case:
        use = functools.partial(*call)
        return name, functools.partial(_raises, error.error_type, error.error_regex, use)

    for op in invocations.op_db:
        if op.error_inputs_func and not _is_excused(op, "test_errors"):
            for error in op.error_inputs(DEVICE):
                yield case(op.full_name, error, _call, op, error.sample_input)
    for info in (each for each in module_db if each.module_error_inputs_func):
        options = {
            "device": DEVICE,
            "dtype": torch.float32,
            "requires_grad": False,
            "training": True,
        }
        for error in info.module_error_inputs_func(info, **options):
            assert error.error_on in ModuleErrorEnum
            yield case(info.name, error, _use_module, info, error.module_error_input)
    for info in (each for each in optim_db if each.optim_error_inputs_func):
        for error in info.optim_error_inputs_func(device=DEVICE, dtype=torch.float32):
            yield case(info.name, error, _use_optimizer, info, error)


def _train_module(info: Any, dtype: torch.dtype) -> None:
    for given in info.module_inputs_func(
        info, device=DEVICE, dtype=dtype, requires_grad=True, training=True
    ):
        outputs = [
            t
            for t in tree_leaves(_use_module(info, given, dtype))
            if getattr(t, "requires_grad", False)
        ]
        torch.autograd.backward(outputs, list(map(torch.ones_like, outputs)))


def _step(info: Any, flag: str, dtype: torch.dtype) -> None:
    for given in info.optim_inputs_func(device=DEVICE):
        value = torch.rand(2, 3, device=DEVICE, dtype=dtype)
        value.grad = torch.rand_like(value)
        if info.only_supports_sparse_grads:
            value.grad = value.grad.to_sparse()
        options = {**given.kwargs, **({flag: True} if flag else {})}
        if flag == "foreach" and isinstance(options.get("lr"), torch.Tensor):
            continue  # which only a capturable optimizer takes
        info.optim_cls([value], **options).step(lambda: 1.0)


def _as_one_by_one(op: Any, dtype: torch.dtype) -> None:
    """A foreach op may refuse only what its own op refuses."""
    for sample in op.sample_inputs_func(op, DEVICE, dtype, False, num_input_tensors=[2]):
        sample.kwargs.pop("disable_fastpath", None)
        try:
            _call(op.method_variant or op.inplace_variant, sample)
        except RuntimeError as error:
            if "not implemented for" in str(error) or "simulated" in str(error):
                lists = [
                    each if isinstance(each, list) else [each] * len(sample.input)
                    for each in sample.args
                ]
                try:
                    for arguments in zip(sample.input, *lists, strict=False):
                        op.ref(*arguments)
                except RuntimeError:
                    continue
                raise


def dtype_cases() -> Iterator[Case]:
    for info in module_db:
        for dtype in info.supported_dtypes("cuda"):
            yield f"{info.name} {dtype}", functools.partial(_train_module, info, dtype)
    for info in optim_db:
        for flag in ("", *(each for each in info.supported_impls if each != "differentiable")):
            dtypes = [torch.float32, torch.float64]
            dtypes += [torch.half, torch.bfloat16] * (flag == "fused")
            dtypes += [torch.complex64] * (info.supports_complex and flag != "fused")
            for dtype in dtypes:
                yield f"{info.name} {flag} {dtype}", functools.partial(_step, info, flag, dtype)
    for name, ops in vars(invocations).items():
        for op in ops if re.fullmatch("foreach_.*_op_db", name) else ():
            for dtype in op.supported_dtypes("cuda"):
                yield f"{op.name} {dtype}", functools.partial(_as_one_by_one, op, dtype)


def main() -> int:
    warnings.simplefilter("ignore")
    failed = False
    for title, cases in [
        ("error inputs raise as listed", error_inputs),
        ("dtypes run", dtype_cases),
    ]:
        passed: collections.Counter[bool] = collections.Counter()
        for name, check in cases():
            try:
                check()
                passed[True] += 1
            except Exception as error:
                passed[False] += 1
                print(f"{name}: {type(error).__name__}: {str(error).strip().splitlines()[0][:230]}")
        print(f"{passed[True]} of {passed.total()} {title}")
        failed |= passed[False] > 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
