"""The rule tables, against the installed torch."""

import torch
from torchgen.gen import parse_native_yaml
from torchgen.model import DeviceCheckType, DispatchKey

from _devcheck.simulator.rules import native_functions, table
from _devcheck.support import torch_releases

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
        if not table.holds_for(row, torch_releases.nearest_swept()):
            continue
        for pattern in row["ops"].split():
            assert list(table.matching(pattern, names)), pattern
        arguments = " ".join(FUNCTIONS[n].arguments for n in table.matching(row["ops"], names))
        for word in f"{row['roles']} {row['waits']} {row['touches']}".split():
            argument = word.rpartition("=")[0]
            assert argument in ("", "*", "by") or f" {argument}" in arguments, (row, word)


def test_no_real_cuda_kernel_is_left_in_place():
    taken = table.derive(FUNCTIONS, torch_releases.nearest_swept(), {})
    for name in FUNCTIONS:
        for key in ("CUDA", "SparseCUDA", "SparseCsrCUDA", "NestedTensorCUDA", "QuantizedCUDA"):
            if torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", key):
                assert key in taken[name].actions or "triton" in name, (name, key)


def test_the_verdicts_cover_this_release_and_name_its_ops():
    rows = [line.split("\t") for line in table.read_verdicts(14).splitlines() if line[0] != "#"]
    assert {len(row) for row in rows} == {8}
    ours = [row for row in rows if str(torch_releases.nearest_swept()) in row[1].split()]
    assert len(ours) > 500 and {op for row in ours for op in row[0].split()} <= FUNCTIONS.keys()
