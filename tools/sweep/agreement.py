"""How far the simulator's verdicts agree with the referee's, or with a GPU's."""

import csv
import fnmatch
import functools
import json
import zlib
from collections import Counter
from pathlib import Path

from .batches import Record
from .verdicts import difference, why_unknown

KNOWN = Path(__file__).with_name("disagreements.tsv")
REQUIRED, REQUIRED_HELD_OUT = 0.995, 0.99
REQUIRED_STRETCHED = 0.985  # of which no call is held out from anything


def read(path: Path) -> dict[str, Record]:
    with path.open(encoding="utf-8") as file:
        next(file)
        return {record["call"]: record for record in map(json.loads, file)}


@functools.cache
def _known() -> list[list[str]]:
    with KNOWN.open(encoding="utf-8") as file:
        return list(csv.reader((line for line in file if line[0] != "#"), delimiter="\t"))


def _reason_for(call: str, how: str) -> str | None:
    entry, _, dtypes, *variants = call.split()
    for entries, cases, ways, reason in _known():
        is_entry = any(fnmatch.fnmatch(entry, each) for each in entries.split())
        is_case = any(fnmatch.filter([dtypes, *variants], each) for each in cases.split())
        if is_entry and is_case and how in ways.split(", "):
            return reason
    return None


def _brief(record: Record) -> str:
    if "error" in record:
        return f"{record['error']}: {record['words'][:110]}"
    results = (" ".join(map(str, each.values())) for each in record.get("results", ()))
    return "; ".join(results).replace("torch.", "")[:160] + " waits" * record.get("waits", False)


class Tally:
    def __init__(self) -> None:
        self.judged: Counter[bool] = Counter()  # these two by whether they are held out
        self.agreed: Counter[bool] = Counter()
        self.same_words: Counter[bool] = Counter()
        self.unknown: Counter[str] = Counter()  # these two by reason
        self.listed: Counter[str] = Counter()
        self.unlisted: dict[tuple[str, str], list[tuple[Record, Record]]] = {}

    def add(self, theirs: Record, ours: Record) -> None:
        if why := why_unknown(theirs, ours):
            self.unknown[why] += 1
            return
        call, how = theirs["call"], difference(theirs, ours)
        self.judged[theirs["held_out"]] += 1
        self.agreed[theirs["held_out"]] += how is None
        if how is None and "error" in theirs:
            self.same_words[theirs["words"] == ours["words"]] += 1
        elif how and (reason := _reason_for(call, how)):
            self.listed[reason] += 1
        elif how:
            self.unlisted.setdefault((call.split()[0], how), []).append((theirs, ours))

    def describe_unlisted(self) -> str:
        lines = []
        for (_, how), pairs in self.unlisted.items():
            theirs, ours = pairs[len(pairs) // 2]
            lines.append(f"not listed: {len(pairs)} {how}: {theirs['call']}")
            lines += [f"  theirs {_brief(theirs)}", f"  ours   {_brief(ours)}"]
        return "\n".join(lines)


def compare(theirs: dict[str, Record], ours: dict[str, Record]) -> Tally:
    """A backward or `out=` call is absent where its plain call, which is compared, was refused."""
    tally = Tally()
    for call in filter(theirs.__contains__, ours):
        tally.add(theirs[call], ours[call])
    return tally


def report(theirs: Path, ours: Path) -> int:
    tally = compare(read(theirs), read(ours))
    agreed, judged = tally.agreed, tally.judged
    if not judged[True]:
        raise SystemExit("the two files have too few calls in common")
    print(tally.describe_unlisted())
    for heading, counts in [("unknown", tally.unknown), ("differ", tally.listed)]:
        for reason, count in counts.most_common():
            print(f"{count:6} {heading}: {reason}")
    share, share_held_out = agreed.total() / judged.total(), agreed[True] / judged[True]
    print(f"{agreed.total()} of {judged.total()} calls agree ({share:.2%})")
    print(f"{agreed[True]} of {judged[True]} held-out calls agree ({share_held_out:.2%})")
    words = tally.same_words
    print(f"{words[True]} of {words.total()} agreeing refusals have the same first line")
    with ours.open(encoding="utf-8") as file:
        if json.loads(next(file)).get("stretch"):
            return int(bool(tally.unlisted) or share < REQUIRED_STRETCHED)
    return int(bool(tally.unlisted) or share < REQUIRED or share_held_out < REQUIRED_HELD_OUT)


def write_slice(whole: Path, part: Path) -> int:
    """One call in 25 of one entry in 8, chosen by their names' hashes."""

    def is_chosen(call: str) -> bool:
        return zlib.crc32(call.split()[0].encode()) % 8 == zlib.crc32(call.encode()) % 25 == 0

    with whole.open(encoding="utf-8") as file:
        header = {key: value for key, value in json.loads(next(file)).items() if key != "families"}
    records = [record for call, record in read(whole).items() if is_chosen(call)]
    lines = (json.dumps(each, separators=(",", ":")) + "\n" for each in [header, *records])
    part.write_text("".join(lines), encoding="utf-8")
    return 0
