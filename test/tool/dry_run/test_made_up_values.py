"""A made-up value neither hangs a program nor gets it blamed."""

import re

from support import PROGRAMS, RUN, forked

PROGRAM = PROGRAMS / "steered_jobs.py"
NAMES = re.findall(r"^def ((?:doubted|own|fine)_\w+)", PROGRAM.read_text(), re.M)


def test_only_what_follows_from_one_is_doubted():
    done = forked({name: [0, PROGRAM, name] for name in NAMES}, "--shapes-only")
    verdicts = {
        name: (*statuses, *{each["kind"] for each in findings if each["severity"] == "error"})
        for name, (statuses, findings) in done.jobs.items()
    }
    usual = {"doubted": (1, "not-simulated"), "own": (1,), "fine": (0,)}
    assert len(NAMES) > 20
    assert verdicts == {name: usual[name.partition("_")[0]] for name in NAMES} | {
        "own_memory_while_logging": (1, "out-of-memory"),
        "own_memory_under_loss_scaling": (1, "out-of-memory"),
        "own_placement_in_a_branch": (1, "device-mismatch"),
    }


def test_the_run_says_that_the_program_is_not_at_fault(sh):
    done = sh(f"{RUN} --shapes-only {PROGRAM} doubted_guard")
    assert done.returncode == 3
    assert (
        "a made-up value or size led to this, which may be no bug: ValueError diverged"
        in done.stderr
    )
    assert re.search(r"it came from here: .*\n +return large\(\).mean\(\).item\(\)", done.stderr)
