"""The rule tables, against the installed torch."""

import torch
from torchgen.gen import parse_native_yaml
from torchgen.model import DeviceCheckType, DispatchKey

from _devcheck.simulator.rules import native_functions, table

FUNCTIONS = native_functions.read()


def test_our_reading_of_the_yaml_is_torchgens():
    path = native_functions.PATH
    parsed = parse_native_yaml(str(path), str(path.with_name("tags.yaml")))
    written = [each for each in parsed.native_functions if "generated" not in each.tags]
    assert {str(each.func.name) for each in written} == FUNCTIONS.keys()
    for function in written:
        ours = FUNCTIONS[str(function.func.name)]
        assert ours.checks_devices == (function.device_check != DeviceCheckType.NoCheck), ours
        for key in ("CPU", "CUDA", "SparseCUDA", "SparseCsrCUDA", "NestedTensorCUDA"):
            index = parsed.backend_indices[DispatchKey.parse(key)]
            delegated = key in ("CPU", "CUDA") and function.structured_delegate in index.index
            assert (key in ours.keys) == (index.has_kernel(function) or delegated), (ours, key)


def test_every_row_has_evidence_and_names_real_ops_and_arguments():
    names = sorted(FUNCTIONS)
    for row in table.read_table():
        assert row["evidence"], row
        for pattern in row["ops"].split():
            assert list(table.matching(pattern, names)), pattern
        arguments = " ".join(FUNCTIONS[n].arguments for n in table.matching(row["ops"], names))
        for word in f"{row['roles']} {row['waits']} {row['touches']}".split():
            argument = word.rpartition("=")[0]
            assert argument in ("", "*") or f" {argument}" in arguments, (row, word)


def test_no_real_cuda_kernel_is_left_in_place():
    taken = table.derive(FUNCTIONS, ())
    for name in FUNCTIONS:
        for key in ("CUDA", "SparseCUDA", "SparseCsrCUDA", "NestedTensorCUDA", "QuantizedCUDA"):
            if torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", key):
                assert key in taken[name].actions or "triton" in name, (name, key)
