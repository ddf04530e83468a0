import os
import sys

from support import ROOT, devcheck_run, python, succeeded

EXAMPLES = ROOT / "examples"


def test_guarded_model():
    lines = succeeded(python(EXAMPLES / "guarded_model.py")).splitlines()
    assert [line.split(":")[0] for line in lines] == ["forward", "backward", "compiled", "refused"]
    assert "devcheck::ceil.out: expected `out` on" in lines[-1]


def test_extension_with_the_public_header():
    path = os.pathsep.join([os.environ["PATH"], os.path.dirname(sys.executable)])  # for ninja
    env = {"PATH": path}
    lines = succeeded(python(EXAMPLES / "extension" / "load.py", env=env)).splitlines()
    assert lines[0] == "[0.0, 2.0, 4.0]"
    assert lines[1].startswith("example::scale_out: expected `out` on cpu, the device of `x`")


def test_the_prefetcher_races_until_it_is_fixed():
    racy, fixed = (devcheck_run(EXAMPLES / "prefetcher.py", *more) for more in ([], ["--fixed"]))
    assert [each["kind"] for each in racy.findings] == ["reused-memory"] and racy.returncode == 1
    assert succeeded(fixed) == racy.stdout == "loss 0.00\n"


def test_the_three_silent_bugs_are_named_until_they_are_fixed():
    faulty, fixed = (devcheck_run(EXAMPLES / "silent_bugs.py", *more) for more in ([], ["--fixed"]))
    kinds = [each["kind"] for each in faulty.findings]
    assert kinds == ["unwritten-memory", "half-precision", "conflicting-writes"]
    assert faulty.returncode == fixed.returncode == 0 and fixed.findings == []
