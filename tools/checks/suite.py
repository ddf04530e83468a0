"""Run another package's test suite without and with --devcheck, and compare each test's outcome.

    python tools/checks/suite.py UNPACKED_SDIST [pytest arguments ...]

The package must be installed. Exits 1 if a test that passed before no longer does, or if fewer than
98% of those that only the simulator runs pass.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

NAMES_CUDA = re.compile("cuda|gpu", re.IGNORECASE)


def outcomes(folder: str, arguments: list[str]) -> dict[str, tuple[str, str]]:
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "junit.xml")
        command = [sys.executable, "-m", "pytest", "-q", "--tb=short", f"--junitxml={report}"]
        subprocess.run([*command, *arguments], cwd=folder, stdout=subprocess.DEVNULL)
        cases = list(ElementTree.parse(report).iter("testcase"))
    found = {}
    for case in cases:
        end = next((each for each in case if each.tag in ("failure", "error", "skipped")), None)
        message = "" if end is None else (end.get("message") or "").partition("\n")[0][:160]
        found[f"{case.get('classname')}.{case.get('name')}"] = (
            "passed" if end is None else end.tag,
            message,
        )
    return found


def main() -> int:
    folder, *arguments = sys.argv[1:]
    before, after = outcomes(folder, arguments), outcomes(folder, ["--devcheck", *arguments])
    # Some suites skip a CUDA test, and others let it pass at once.
    gated = [
        name
        for name, outcome in after.items()
        if (NAMES_CUDA.search(name) or before.get(name, ("skipped",))[0] == "skipped")
        and (outcome[0] != "skipped" or "not simulated" in outcome[1])
    ]
    broken = [
        n for n in after if n not in gated and before.get(n, ("",))[0] == "passed" != after[n][0]
    ]
    failing = [name for name in gated if after[name][0] != "passed"]
    for name in failing + broken:
        print(name, *after[name])
    for name in (name for name in after if NAMES_CUDA.search(name) and name not in gated):
        print(name, "is still", *after[name])
    print(f"{len(gated) - len(failing)} of {len(gated)} CUDA tests pass")
    print(f"{len(broken)} of {len(after) - len(gated)} other tests passed before and no longer do")
    return int(bool(broken) or not gated or len(failing) > 0.02 * len(gated))


if __name__ == "__main__":
    sys.exit(main())
