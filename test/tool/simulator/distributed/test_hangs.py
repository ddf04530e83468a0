"""Mismatches, deadlocks and races between ranks."""

import json

from support import PROGRAMS, devcheck_run

from _devcheck.simulator.distributed import deadlocks

SCENARIOS = PROGRAMS / "rank_scenarios.py"


def test_each_job_gets_its_one_finding_and_ends():
    done = devcheck_run("--devices", 3, SCENARIOS)
    source = SCENARIOS.read_text().splitlines()
    jobs = list(map(json.loads, done.stdout.splitlines()))
    assert len(jobs) == sum(line.startswith("@job") for line in source), done.stderr
    for name, kind, words, lines, statuses in jobs:
        findings = [each for each in done.findings if name in each["tests"]]
        assert [each["kind"] for each in findings] == [kind] * bool(kind), name
        if kind not in (None, "stream-race", "reused-memory") or words == "fails":
            assert 1 in statuses and set(statuses) <= {0, 1}, name  # none had to be killed
        else:
            assert set(statuses) == {0}, (name, done.stderr)
        for finding in findings:
            named = {each["line"] for each in (finding["location"], *finding["related"])}
            assert named == {line for line in lines if "# NAMED" in source[line - 1]}, name
            assert words in finding["message"], name


def state(rank, *calls, held=(), status="running"):
    described = [
        {"number": n, "text": "call", "site": None, "after": [], "turns": [(channel, 0, [peer])]}
        for n, (channel, peer) in enumerate(calls)
    ]
    issued = {channel: 1 for channel, _ in calls}
    holds = [(number, True, None) for number in held]
    calls = [{**each, "is_after_stop": False} for each in described]
    facts = dict(rank=rank, status=status, calls=calls, issued=issued, closed=[], held=holds)
    return {**facts, "is_cut_short": False, "held_at_work": holds}


def test_a_rank_that_is_unknown_or_has_one_free_thread_is_not_stuck():
    waiting = state(0, ("g one", "b"), held=[0])
    assert deadlocks.find({"a": waiting}, "a") is None
    assert deadlocks.find({"a": waiting, "b": {}}, "a") is None
    two_threads = state(1, ("g two", "a"), ("g three", "c"), held=[0, 1])
    assert deadlocks.find({"a": waiting, "b": two_threads, "c": state(2)}, "a") is None
    found = deadlocks.find({"a": waiting, "b": two_threads, "c": state(2, status="exited")}, "a")
    assert found.message == "rank 0 waits for rank 1, which waits for rank 0"


def test_a_bystander_names_the_cycle_and_not_itself():
    states = {
        "a": state(0, ("g one", "c"), held=[0]),
        "b": state(1, ("g two", "c"), held=[0]),
        "c": state(2, ("g three", "b"), held=[0]),
    }
    assert deadlocks.find(states, "a") == deadlocks.find(states, "b")
    assert deadlocks.find(states, "a").ranks == (1, 2)
