import concurrent.futures
import json
import socket
import textwrap

import pytest
from support import (
    DEVCHECK,
    PROGRAMS,
    ROOT,
    devcheck_run,
    forked,
    run,
    run_source,
    succeeded,
    torchrun,
)

from _devcheck.support import platform


def assert_clean(*jobs):
    done = forked(dict(enumerate(jobs)), "--devices", 4, cwd=PROGRAMS)
    assert list(done.jobs.values()) == [([0] * ranks, []) for ranks, *_ in jobs], done.stderr
    assert succeeded(done).count("ok") == sum(ranks for ranks, *_ in jobs)


def test_collectives():
    ways = [(2, "nccl"), (2, "default"), (2, "cpu:gloo,cuda:nccl"), (4, "bound")]
    assert_clean(*((ranks, "collectives.py", how) for ranks, how in ways))


def test_order_memory_and_waits():
    done = devcheck_run(*torchrun(2), PROGRAMS / "ordered_collectives.py")
    assert succeeded(done).count("ok") == 2 and done.findings == []


@pytest.mark.parametrize("program", ["parallel_training.py", "overlapped_training.py"])
def test_training_reaches_the_cpus_loss_without_a_finding(program, tmp_path):
    assert_clean(*((ranks, program, tmp_path / str(ranks)) for ranks in (2, 4)))


JOB = """
    import os, time, torch, torch.distributed as dist
    dist.init_process_group("nccl")
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    x = torch.ones(2, device="cuda") + torch.ones(2)
    dist.all_reduce(x)
"""


def test_a_killed_rank_loses_no_findings_and_leaves_no_orphans(tmp_path):
    ending = """
    os.write(1, b"%d " % os.getpid())
    dist.barrier()
    os.kill(os.getpid(), 9) if dist.get_rank() == 1 else time.sleep(300)
    """
    (tmp_path / "job.py").write_text(textwrap.dedent(JOB + ending))
    done = devcheck_run(
        "--keep-going", "--exit-zero", *torchrun(2), "job.py", cwd=tmp_path, timeout=200
    )
    assert done.returncode != 0 and done.report["stopped_early"]
    assert [(each["ranks"], each["count"]) for each in done.findings] == [([0, 1], 2)]
    pids = [word for word in done.stdout.split() if word.isdecimal() and int(word) > 2]
    assert len(pids) == 2 and not any(platform.is_running(int(pid)) for pid in pids)


def test_two_nodes_give_one_merged_report(tmp_path):
    (tmp_path / "job.py").write_text(textwrap.dedent(JOB) + "dist.destroy_process_group()")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def node(number):
        options = [
            "--nnodes",
            2,
            "--node-rank",
            number,
            "--master-addr",
            "127.0.0.1",
            "--master-port",
            port,
        ]
        done = devcheck_run("--keep-going", *torchrun(2, *options), "job.py", cwd=tmp_path)
        (tmp_path / f"{number}.json").write_text(json.dumps(done.report))
        return done.returncode, "stopped_early" in done.report

    with concurrent.futures.ThreadPoolExecutor() as pool:
        assert list(pool.map(node, [0, 1])) == [(1, False)] * 2
    merged = run(DEVCHECK, "report", "0.json", "1.json", cwd=tmp_path)
    assert "(4 times; ranks 0, 1, 2, 3)" in merged.stdout and "devcheck: 1 error\n" in merged.stdout


def test_nccls_checks_and_profiler_events_are_the_referees():
    done = devcheck_run("--gpu", "H100", PROGRAMS / "nccl_verdicts.py")
    recorded = ROOT / "test/tool/simulator/data/nccl_verdicts.tsv"
    assert succeeded(done) == recorded.read_text()


def test_object_collectives_at_the_detailed_debug_level(tmp_path):
    source = """
        import torch.distributed as dist
        dist.set_debug_level(dist.DebugLevel.DETAIL)
        dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
        dist.all_gather_object(out := [None], "hello")
        print(out)
    """
    assert succeeded(run_source(tmp_path, source)) == "['hello']\n"
