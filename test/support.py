"""Helpers for tests that start processes."""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from _devcheck.support import platform

ROOT = Path(__file__).resolve().parent.parent
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
DEVCHECK = str(Path(sys.executable).with_name("devcheck"))


def environment(**changes):
    """os.environ with `changes`; None removes a variable."""
    merged = {**os.environ, **changes}
    return {name: str(value) for name, value in merged.items() if value is not None}


def run(*command, env=None, timeout=600, **options):
    return subprocess.run(
        [str(word) for word in command],
        capture_output=True,
        text=True,
        env=environment(**(env or {})),
        timeout=timeout,
        **options,
    )


def python(*arguments, **options):
    return run(sys.executable, *arguments, **options)


def succeeded(done):
    """The output of a process that must have exited with 0."""
    assert done.returncode == 0, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def built_once(tmp_path_factory, name, source, includes, flags=()):
    """Build and load a C++ extension, which xdist's workers share. Returns its path."""
    import filelock
    import pytest
    import torch
    from torch.utils import cpp_extension

    folder = tmp_path_factory.getbasetemp()
    folder = (folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / name
    folder.mkdir(exist_ok=True)
    with filelock.FileLock(folder / "flock"), pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)  # for ninja
        if not (path := folder / f"{name}.cpp").exists():
            path.write_text(source)
        cpp_extension.load(
            name,
            [str(path)],
            extra_cflags=list(flags),
            extra_include_paths=list(map(str, includes)),
            build_directory=str(folder),
            is_python_module=False,
        )
    torch.ops.load_library(folder / f"{name}.so")
    return folder / f"{name}.so"


def assert_expected_inline(actual, expected):
    """expecttest's, imported late because a GPU machine may lack it."""
    import pytest

    pytest.importorskip("expecttest").assert_expected_inline(actual, expected, skip=1)


PROGRAMS = ROOT / "test" / "programs"
BANNER = "devcheck: CUDA is simulated on 2 devices\n"


def torchrun(ranks, *options):
    """The arguments that start a job on this machine, over loopback."""
    rendezvous = options or ("--standalone", "--local-addr", "127.0.0.1")
    return ["-m", "torch.distributed.run", "--nproc-per-node", ranks, *rendezvous]


BUG = "torch.ones(2, device='cuda') + torch.ones(2)"


def expand(source):
    """A program in which BUG is a device mismatch, after one line of imports."""
    return "import os, sys, torch\n" + textwrap.dedent(source).lstrip().replace("BUG", BUG) + "\n"


def shell(folder, line, source=None, **options):
    """Run a shell line beside the program s.py. The result has the `findings` of r.json, if any."""
    if source is not None:
        (folder / "s.py").write_text(expand(source), encoding="utf-8")
    (report := folder / "r.json").unlink(missing_ok=True)
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    options["env"] = {"PATH": path, "GLOO_SOCKET_IFNAME": LOOPBACK, **options.get("env", {})}
    done = run("bash", "-c", line, cwd=folder, **options)
    done.report = json.loads(report.read_text()) if report.exists() else {"findings": []}
    done.findings = done.report["findings"]
    done.kinds = [each["kind"] for each in done.findings]
    done.lines = [each["location"] and each["location"]["line"] for each in done.findings]
    return done


# Only Linux can protect files, which a dry run in a test's own folder can do without.
UNPROTECTED = ["--writable=/"] * platform.IS_PORTABLE
RUN = " ".join(["devcheck run --json r.json", *UNPROTECTED])
PYTEST = "pytest -q -p no:cacheprovider --devcheck --devcheck-json=r.json"
PYTEST += " --devcheck-writable=/" * platform.IS_PORTABLE


def without_usage(text):
    """The count of ops differs between torch releases."""
    return re.sub(r"; checked [\d,]+ ops? on \d+ simulated GPUs?( in \d+ processes)?", "", text)


def devcheck_run(*arguments, **options):
    """The finished process, with its JSON report's `findings`."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report.json")
        options["env"] = {"GLOO_SOCKET_IFNAME": LOOPBACK, **options.get("env", {})}
        done = run(DEVCHECK, "run", "--json", path, *UNPROTECTED, *arguments, **options)
        done.report = json.loads(path.read_text())
    done.findings = done.report["findings"]
    return done


def run_source(folder, source, *options, name="program.py", **more):
    (folder / name).write_text(textwrap.dedent(source).lstrip(), encoding="utf-8")
    return devcheck_run(*options, name, cwd=folder, **more)


def forked(jobs, *options, **more):
    """One run of all the jobs of programs/forked.py. Its `jobs` has their statuses and findings."""
    jobs = {name: shlex.join(map(str, words)) for name, words in jobs.items()}
    done = devcheck_run(*options, PROGRAMS / "forked.py", *jobs.values(), **more)
    statuses = dict(map(json.loads, re.findall(r'\["\d+ .*\]\]$', done.stderr, re.M)))
    assert len(statuses) == len(jobs), done.stderr
    done.jobs = {
        name: (statuses[job], [each for each in done.findings if job in each["tests"]])
        for name, job in jobs.items()
    }
    return done
