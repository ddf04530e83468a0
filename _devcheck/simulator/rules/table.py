"""Each ATen op's rule: derived from native_functions.yaml, then amended by rules.tsv."""

import bisect
import csv
import dataclasses
import fnmatch
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from . import half_products
from .native_functions import Function

_FOLDER = Path(__file__).parent
VERDICTS, VERDICT_OVERRIDES = _FOLDER / "verdicts.tsv", _FOLDER / "verdict_overrides.tsv"
_CPU_KEYS = {
    "CUDA": "CPU",
    "SparseCUDA": "SparseCPU",
    "SparseCsrCUDA": "SparseCsrCPU",
    "NestedTensorCUDA": "NestedTensorCPU",
    "QuantizedCUDA": "QuantizedCPU",
}
_COMPOSITE_KEYS = {
    "CompositeExplicitAutograd",
    "CompositeExplicitAutogradNonFunctional",
    "CompositeImplicitAutograd",
}


@dataclasses.dataclass(slots=True)
class Rule:
    actions: dict[str, str]  # by dispatch key
    roles: dict[str, str]  # by argument; "*" for the other inputs
    waits: dict[str, str]  # by argument; "" for the op as a whole
    generated: bool  # whether the check, and so its wording, is the generated wrapper's
    touches: dict[str, str] = dataclasses.field(default_factory=dict)  # as `waits`
    layout: str = ""
    wording: str = ""
    promotes: bool = False  # whether its kernel sees only the inputs' common dtype

    def waits_on(self, key: str) -> dict[str, str]:
        if self.waits.get("") == "if-dense":
            return {"": "always" if key == "CUDA" else "never"}
        return self.waits


def read_table() -> list[dict[str, str]]:
    lines = (_FOLDER / "rules.tsv").read_text(encoding="utf-8").splitlines()
    rows = (line for line in lines if not line.startswith("#"))
    return list(csv.DictReader(rows, delimiter="\t", quoting=csv.QUOTE_NONE))


def read_verdicts(release: int) -> str:
    overrides, swept = (path.read_text(encoding="utf-8") for path in (VERDICT_OVERRIDES, VERDICTS))
    return overrides + half_products.rows(release) + swept


def matching(patterns: str, names: list[str]) -> Iterator[str]:
    """Those of the sorted `names` that match one of the space-separated patterns."""
    for pattern in patterns.split():
        prefix = re.split(r"[*\[]", pattern)[0]
        first, last = bisect.bisect_left(names, prefix), bisect.bisect_left(names, prefix + "~")
        if prefix == pattern:
            yield from {pattern}.intersection(names[first:last])
        elif prefix + "*" == pattern:  # most are, and fnmatch would compile each
            yield from names[first:last]
        else:
            yield from fnmatch.filter(names[first:last], pattern)


def _derive_actions(function: Function) -> dict[str, str]:
    actions = {}
    has_composite = not function.keys.isdisjoint(_COMPOSITE_KEYS) or bool(function.delegate)
    for key, cpu_key in _CPU_KEYS.items():
        if key in function.keys:
            can_run = key != "QuantizedCUDA" and (cpu_key in function.keys or has_composite)
            actions[key] = "bridge" if can_run else "not-simulated"
        elif cpu_key in function.keys and not has_composite:
            actions[key] = "cpu-only"
    return actions


def holds_for(row: dict[str, str], release: int) -> bool:
    first, _, last = row["releases"].partition("-")
    return int(first or 0) <= release <= int(last or release)


def derive(
    functions: dict[str, Function], release: int, emulated: Mapping[str, Collection[str]]
) -> dict[str, Rule]:
    """The rules of every op that the simulator takes over. `emulated` is by dispatch key."""
    pointwise = {each.base_name for each in functions.values() if "pointwise" in each.tags}

    def derive_one(function: Function) -> Rule:
        # TensorIterator's binary ops opt in to one 0-dim CPU operand.
        takes_scalar = (
            not function.checks_devices
            and function.base_name in pointwise
            and function.tensor_inputs == 2
        )
        reads_back = "data_dependent_output" in function.tags or "dynamic_output" in function.tags
        return Rule(
            _derive_actions(function),
            roles={"*": "scalar"} if takes_scalar else {},
            waits={"": "always"} if reads_back else {},
            generated=function.checks_devices,
            promotes=function.base_name in pointwise,
        )

    rules = {name: derive_one(function) for name, function in functions.items() if function.keys}
    names = sorted(rules)
    for row in read_table():
        for name in matching(row["ops"], names) if holds_for(row, release) else ():
            _amend(rules[name], row)
    for key, ops in emulated.items():
        for name in rules.keys() & ops:
            rules[name].actions[key] = "emulate"
    return {name: rule for name, rule in rules.items() if rule.actions}


def _amend(rule: Rule, row: dict[str, str]) -> None:
    action = row["action"]
    if action in ("bridge", "foreach", "untraced"):
        rule.actions["CUDA"] = action
        rule.generated = False
    elif action:
        rule.actions = {k: action if v == "bridge" else v for k, v in rule.actions.items()}
    for column in ("roles", "waits", "touches"):
        if row[column]:
            setattr(rule, column, dict(word.rpartition("=")[::2] for word in row[column].split()))
    rule.layout = row["layout"] or rule.layout
    rule.wording = row["wording"] or rule.wording
