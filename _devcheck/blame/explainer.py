"""From tensors and frames to the places, names and hints of a finding."""

import collections
import contextlib
import dataclasses
import linecache
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FrameType
from typing import NamedTuple

import torch

from _devcheck.findings.record import Culprit, Finding, Place, Related
from _devcheck.support.names import dtype_name

from . import hints, notebooks, source
from .holdings import Holding, Search
from .inspection import class_name, is_a
from .origin import Move, Origin, Site

# Enough for a thousand modules; a large data set in reach then costs milliseconds.
_BUDGET_FOR_MODELS, _BUDGET_FOR_VARIABLES = 100_000, 20_000
_MODELS = (torch.nn.Module, torch.optim.Optimizer)


@dataclasses.dataclass(frozen=True)
class Operand:
    name: str
    tensor: torch.Tensor
    role: str = "same"  # see simulator/rules/rules.tsv
    misplaced: bool = True


class Blame(NamedTuple):
    finding: Finding
    unmoved_model: torch.nn.Module | None  # the culprit's, if it was never moved


def describe_tensor(tensor: torch.Tensor) -> str:
    dtype = dtype_name(tensor.dtype)
    if tensor.is_nested:
        return f"nested {dtype}"
    layout = "" if tensor.layout == torch.strided else "sparse "
    return f"{layout}{dtype}[{', '.join(map(str, tensor.shape))}]"


def _unmoved_model(holding: Holding) -> Holding | None:
    """The outermost module that would move the tensor, and has nothing on a GPU."""
    for model in reversed(list(holding.owners())):
        with contextlib.suppress(RuntimeError):  # another thread may change it
            members = Search(_BUDGET_FOR_MODELS).tensors([Holding("", model.value)], {})
            if not any(each.link == "registered" and each.value.is_cuda for each in members):
                return model
    return None


@dataclasses.dataclass(frozen=True)
class Explainer:
    root: str
    in_repository: Callable[[str], str]  # for a file that was installed from there
    origin: Callable[[torch.Tensor], Origin]
    is_user_file: Callable[[str], bool]
    storage_identity: Callable[[torch.Tensor], int]
    storage_address: Callable[[torch.Tensor], int]
    last_move: Callable[[torch.nn.Module], Move | None]

    def place(self, site: Site | None) -> Place | None:
        if site is None:
            return None
        file, line = site
        text = linecache.getline(file, line).strip().expandtabs(4)
        if notebooks.is_cell(file):
            file = notebooks.name_of_cell(file, self.root)
        if not file.startswith("<"):
            file = self.in_repository(os.path.normpath(os.path.join(self.root, file)))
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

    def culprit_holding(
        self, address: int, origin: Origin, device: str, size: int, frames: Sequence[FrameType]
    ) -> Culprit:
        """For a block of memory, named after a tensor in it if one is in reach."""
        culprit = self.culprit_at(origin, device, f"{size} bytes")
        for holding in self.held(frames) if address else ():
            if self.storage_address(holding.value) == address:
                description = describe_tensor(holding.value)
                return dataclasses.replace(culprit, name=holding.name, description=description)
        return culprit

    def related(self, sites: Iterable[tuple[str, Site | None]]) -> tuple[Related, ...]:
        """Those whose lines are known, under their roles."""
        return tuple(Related(role, place) for role, site in sites if (place := self.place(site)))

    def with_hint(self, finding: Finding, evidence: hints.Evidence) -> Finding:
        """Unless it has one already."""
        hint = None if finding.hint else hints.for_misplaced(evidence)
        if hint is None:
            return finding
        related = self.related(hint.related)
        return dataclasses.replace(finding, hint=hint.text, related=(*finding.related, *related))

    def culprit_of(self, operand: Operand, frames: Sequence[FrameType]) -> Culprit:
        return self._culprit(operand, *self._find(operand.tensor, frames))

    def _culprit(self, operand: Operand, holding: Holding | None, is_derived: bool) -> Culprit:
        tensor = operand.tensor
        return dataclasses.replace(
            self.culprit_at(self.origin(tensor), str(tensor.device), describe_tensor(tensor)),
            argument=operand.name or None,
            name="derived from " * is_derived + holding.name if holding else None,
        )

    def blame(
        self, finding: Finding, operand: Operand, wanted: torch.device, frames: Sequence[FrameType]
    ) -> Blame:
        """Adds the culprit and a hint. `frames` go from the innermost outwards."""
        tensor = operand.tensor
        holding, is_derived = self._find(tensor, frames)
        origin, culprit = self.origin(tensor), self._culprit(operand, holding, is_derived)
        if is_derived and holding:
            held = self.origin(holding.value)
            origin = origin._replace(copied=held.copied, epoch=held.epoch)
        move = self.last_move(holding.module) if holding and holding.module is not None else None
        model = _unmoved_model(holding) if holding and tensor.is_cpu else None
        evidence = hints.Evidence(tensor.device, wanted, origin, holding, move, frames, model)
        finding = self.with_hint(dataclasses.replace(finding, culprit=culprit), evidence)
        return Blame(finding, model.value if model else None)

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
            evidence = hints.Evidence(device, device, self.origin(operand.tensor))
            base = operand.tensor._base if operand.tensor._is_view() else operand.tensor
            is_weight = isinstance(base, torch.nn.Parameter)
            return not hints.is_bare_cuda(evidence), votes[device], is_weight, not operand.misplaced

        culprit = min(gpus, key=innocence)
        return culprit, next(d for d, _ in votes.most_common() if d != culprit.tensor.device)

    def held(self, frames: Sequence[FrameType], wanted: type = torch.Tensor) -> Iterator[Holding]:
        """Those in reach: models' before variables', the user's before a library's."""
        # Another thread may change a container, and a name is not worth a failure.
        with contextlib.suppress(RuntimeError):
            yield from self._held(frames, wanted)

    def _held(self, frames: Sequence[FrameType], wanted: type) -> Iterator[Holding]:
        users = [frame for frame in frames if self.is_user_file(frame.f_code.co_filename)]
        outermost_first = dict.fromkeys([*reversed(users), *reversed(frames)])
        variables = {
            frame: [
                Holding(class_name(type(value)) if name == "self" else name, value)
                for name, value in list(source.variables(frame).items())
                if type(name) is str and name.isidentifier() and not name.startswith("_")
            ]
            for frame in outermost_first
        }
        search = Search(_BUDGET_FOR_MODELS, wanted)
        covered: dict[int, object] = {}
        for frame in outermost_first:
            found = []
            for owner in variables[frame]:
                if is_a(owner.value, _MODELS) and id(owner.value) not in covered:
                    seen: dict[int, object] = {}
                    found.append(list(search.tensors([owner], seen)))
                    covered.update(seen)
            # The largest first, so that a loop variable does not hide the model that it came from.
            for tensors in sorted(found, key=len, reverse=True):
                yield from tensors
        search, seen = Search(_BUDGET_FOR_VARIABLES, wanted), {}
        for frame in users:
            yield from search.tensors(variables[frame], seen)

    def _find(
        self, tensor: torch.Tensor, frames: Sequence[FrameType]
    ) -> tuple[Holding | None, bool]:
        """Who holds `tensor`, or else its one ancestor; and which of the two it is."""
        memory, root = self.storage_identity(tensor), self.origin(tensor).root
        ancestors: dict[int, Holding] = {}
        local = None
        for holding in self.held(frames):
            held = holding.value
            if held is tensor or (memory and self.storage_identity(held) == memory):
                if holding.link:
                    return holding, False
                local = local or holding
            elif root and held.device == tensor.device and self.origin(held).born == root:
                ancestors.setdefault(id(held), holding)
        in_models = [each for each in ancestors.values() if each.link]
        # One line may have made the weights of many layers, which then have one fault.
        model = _unmoved_model(in_models[0]) if len(in_models) > 1 and tensor.is_cpu else None
        if model and all(any(o.value is model.value for o in it.owners()) for it in in_models):
            return in_models[0]._replace(name=f"a tensor of {model.name}"), True
        if len(in_models) == 1:
            return in_models[0], True
        if local is None and len(ancestors) == 1:
            return next(iter(ancestors.values())), True
        return local, False
