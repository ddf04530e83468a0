"""Putting the simulator's kernels into PyTorch's dispatcher."""

import warnings
from typing import Any

import torch

from _devcheck.support import torch_releases

from . import native
from .errors import device_asserts
from .kernels import EMULATIONS, attention, cudnn_batch_norm, packing, recurrent, sparse
from .patching import Patch
from .rules import native_functions, table

_registrations = torch.library.Library("aten", "IMPL")


def install(torch_has_cuda: bool, keep_going: bool) -> dict[str, table.Rule]:
    functions = native_functions.read()
    emulations = {
        "CUDA": EMULATIONS,
        "NestedTensorCUDA": attention.NESTED_KERNELS,
        "SparseCsrCUDA": sparse.COMPRESSED_KERNELS,
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # overriding a CUDA wheel's kernels is the point
        for key, kernels in emulations.items():
            for name in kernels.keys() & functions.keys():
                _registrations.impl(name, kernels[name], key, allow_override=True)
        recurrent.register_layers(_registrations)
        cudnn_batch_norm.register(_registrations)
    emulated = {key: [*kernels] for key, kernels in emulations.items()}
    emulated["CUDA"] += native.register_attention() + native.register_dropout()
    choosers = native.register_attention_choice()
    for key in ("CUDA", "NestedTensorCUDA"):
        emulated[key] += choosers
    release = torch_releases.nearest_swept()
    derived = table.derive(functions, release, emulated)
    asserting = device_asserts.ops_among(sorted(derived))

    native.load_verdicts(table.read_verdicts(release), str(release))
    for name, rule in derived.items():
        for key, action in rule.actions.items():
            native.take_over(
                f"aten::{name}",
                key,
                action,
                rule.roles,
                rule.waits_on(key),
                rule.touches,
                rule.layout,
                rule.promotes,
                name in asserting,
            )

    # Composite ops are left out: their inner calls come through here.
    leaves = [
        function
        for function in functions.values()
        if function.keys - {"CompositeImplicitAutograd", "CompositeImplicitAutogradNestedTensor"}
    ]
    native.track_lineage([f"aten::{each.name}" for each in leaves if each.makes_new_tensors])
    if keep_going:
        _registrations.impl("_pack_padded_sequence", packing.pack_padded_sequence, "CUDA")
        native.offer_retries([f"aten::{each.name}" for each in leaves if each.tensor_inputs > 1])

    native.watch_custom_ops(torch_has_cuda)

    # Python looks an op up before it can call it, which is the moment to catch up with new ones.
    @Patch("torch._C:_jit_get_operation", "checking custom ops").wrap
    def get_operation(original: Any, name: str) -> Any:
        native.intercept_new_ops()
        return original(name)

    return derived
