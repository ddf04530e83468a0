"""Run all of PyTorch's OpInfo database under the simulator, against the tests' lists.

    devcheck run tools/checks/opinfo.py values     # simulated against the CPU
    devcheck run tools/checks/opinfo.py devices    # each tensor on the wrong device in turn
    devcheck run --shapes-only tools/checks/opinfo.py shapes    # skipped against computed
    python tools/checks/opinfo.py devices --record verdicts.json    # on a real GPU

Exits 1 for a result that is not listed, and for a listed one that no longer occurs.
"""

import argparse
import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "test"))

from tool.simulator import opinfo, opinfo_shapes

LISTS = {
    "values": "disagreements.tsv",
    "devices": "legal_mixes.tsv",
    "shapes": "shape_disagreements.tsv",
}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("sweep", choices=list(LISTS))
    parser.add_argument("names", nargs="*", help="OpInfo entries (default: all)")
    parser.add_argument(
        "--samples", type=int, help="about this many samples an entry (default: all)"
    )
    parser.add_argument("--record", type=Path, help="write every verdict of `devices` here")
    options = parser.parse_args()
    names = options.names or list(opinfo.ENTRIES)

    listed = opinfo.read_list(LISTS[options.sweep])
    found: dict[str, str] = {}
    verdicts: dict[str, bool] = {}
    for name in names:
        if options.sweep != "devices":
            compare = opinfo if options.sweep == "values" else opinfo_shapes
            # What is listed may show in one sample alone.
            problem = compare.disagreement(name, None if name in listed else options.samples)
            new = {name: problem} if problem else {}
            verdicts[name] = not new
        else:
            tried = opinfo.wrong_device_verdicts(name, options.samples)
            new = {key: "accepted" for key, accepted in tried.items() if accepted}
            verdicts.update(tried)
        found.update(new)
        for key in sorted(new.keys() - listed.keys()):
            print(f"not listed: {key}: {new[key]}", flush=True)
    stale = sorted(listed.keys() & verdicts.keys() - found.keys())
    for key in stale:
        print(f"stale: {key}")
    if options.record:
        options.record.write_text(json.dumps(verdicts, indent=0, sort_keys=True))
    outcome = "entries agree" if options.sweep != "devices" else "misplacements are refused"
    print(f"{len(verdicts) - len(found)} of {len(verdicts)} {outcome}")
    return int(bool(stale or found.keys() - listed.keys()))


if __name__ == "__main__":
    sys.exit(main())
