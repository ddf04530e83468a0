"""Ranks that drift apart, share their samples or repeat an epoch, and correct jobs like them."""

import json

from support import PROGRAMS, devcheck_run, succeeded


def test_each_job_gets_its_one_warning():
    done = devcheck_run(PROGRAMS / "replica_scenarios.py")
    jobs = list(map(json.loads, succeeded(done).splitlines()))
    assert len(jobs) == (PROGRAMS / "replica_scenarios.py").read_text().count("\n@job")
    for name, kind, words, statuses in jobs:
        findings = [each for each in done.findings if name in each["tests"]]
        assert statuses == [0, 0], (name, done.stderr)
        assert [each["kind"] for each in findings] == [kind] * bool(kind), name
        assert all(words in json.dumps(each) for each in findings), (name, findings)
