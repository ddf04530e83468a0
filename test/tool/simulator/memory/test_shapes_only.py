"""The mode is a whole process's, so its cases run in one of their own."""

import re
from pathlib import Path

from support import UNPROTECTED, python, succeeded


def test_the_cases_pass():
    cases = [Path(__file__).with_name(f"cases_of_{name}.py") for name in ("shapes", "checkpoints")]
    options = ["-q", "-p", "no:cacheprovider", "--devcheck", "--devcheck-shapes-only"]
    options.append("--devcheck-ignore=device-assert")  # which some cases provoke
    options += ["--devcheck-writable=/"] * bool(UNPROTECTED)
    output = succeeded(python("-m", "pytest", *options, *cases))
    assert "values and data-dependent shapes were not checked" in output
    assert int(re.search(r"(\d+) passed", output)[1]) > 50
