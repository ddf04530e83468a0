"""``misplaced``: the tensors that were left behind on another device."""

import collections

import torch

from _devcheck.blame.holdings import Holding, Search

from ._checks import matches
from ._device import DeviceLike, as_torch_device


def misplaced(obj: object, device: DeviceLike | None = None) -> dict[str, torch.device]:
    """The tensors in a module, optimizer or batch that are not on `device`: name to device.

    Without `device`, an optimizer's state is expected beside its parameter, and all else on the
    device other than the CPU that holds the most tensors.
    """
    found = [(each, each.value) for each in Search().tensors([Holding("", obj)], {})]
    usual = collections.Counter(tensor.device for _, tensor in found if not tensor.is_cpu)
    common = usual.most_common(1)[0][0] if usual else torch.device("cpu")

    def expected(holding: Holding) -> torch.device:
        if device is not None:
            return as_torch_device(device)
        return common if holding.parameter is None else holding.parameter.device

    return {h.name: tensor.device for h, tensor in found if not matches(tensor.device, expected(h))}
