"""verdicts.tsv, from what each release's kernels did under the referee and on the CPU."""

import collections
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from _devcheck.simulator.rules import table

from .verdicts import is_about_types

Observation = dict[str, Any]
# The simulator has rules of its own for these, or never reaches them.
_RULED = re.compile(r"cudnn|miopen|_attention_|product_\w*attention|_scaled_\w*mm|_int_mm|^copy_$")
_NOT_ABOUT_TYPES = re.compile("`driver`")
_ALERT = re.compile(r"(.*) does not have a deterministic implementation")
_SIZES = ("many", "one", "empty")


class Verdict(NamedTuple):
    kind: str  # as the table's column; or "same" where CUDA takes the call as the CPU does
    detail: str = ""


SAME = Verdict("same")


def _dtype_verdict(seen: Observation) -> Verdict | None:
    """None where the call says nothing of its dtypes."""
    cuda, cpu = seen["cuda"], seen["cpu"]
    if "error" in cuda:
        if (
            cuda == cpu
            or not is_about_types(cuda["words"])
            or _NOT_ABOUT_TYPES.search(cuda["words"])
        ):
            return None
        return Verdict(
            cuda["error"], re.sub(r"^.*please report a bug to PyTorch\. ", "", cuda["words"])
        )
    lacks_dtype = is_about_types(cpu.get("words", "")) and "Could not run" not in cpu["words"]
    pairs = zip(cuda["results"], cpu.get("results", ()), strict=False)
    differs = any(ours != theirs and "-" not in (ours, theirs) for ours, theirs in pairs)
    return Verdict("accept" if lacks_dtype or differs else "same", " ".join(cuda["results"]))


def _determinism_verdict(seen: Observation) -> Verdict | None:
    alert = _ALERT.match(seen["cuda"].get("words", ""))
    if alert and not _ALERT.match(seen["cpu"].get("words", "")):
        return Verdict("nondeterministic", alert[1])
    return None if "error" in seen["cuda"] else SAME


def _common(verdicts: list[Verdict], words_must_match: bool) -> Verdict | None:
    """The one verdict that serves for all of these, if there is one."""
    kinds = {each.kind for each in verdicts}
    if kinds == {"same"}:
        return SAME
    if kinds <= {"accept", "same"}:  # wider dtypes do no harm where the CPU had no need of them
        columns = itertools.zip_longest(*(each.detail.split() for each in verdicts), fillvalue="-")
        results = [{*each} - {"-"} or {"-"} for each in columns]
        is_unanimous = all(len(each) == 1 for each in results)
        return Verdict("accept", " ".join(map(min, results))) if is_unanimous else None
    if len({*verdicts} if words_must_match else kinds) == 1:
        return collections.Counter(verdicts).most_common(1)[0][0]
    return None


def _modes(cases: list[tuple[Observation, Verdict]]) -> set[str]:
    return {seen["options"].get("mode") for seen, _ in cases}


def _decide(cases: list[tuple[Observation, Verdict]], modes: set[str]) -> dict[str, Verdict]:
    """By condition. Where no single option explains a difference, the CPU's verdict stands."""
    options = sorted(cases[0][0]["options"], key=lambda name: not re.search("mode|reduc", name))
    # A verdict on some of an op's modes is none on the others.
    options = ["", *options] if modes == _modes(cases) else ["mode"]
    for words_must_match, option in itertools.product((True, False), options):
        by_condition = collections.defaultdict(list)
        for seen, verdict in cases:
            by_condition[option and f"{option}={seen['options'].get(option)}"].append(verdict)
        split = {when: _common(each, words_must_match) for when, each in by_condition.items()}
        if None not in split.values():
            return split
    return {"": SAME}


def _rows(cases: list[tuple[Observation, Verdict]]) -> Iterator[tuple[str, Verdict]]:
    """The conditions and verdicts for one op and one choice of dtypes."""
    by_size = {size: [each for each in cases if each[0]["size"] == size] for size in _SIZES}
    decided = {size: _decide(each, _modes(cases)) for size, each in by_size.items() if each}
    usual = decided.get("many") or decided.get("one") or {}
    # An option that decides for the usual size decides for one that was tried with fewer values.
    for option in {when.partition("=")[0] for when in usual} - {""}:
        for size, found in decided.items():
            if "" in found and found[""].kind not in ("same", "accept"):
                values = {seen["options"].get(option) for seen, _ in by_size[size]}
                decided[size] = {f"{option}={value}": found[""] for value in values}
    accepted = {when: verdict for when, verdict in usual.items() if verdict.kind == "accept"}
    decided = {"many": usual, "one": usual, "empty": accepted, **decided}
    for size in (size for size in _SIZES if decided[size] == {"": SAME}):
        decided[size] = accepted  # the CPU may have returned early, or the option was not tried
    sizes = collections.defaultdict(list)
    for size in _SIZES:
        for case in decided[size].items():
            sizes[case].append(size)
    for (when, verdict), names in sizes.items():
        if verdict.kind != "same":
            yield " ".join([*names, when]).strip(), verdict


def _read(path: Path) -> Iterator[tuple[Any, ...]]:
    """The rows for one release, each for one op and one dtype."""
    with path.open(encoding="utf-8") as file:
        header = json.loads(next(file))
        observed = [seen for line in file for seen in json.loads(line).get("kernels", ())]
    release, families = header["torch"].split(".")[1], header["families"]
    members = collections.defaultdict(list)
    for op, family in families.items():
        members[family].append(op)
    grouped = collections.defaultdict(list)
    for seen in observed:
        judge = _determinism_verdict if seen["deterministic"] else _dtype_verdict
        has_dtypes = seen["dtypes"] and "mixed" not in seen["dtypes"]
        if has_dtypes and not _RULED.search(seen["op"]) and (verdict := judge(seen)):
            key = families[seen["op"]], seen["key"], tuple(seen["dtypes"]), seen["deterministic"]
            grouped[key].append((seen, verdict))
    for (family, key, dtypes, _), cases in grouped.items():
        varied = dtypes[0]
        pattern = " ".join("T" if each == varied else each for each in dtypes)
        for when, verdict in _rows(cases):
            if verdict.kind == "accept":
                detail = " ".join(
                    "T" if each == varied else each for each in verdict.detail.split()
                )
            else:
                detail = re.sub(rf"(?<=['( ]){varied}\b", "{T}", verdict.detail)
            for op in members[family]:
                yield op, release, varied, (key, pattern, when, verdict.kind, detail)


def _merge(rows: set[tuple[Any, ...]], column: int) -> set[tuple[Any, ...]]:
    """Join the rows that differ only in that column."""
    merged = collections.defaultdict(list)
    for row in rows:
        merged[row[:column], row[column + 1 :]].append(row[column])
    return {(*left, " ".join(sorted(each)), *right) for (left, right), each in merged.items()}


def write_table(paths: list[Path]) -> int:
    rows = {row for path in paths for row in _read(path)}
    for column in (1, 2, 0):
        rows = _merge(rows, column)
    lines = [
        "\t".join([ops, releases, key, pattern, dtypes, *rest]) + "\n"
        for ops, releases, dtypes, (key, pattern, *rest) in sorted(rows)
    ]
    old = table.VERDICTS.read_text(encoding="utf-8").splitlines(keepends=True)
    comments = [line for line in old if line.startswith("#")]
    table.VERDICTS.write_text("".join(comments + lines), encoding="utf-8")
    print(f"wrote {len(lines)} rows to {table.VERDICTS}")
    return 0
