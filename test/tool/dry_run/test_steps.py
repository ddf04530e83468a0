"""--steps ends every kind of program, and hides no fault."""

import collections

import pytest
from support import PROGRAMS, RUN, forked, succeeded

MIB = 2**20
JOBS = {
    "plain": 0,
    "two_optimizers": 0,
    "idle_optimizer": 0,
    "fresh_optimizers": 0,
    "master_weights": 0,
    "swallowing": 0,
    "logging_thread": 0,
    "pipeline": 2,
    "bystander": 2,
    "unequal_calls": 2,
    "mismatched": 2,
    "mismatched_in_the_last_step": 2,
    "deadlocked_beside_one_that_stops": 3,
}
TRAIN = """
def train(_=None):
    weight = torch.ones(1, device='cuda', requires_grad=True)
    optimizer = torch.optim.SGD([weight])
    while True: weight.sum().backward(); optimizer.step()
"""


def run_jobs(folder, jobs):
    programs = {name: [ranks, PROGRAMS / "stepped_jobs.py", name] for name, ranks in jobs.items()}
    options = ["--devices", 3, "--shapes-only", "--steps", 2, "--memory-report"]
    done = forked(programs, *options, cwd=folder)
    done.logs = collections.defaultdict(list)
    for name, *words in map(str.split, done.stdout.splitlines()):
        done.logs[name] += words
    return done


def test_every_kind_of_job_ends_and_shows_its_faults(tmp_path):
    done = run_jobs(tmp_path, JOBS)
    verdicts = {
        name: (max(statuses), *{each["kind"] for each in findings if each["severity"] != "note"})
        for name, (statuses, findings) in done.jobs.items()
    }
    assert verdicts == dict.fromkeys(JOBS, (0,)) | {
        "unequal_calls": (0, "unchecked"),
        "mismatched": (1, "collective-mismatch"),
        "mismatched_in_the_last_step": (1, "collective-mismatch"),
        "deadlocked_beside_one_that_stops": (1, "deadlock"),
    }
    expected = {
        "plain.0": ["stepping"] * 2 + ["closed"],
        "two_optimizers.0": ["stepping"] * 4,
        "idle_optimizer.0": ["stepping"] * 3,  # the third is not taken
        "fresh_optimizers.0": ["stepping"] * 2,
        "master_weights.0": ["stepping"] * 2,
        "logging_thread.0": ["stepping"] * 2,
        "pipeline.0": ["14", "1.0", "stepping"] * 2,
        "pipeline.1": ["14", "1.0"] * 2,
        "swallowing.0": ["stepping", "stepping", "swallowed", "stepping"],
        "bystander.0": ["stepping"] * 2,
    }
    assert {name: done.logs[name] for name in expected} == expected
    assert "another optimizer had taken fewer" in done.stderr
    assert "--steps ended the run after 2 optimizer steps" in done.report["notices"]


def test_fsdp2_from_the_meta_device_gives_each_rank_its_share(tmp_path):
    done = run_jobs(tmp_path, {"sharded": 2})
    assert done.jobs["sharded"][0] == [0, 0]
    assert {each["kind"] for each in done.findings} - {"not-saved"} == {"made-up-value"}
    assert done.logs["sharded.1"][1:5] == ["2.0", "3", "4096", "8192"]
    peaks = [each for each in done.report["memory"] if each["allocated"] > MIB]
    assert [(each["rank"], each["device"]) for each in peaks] == [(0, "cuda:0"), (1, "cuda:1")]
    assert all(each["categories"]["optimizer state"] // MIB == 512 for each in peaks)
    assert "memory each GPU of ranks 0" in done.stderr


@pytest.mark.parametrize(
    "start",
    [
        "context.Pool(2).map(train, range(100))",
        "list(futures.ProcessPoolExecutor(2, context).map(train, range(100)))",
        "context.Process(target=train).start(); context.Queue().get()",
    ],
    ids=["Pool", "ProcessPoolExecutor", "Queue"],
)
def test_a_parent_that_waits_for_results_is_ended(start, sh):
    imports = "import torch._dynamo; from concurrent import futures\n"
    imports += "context = torch.multiprocessing.get_context('fork')"
    done = sh(f"{RUN} --steps 2 s.py", imports + TRAIN + start)
    succeeded(done)
    assert done.findings == [] and "Traceback" not in done.stderr
    assert "the program only waited for it, so it was ended" in done.stderr


@pytest.mark.parametrize(
    ("script", "status", "kinds"),
    [
        ("python s.py && cat model.pt", 0, ["unchecked"]),
        ("until [ -f done ]; do python s.py; done", 0, []),
        ("python s.py; until [ -f done ]; do sleep 1; done", 0, []),
        ("python s.py && python s.py evaluate", 1, ["device-mismatch"]),
        ("python s.py fail; code=$?; python s.py; exit $code", 5, []),
    ],
)
def test_under_a_shell_script(script, status, kinds, sh):
    source = "if 'evaluate' in sys.argv: BUG\nif 'fail' in sys.argv: sys.exit(5)"
    done = sh(f"{RUN} --steps 2 sh -c '{script}'", source + TRAIN + "train()")
    assert (done.returncode, done.kinds) == (status, kinds), done.stderr
