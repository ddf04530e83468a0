"""Under --shapes-only: an op that is skipped must give the results' layout, and the errors, that
it gives when it is computed."""

import contextlib
import warnings

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from . import opinfo


@contextlib.contextmanager
def largest_computed(size):
    from _devcheck.simulator import native

    earlier = native.set_largest_computed(size)
    try:
        yield
    finally:
        native.set_largest_computed(earlier)


def layout_of(tensor):
    if tensor.layout != torch.strided or tensor.numel() == 0:
        return tensor.dtype, tensor.device, [*tensor.shape], None
    strides = [step for size, step in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]
    return tensor.dtype, tensor.device, [*tensor.shape], strides


def mixed(entry, args, kwargs):
    """With its second floating-point tensor in another dtype."""
    leaves, structure = tree_flatten((args, kwargs))
    places = [i for i, it in enumerate(leaves) if torch.is_tensor(it) and it.is_floating_point()]
    for place in places[1:2]:
        leaves[place] = (
            leaves[place].half() if leaves[place].dtype != torch.half else leaves[place].float()
        )
    return opinfo.forward(entry, *tree_unflatten(leaves, structure)) if places[1:] else ()


def compare_sample(mode, entry, sample):
    with largest_computed(2**60):
        expected, expected_error = opinfo.outcome(mode, entry, sample, opinfo.DEVICE)
    with largest_computed(0):  # so the floating-point copies are unbacked
        args, kwargs = opinfo.call_of(sample, opinfo.DEVICE)
    try:
        with largest_computed(0):
            actual = mode(entry, args, kwargs)
    except Exception as error:
        assert expected_error is not None, opinfo.first_line(error)
        return
    assert expected_error is None, f"misses {opinfo.first_line(expected_error)}"
    ours, theirs = (list(map(layout_of, opinfo.tensors_in(each))) for each in (actual, expected))
    if mode is opinfo.with_out:  # an empty out= gets the strides that it would from resize_
        ours, theirs = ([each[:3] for each in side] for side in (ours, theirs))
    assert ours == theirs, f"{ours} for {theirs}"


def disagreement(name, limit=None):
    entry = opinfo.ENTRIES[name]
    dtypes = {torch.float32, torch.bfloat16} & set(entry.supported_dtypes("cuda"))
    with warnings.catch_warnings(action="ignore"):
        for dtype in sorted(dtypes, key=str, reverse=True):
            for mode in [*opinfo.modes_of(entry, dtype), mixed]:
                try:
                    with largest_computed(2**60):
                        found = opinfo.samples(
                            entry, dtype, limit, requires_grad=mode is opinfo.backward
                        )
                    for sample in found:
                        compare_sample(mode, entry, sample)
                except Exception as error:
                    return f"{dtype} {mode.__name__}: {opinfo.first_line(error)}"
    return None
