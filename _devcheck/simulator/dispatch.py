"""Putting the simulator's kernels into PyTorch's dispatcher."""

import warnings
from typing import Any

import torch

from _devcheck.support import torch_releases

from . import native
from .kernels import EMULATIONS, recurrent
from .patching import wrap
from .rules import native_functions, table

_registrations = torch.library.Library("aten", "IMPL")


def install(torch_has_cuda: bool, keep_going: bool) -> dict[str, table.Rule]:
    functions = native_functions.read()
    emulated = {*EMULATIONS, *native.register_attention(), *native.register_dropout()}
    derived = table.derive(functions, emulated)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # overriding a CUDA wheel's kernels is the point
        for name in EMULATIONS.keys() & functions.keys():
            _registrations.impl(name, EMULATIONS[name], "CUDA", allow_override=True)
        recurrent.register_layers(_registrations)

    gaps = {
        side: {name: torch_releases.known_dtypes(dtypes) for name, dtypes in ops.items()}
        for side, ops in table.read_dtype_gaps().items()
    }
    for name, rule in derived.items():
        base = functions[name].base_name
        cpu_only, cuda_only = gaps["cpu_only"].get(base, []), gaps["cuda_only"].get(base, [])
        for key, action in rule.actions.items():
            refused = cpu_only if key == "CUDA" else []
            native.take_over(
                f"aten::{name}",
                key,
                action,
                rule.roles,
                rule.waits,
                rule.touches,
                refused,
                cuda_only,
            )

    # Composite ops are left out: their inner calls come through here.
    leaves = [
        function
        for function in functions.values()
        if function.keys - {"CompositeImplicitAutograd", "CompositeImplicitAutogradNestedTensor"}
    ]
    native.track_lineage([f"aten::{each.name}" for each in leaves if each.makes_new_tensors])
    if keep_going:
        native.offer_retries([f"aten::{each.name}" for each in leaves if each.tensor_inputs > 1])

    native.watch_custom_ops(torch_has_cuda)

    # Python looks an op up before it can call it, which is the moment to catch up with new ones.
    @wrap(torch._C, "_jit_get_operation")
    def get_operation(original: Any, name: str) -> Any:
        native.intercept_new_ops()
        return original(name)

    return derived
