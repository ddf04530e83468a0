"""From tensors and frames to the places, names and hints of a finding."""

import collections
import dataclasses
import linecache
import os
from collections.abc import Callable, Iterator, Sequence
from types import FrameType

import torch

from _devcheck.findings.record import Culprit, Place

from . import hints, source
from .holdings import Holding, held_tensors
from .source import Site

Origin = tuple[Site | None, Site | None, Site | None, int]  # born, root, last copied, epoch
_SEARCH_LIMIT = 20_000


@dataclasses.dataclass(frozen=True)
class Operand:
    name: str
    tensor: torch.Tensor
    role: str = "same"  # see rules.tsv
    misplaced: bool = True


def describe_tensor(tensor: torch.Tensor) -> str:
    dtype = str(tensor.dtype).removeprefix("torch.")
    if tensor.is_nested:
        return f"nested {dtype}"
    layout = "" if tensor.layout == torch.strided else "sparse "
    return f"{layout}{dtype}[{', '.join(map(str, tensor.shape))}]"


def _memory_of(tensor: torch.Tensor) -> int | None:
    """Equal for a tensor and its views."""
    has_storage = (
        torch._C._has_storage(tensor)
        and type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    )
    return tensor.untyped_storage()._cdata if has_storage else None


@dataclasses.dataclass(frozen=True)
class Explainer:
    root: str
    origin: Callable[[torch.Tensor], Origin]
    is_user_file: Callable[[str], bool]

    def place(self, site: Site | None) -> Place | None:
        if site is None:
            return None
        file, line = site
        text = linecache.getline(file, line).strip().expandtabs(4)
        if not file.startswith("<"):
            file = os.path.normpath(os.path.join(self.root, file))
            file = file.removeprefix(self.root.rstrip(os.sep) + os.sep)
        return Place(file, line, text)

    def culprit_at(self, origin: Origin, device: str, description: str) -> Culprit:
        born, root, *_ = origin
        # Data that library code made has a root only when its ancestor is the user's.
        born, root = (born, root) if born else (root, None)
        return Culprit(
            None,
            device,
            None,
            description,
            self.place(born),
            self.place(root if root != born else None),
        )

    def blame(
        self, operand: Operand, wanted: torch.device, frames: Sequence[FrameType]
    ) -> tuple[Culprit, str | None]:
        """The culprit and a hint. `frames` go from the innermost outwards."""
        tensor = operand.tensor
        holding, is_derived = self._find(tensor, frames)
        origin = self.origin(tensor)
        culprit = dataclasses.replace(
            self.culprit_at(origin, str(tensor.device), describe_tensor(tensor)),
            argument=operand.name or None,
            name=holding and ("derived from " * is_derived + holding.name),  # type: ignore[arg-type]
        )
        if is_derived and holding and isinstance(holding.value, torch.Tensor):
            origin = (*origin[:2], *self.origin(holding.value)[2:])
        evidence = hints.Evidence(tensor.device, wanted, *origin[:3], holding, frames)
        return culprit, hints.for_misplaced(evidence)

    def choose(self, operands: Sequence[Operand]) -> tuple[Operand, torch.device]:
        """The operand that a person would move, and where to."""
        wrong = [operand for operand in operands if operand.misplaced]
        if on_host := [operand for operand in wrong if operand.role == "host"]:
            return on_host[0], torch.device("cpu")
        # Nobody puts a tensor on a GPU by leaving something out, so the CPU's is the mistake.
        gpus = [operand for operand in operands if operand.tensor.is_cuda]
        left = [operand for operand in wrong if not operand.tensor.is_cuda]
        if not left and wrong[0].role != "same" and len({o.tensor.device for o in gpus}) == 1:
            left = [operand for operand in operands if not operand.tensor.is_cuda]
        if left or len({operand.tensor.device for operand in gpus}) < 2:
            return (left or wrong)[0], gpus[0].tensor.device if gpus else torch.device("cuda")

        votes = collections.Counter(operand.tensor.device for operand in gpus)

        def innocence(operand: Operand) -> tuple[bool, int, bool, bool]:
            device = operand.tensor.device
            evidence = hints.Evidence(device, device, *self.origin(operand.tensor)[:3], None, ())
            base = operand.tensor._base if operand.tensor._is_view() else operand.tensor
            is_weight = isinstance(base, torch.nn.Parameter)
            return not hints.is_bare_cuda(evidence), votes[device], is_weight, not operand.misplaced

        culprit = min(gpus, key=innocence)
        return culprit, next(d for d, _ in votes.most_common() if d != culprit.tensor.device)

    def _roots(self, frames: Sequence[FrameType]) -> Iterator[list[Holding]]:
        """Groups of variables to search: models before locals, the user's before a library's."""
        users = [frame for frame in frames if self.is_user_file(frame.f_code.co_filename)]
        others = [frame for frame in frames if frame not in users]

        def variables(frame: FrameType) -> list[Holding]:
            return [
                Holding(type(value).__name__ if name == "self" else name, value)
                for name, value in source.variables(frame).items()
                if not name.startswith("_")
            ]

        models = (torch.nn.Module, torch.optim.Optimizer)
        for frame in [*reversed(users), *reversed(others)]:
            # One at a time, so that a loop variable does not hide the model that it came from.
            owners = [each for each in variables(frame) if isinstance(each.value, models)]
            yield from ([owner] for owner in sorted(owners, key=_size, reverse=True))
        yield from map(variables, users)

    def _find(
        self, tensor: torch.Tensor, frames: Sequence[FrameType]
    ) -> tuple[Holding | None, bool]:
        """Who holds `tensor`, or else the one ancestor that a model holds; and which it is."""
        memory, root = _memory_of(tensor), self.origin(tensor)[1]
        ancestors: dict[int, Holding] = {}
        local = None
        for roots in self._roots(frames):
            for holding in _search(roots):
                held = holding.value
                assert isinstance(held, torch.Tensor)
                if held is tensor or (memory is not None and _memory_of(held) == memory):
                    if holding.link:
                        return holding, False
                    local = local or holding
                elif root and holding.link and self.origin(held)[0] == root:
                    ancestors.setdefault(id(held), holding)
        if len(ancestors) == 1:
            return next(iter(ancestors.values())), True
        return local, False


def _search(roots: list[Holding]) -> Iterator[Holding]:
    try:
        yield from held_tensors(roots, _SEARCH_LIMIT)
    except Exception:  # a user's container may raise when read; a name is not worth a failure
        return


def _size(holding: Holding) -> int:
    return sum(1 for _ in _search([holding]))
