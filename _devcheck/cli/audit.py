"""`devcheck audit module:function`."""

import importlib
import inspect
import os
import pkgutil
import sys
from collections.abc import Mapping

from _devcheck.session.values import SettingError


def audit_samples(target: str, simulate: bool, gpu: str | None) -> int:
    """Audit each sample that the function yields; 0 if all are ok."""
    import torch

    import torch_devcheck as package

    if not hasattr(package, "__all__"):  # `python -m torch_devcheck` imported it empty
        importlib.reload(package)
    if simulate or gpu or not torch.cuda.is_available():
        package.simulate(gpu=gpu)  # the samples may be made on "cuda"
    sys.path.insert(0, os.getcwd())
    try:
        function = pkgutil.resolve_name(target)
    except (ValueError, ImportError, AttributeError) as error:
        if target.partition(":")[0].endswith(".py"):
            raise SettingError(
                f"{target} names a file; write module:function, without .py"
            ) from error
        raise SettingError(f"cannot load {target} as module:function: {error}") from error
    if not callable(function):
        raise SettingError(f"{target} is not a function; write module:function")
    try:
        inspect.signature(function).bind()
    except (TypeError, ValueError):
        raise SettingError(
            f"{target} takes arguments; name a function that takes none and yields (op, args)"
        ) from None

    results = []
    for number, sample in enumerate(function() or (), 1):
        try:
            results.append(
                package.audit(**sample) if isinstance(sample, Mapping) else package.audit(*sample)
            )
        except (TypeError, ValueError) as error:
            raise SettingError(
                f"sample {number} of {target}: {error} (a sample is (op, args), (op, args, kwargs) "
                "or a dict of audit()'s arguments)"
            ) from error
        print(results[-1], end="\n\n", flush=True)
    if not results:
        raise SettingError(f"{target} yielded no samples")
    passed = sum(result.ok for result in results)
    print(f"{passed} of {len(results)} samples ok")
    return int(passed < len(results))
