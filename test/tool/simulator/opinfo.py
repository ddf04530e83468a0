"""Sweeps over PyTorch's OpInfo database, shared by the tests and tools/checks/opinfo.py."""

import csv
import itertools
import warnings
from pathlib import Path

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import (
    keystr,
    tree_flatten_with_path,
    tree_leaves,
    tree_map,
    tree_unflatten,
)

# The import would forbid all other tests to set the backends' flags.
with torch.backends.__allow_nonbracketed_mutation():
    from torch.testing._internal.common_methods_invocations import op_db

DATA = Path(__file__).with_name("data")
ENTRIES = {entry.full_name: entry for entry in op_db}
# Not the current device, so that a result made without naming its device shows.
DEVICE = torch.device("cuda", torch.cuda.device_count() - 1)


def expand(key):
    """ "a:0,1:cpu" is short for "a:0:cpu" and "a:1:cpu"."""
    return map(":".join, itertools.product(*(part.split(",") for part in key.split(":"))))


def read_list(name):
    """A data file's first column, mapped to its reason."""
    with open(DATA / name, encoding="utf-8") as file:
        rows = csv.reader((line for line in file if line[0] != "#"), delimiter="\t")
        return {
            key: reason for keys, reason in rows for word in keys.split() for key in expand(word)
        }


def samples(entry, dtype, limit, **options):
    torch.manual_seed(0)
    found = list(entry.sample_inputs(str(DEVICE), dtype, **options))
    return found[:: max(1, len(found) // limit)] if limit else found


def dtypes_of(entry):
    return [each for each in (torch.float32, torch.int64) if each in entry.supported_dtypes("cuda")]


def copy_to(device, value):
    """A CUDA tensor's copy with the same strides; a CUDA device's replacement."""
    if isinstance(value, str | torch.device) and str(value).startswith("cuda"):
        return type(value)(device)
    if not isinstance(value, torch.Tensor):
        return value
    device = device if value.is_cuda else "cpu"
    if value.layout != torch.strided:
        return value.detach().to(device, copy=True).requires_grad_(value.requires_grad)
    whole = value.detach().as_strided(
        (value.untyped_storage().nbytes() // value.itemsize,), (1,), 0
    )
    copy = whole.to(device, copy=True).as_strided(
        value.shape, value.stride(), value.storage_offset()
    )
    return copy.detach().requires_grad_(value.requires_grad)


def call_of(sample, device):
    args, kwargs = (sample.input, *sample.args), sample.kwargs
    return tree_map(lambda value: copy_to(str(device), value), (args, kwargs))


def tensors_in(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def forward(entry, args, kwargs):
    return entry(*args, **kwargs)


def backward(entry, args, kwargs):
    outputs = [each for each in tensors_in(entry(*args, **kwargs)) if each.requires_grad]
    inputs = [each for each in tensors_in((args, kwargs)) if each.requires_grad]
    if not outputs:
        return []
    seeds = [torch.ones_like(each) for each in outputs]
    return torch.autograd.grad(outputs, inputs, seeds, allow_unused=True)


def in_place(entry, args, kwargs):
    entry.inplace_variant(*args, **kwargs)
    return args[0]


def with_out(entry, args, kwargs):
    result = entry(*args, **kwargs)
    empty = [torch.empty(0, dtype=each.dtype, device=each.device) for each in tensors_in(result)]
    entry(*args, **kwargs, out=empty[0] if isinstance(result, torch.Tensor) else tuple(empty))
    return empty


def modes_of(entry, dtype):
    yield forward
    if entry.supports_autograd and dtype in entry.supported_backward_dtypes("cuda"):
        yield from [backward] * dtype.is_floating_point
    if entry.inplace_variant:
        yield in_place
    if entry.supports_out:
        yield with_out


def outcome(mode, entry, sample, device):
    args, kwargs = call_of(sample, device)
    torch.manual_seed(0)
    try:
        return mode(entry, args, kwargs), None
    except Exception as error:
        return None, error


class NoteDraws(TorchDispatchMode):
    """A device's random stream is not the CPU's."""

    seen = False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.seen |= torch.Tag.nondeterministic_seeded in op.tags and "attention" not in op.name()
        return op(*args, **kwargs or {})


def first_line(error):
    return f"{type(error).__name__}: {error}".strip().splitlines()[0][:200]


def compare_sample(mode, entry, sample):
    """Raise AssertionError unless the simulated call does what the CPU's does."""
    expected, cpu_error = outcome(mode, entry, sample, "cpu")
    actual, error = outcome(mode, entry, sample, DEVICE)
    if cpu_error is not None:
        # Where only CUDA has the dtype, the call must work but has no value to be compared with.
        dtype = getattr(sample.input, "dtype", torch.float32)
        if (
            dtype in entry.supported_dtypes("cuda") - entry.supported_dtypes("cpu")
            and mode is forward
        ):
            assert error is None, first_line(error)
        elif dtype in entry.supported_dtypes("cpu"):
            assert error is not None, f"only the CPU raises {first_line(cpu_error)}"
        return
    assert error is None, first_line(error)
    uninitialised = "empty" in entry.name or entry.name.startswith("resize")
    with NoteDraws() as draws:
        outcome(mode, entry, sample, "cpu")
    is_random = draws.seen
    for ours, theirs in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        if not isinstance(ours, torch.Tensor):
            torch.testing.assert_close(ours, theirs, equal_nan=True)
        elif uninitialised or is_random:
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), "other shape or dtype"
        else:
            torch.testing.assert_close(ours.cpu(), theirs, equal_nan=True)
    # A result belongs beside the CUDA inputs; a gradient beside its own input.
    asked = [
        v
        for v in tree_leaves((sample.args, sample.kwargs))
        if isinstance(v, str | torch.device) and str(v).startswith(("cpu", "cuda"))
    ]
    inputs = tensors_in((sample.input, sample.args, sample.kwargs))
    if mode is not backward and not asked and any(each.is_cuda for each in inputs):
        asked = [DEVICE]
    for result in tensors_in(actual) if asked and mode is not backward else ():
        assert result.device.type == torch.device(asked[0]).type, f"a result is on {result.device}"
        assert not result.is_cuda or result.device == DEVICE or torch.device(asked[0]) != DEVICE, (
            f"a result is on {result.device}"
        )


def disagreement(name, limit=None):
    """How the simulated entry differs from the CPU's, or None."""
    entry = ENTRIES[name]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for dtype in dtypes_of(entry):
            for mode in modes_of(entry, dtype):
                try:
                    for sample in samples(entry, dtype, limit, requires_grad=mode is backward):
                        compare_sample(mode, entry, sample)
                except Exception as error:
                    return f"{dtype} {mode.__name__}: {first_line(error)}"
    return None


def wrong_device_verdicts(name, limit=None):
    """Move each CUDA tensor that has a dimension to the CPU and to another GPU, in turn.

    Returns, by "entry:argument:device", whether some sample's call was accepted.
    """
    entry, verdicts = ENTRIES[name], {}
    wrong = {"cpu": "cpu", "gpu": "cuda:0"} if DEVICE.index > 0 else {"cpu": "cpu"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for sample in itertools.chain(*(samples(entry, d, limit) for d in dtypes_of(entry)[:1])):
            result, error = outcome(forward, entry, sample, DEVICE)
            if error is not None:
                continue
            for use_out in [False, True][
                : 1 + (entry.supports_out and isinstance(result, torch.Tensor))
            ]:
                for key, accepted in _try_each_argument(entry, sample, result, use_out, wrong):
                    verdicts[key] = verdicts.get(key, False) or accepted
    return verdicts


def _try_each_argument(entry, sample, result, use_out, wrong):
    def fresh_call():
        args, kwargs = call_of(sample, DEVICE)
        out = {"out": copy_to(str(DEVICE), result)} if use_out else {}
        return tree_flatten_with_path((args, {**kwargs, **out}))

    paths, _ = fresh_call()
    on_gpu = [i for i, (_, value) in enumerate(paths) if getattr(value, "is_cuda", False)]
    for position, (label, device) in itertools.product(on_gpu * (len(on_gpu) > 1), wrong.items()):
        path, value = paths[position]
        argument = keystr(path[1:2]).strip("[]'")
        # With no elements there is nothing for a kernel to read, and many ops return early.
        is_empty = any(paths[i][1].numel() == 0 for i in on_gpu)
        if value.dim() == 0 or is_empty or use_out != (argument == "out"):
            continue
        leaves, structure = fresh_call()
        values = [leaf for _, leaf in leaves]
        values[position] = copy_to(device, value)
        args, kwargs = tree_unflatten(values, structure)
        try:
            entry(*args, **kwargs)
        except Exception:
            yield f"{entry.full_name}:{argument}:{label}", False
        else:
            yield f"{entry.full_name}:{argument}:{label}", True
