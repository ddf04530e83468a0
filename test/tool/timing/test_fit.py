"""`devcheck fit`."""

import json

import pytest
from support import DEVCHECK, run

from _devcheck.cli import search


def searched(usage, fits, capacity=1000):
    fitting, failing = {}, set()
    while (number := search.next_number(fitting, failing, capacity)) is not None:
        assert number > 0 and number not in {*fitting, *failing}
        fitting.update({number: search.Usage(*usage(number))}) if fits(number) else failing.add(
            number
        )
    return max(fitting, default=0), len(fitting) + len(failing)


@pytest.mark.parametrize(
    ("usage", "fits", "answer", "most_runs"),
    [
        (lambda n: (100 + 7 * n, 100 + 7 * n), lambda n: n <= 128, 128, 4),
        (lambda n: (100 + 7 * n, 100 + 8 * n), lambda n: n <= 123, 123, 8),
        (lambda n: (max(600, 9 * n),) * 2, lambda n: n <= 111, 111, 10),
        (lambda n: (n * n,) * 2, lambda n: n <= 31, 31, 10),
        (lambda n: (900,) * 2, lambda n: n <= 1, 1, 2),
        (lambda n: (900,) * 2, lambda n: False, 0, 2),
    ],
    ids=["linear", "fragmented", "flat at first", "quadratic", "one", "none"],
)
def test_the_search_ends_at_the_edge_after_few_runs(usage, fits, answer, most_runs):
    found, runs = searched(usage, fits)
    assert found == answer and runs <= most_runs


@pytest.fixture
def fit(tmp_path):
    def start(line, *options):
        start = "import sys, torch\nbatch = int(sys.argv[1][2:])\nprint('chatter')\n"
        (tmp_path / "job.py").write_text(start + line)
        return run(
            DEVCHECK, "fit", "--gpu=T4", "--writable=/", *options, "job.py", "b={}", cwd=tmp_path
        )

    return start


def test_the_answer_comes_first_and_the_report_is_its_runs(fit, tmp_path):
    done = fit("torch.ones(batch, 2**27, device='cuda')", "--time-report", "--json", "fit.json")
    answer, peak, throughput = done.stdout.splitlines()
    assert (done.returncode, answer) == (0, "28") and "14.00 GiB allocated" in peak
    assert "a second" in throughput and "29 does not fit" in done.stderr
    assert json.loads((tmp_path / "fit.json").read_text())["memory"][0]["allocated"] == 14 << 30


def test_another_failure_is_reported_as_what_it_is(fit):
    done = fit("torch.ones(batch, device='cuda') + torch.ones(2)")
    assert (done.returncode, done.stdout) == (1, "")
    assert "error[device-mismatch]" in done.stderr and "not for memory" in done.stderr


def test_the_place_of_the_number_must_be_given():
    done = run(DEVCHECK, "fit", "-c", "pass")
    assert done.returncode == 2 and "put {} where the number goes" in done.stderr
