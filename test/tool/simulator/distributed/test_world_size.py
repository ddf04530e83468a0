"""--world-size: a few ranks are played, and the others mirror them."""

import sys
import textwrap

import pytest
from support import DEVCHECK, PROGRAMS, UNPROTECTED, devcheck_run, run, succeeded

from _devcheck.support.mirroring import Members, list_ranks

START = """
import os, sys, torch, torch.distributed as dist
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
rank = dist.get_rank()
"""
NAMES = "RANK WORLD_SIZE LOCAL_RANK LOCAL_WORLD_SIZE GROUP_RANK"
UNWATCHED = ["--writable", "/"]  # which spares each rank's imports the tracer
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]


@pytest.fixture
def job(tmp_path):
    def launch(source, *words, command=("job.py",), start=START):
        (tmp_path / "job.py").write_text(start + textwrap.dedent(source))
        return devcheck_run(*UNWATCHED, *words, *command, cwd=tmp_path)

    return launch


def test_an_absent_rank_mirrors_the_played_one_below_it_but_not_rank_0():
    members = Members(10, [0, 3, 7])
    assert [members.mirror(rank) for rank in range(10)] == [0, 3, 3, 3, 3, 3, 3, 7, 7, 7]
    assert members.weights == {0: 1, 3: 6, 7: 3} and Members(4, [0]).weights == {0: 4}
    assert list_ranks([9, 0, 1, 2, 3, 7, 8, 11, 12]) == "0-3, 7-9, 11, 12"


def test_collectives_stores_parallelisms_and_checkpoints(tmp_path):
    done = devcheck_run(*UNWATCHED, "--world-size", 64, PROGRAMS / "mirrored_job.py", cwd=tmp_path)
    assert succeeded(done) == "ok\n" * 3 and done.findings == []
    assert done.report["world"] == {"size": 64, "played": [0, 1, 63]}
    assert "played 3 of 64 ranks (0, 1, 63)" in done.stderr


def test_a_branch_on_the_rank_is_found_and_mirrored_values_are_not_judged(job):
    source = """
        dist.all_reduce(x := torch.full((4,), 300.0, device="cuda").half())
        assert (x * x).isinf().cpu().all() and (x * x).tolist()
        dist.all_reduce(x[: 1 + bool(rank)])
        x.tolist()
    """
    [found] = job(source, "--world-size", 512).findings
    assert (found["kind"], found["ranks"]) == ("collective-mismatch", [0, 1, 511])


def test_a_script_gets_a_launchers_variables_and_is_a_dry_run(tmp_path):
    line = f"' '.join(map(os.getenv, {NAMES.split()}))"
    source = f"import os; open('log', 'w'); os.write(1, {line}.encode() + b'\\n')"
    done = devcheck_run(
        *UNPROTECTED, "--world-size", 20, "--ranks", "9,19", "-c", source, cwd=tmp_path
    )
    assert (tmp_path / "log").exists() == bool(UNPROTECTED)
    assert sorted(succeeded(done).splitlines()) == ["19 20 3 4 2", "9 20 1 8 1"]


def test_a_shell_script_around_torchrun_runs_once_and_contacts_nobody(job, tmp_path):
    options = "--nnodes 2:128 --nproc-per-node 4 --rdzv-backend c10d --rdzv-endpoint head.invalid:1"
    (tmp_path / "job.sh").write_text(f"echo start\n{' '.join(TORCHRUN)} {options} job.py\necho end")
    source = f"dist.barrier(); print(*map(os.getenv, {NAMES.split()}))"
    done = job(source, "--world-size", 512, "--ranks", 509, command=["job.sh"])
    assert succeeded(done) == "start\n509 512 1 4 127\nend\n"


@pytest.mark.parametrize(
    ("words", "error"),
    [
        (["--ranks", 1, "job.py"], "--ranks needs --world-size"),
        (["--world-size", 8, "--ranks", "0,8", "job.py"], "a job of 8 has no rank 8"),
        (["--world-size", 8, "--ranks", "3-1", "job.py"], "expected ranks such as 0,8-11"),
        (["--world-size", 0, "job.py"], "expected a whole number from 1 up"),
        (["--world-size", 8, *TORCHRUN, "--nnodes", 2, "job.py"], "starts 2 nodes of 1 rank"),
        (["--world-size", 8, "--ranks", 0, "job.py"], "plays rank 0 of 8 joins as rank 0 of 2"),
    ],
)
def test_a_size_that_does_not_agree_is_refused(tmp_path, words, error):
    source = "import torch; torch.distributed.init_process_group('nccl', rank=0, world_size=2)"
    (tmp_path / "job.py").write_text(f"{source}; print('started')")
    done = run(DEVCHECK, "run", *UNWATCHED, *words, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "") and error in done.stderr


def test_fsdp1_saves_the_state_of_a_parameter_that_only_absent_ranks_hold(job):
    source = """
        from torch.distributed.fsdp import FullyShardedDataParallel as FSDP, StateDictType
        layers = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.Linear(32, 32))
        model = FSDP(layers.cuda(), use_orig_params=True)
        optimizer = torch.optim.Adam(model.parameters())
        for kind in (StateDictType.FULL_STATE_DICT, StateDictType.SHARDED_STATE_DICT):
            model(torch.ones(32).cuda()).sum().backward()
            optimizer.step()
            with FSDP.state_dict_type(model, kind):
                model.load_state_dict(model.state_dict())
                saved = FSDP.optim_state_dict(model, optimizer)
                optimizer.load_state_dict(FSDP.optim_state_dict_to_load(model, optimizer, saved))
            print(sorted(saved["state"]["1.bias"]), saved["state"]["1.weight"]["exp_avg"].shape)
    """
    line = "['exp_avg', 'exp_avg_sq', 'step'] torch.Size([32, 32])\n"
    assert succeeded(job(source, "--world-size", 64, "--ranks", 0)) == line * 2


PIPELINE = """
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B
    group = init_device_mesh("cuda", (2, 32)).get_group(0)
    layer = torch.nn.Linear(4, 4).cuda()
    stage = PipelineStage(layer, group.rank(), 2, layer.weight.device, group=group)
    schedule, x = Schedule1F1B(stage, 2, torch.nn.functional.mse_loss), torch.ones(4, 4).cuda()
    schedule.step(target=x) if group.rank() else schedule.step(x)
    os.write(1, b"%d\\n" % rank)
"""


def test_a_pipeline_starts_again_with_a_rank_for_each_stage(job):
    done = job(PIPELINE, "--world-size", 64)
    assert sorted(succeeded(done).split()) == ["0", "32"] and done.findings == []
    assert "so the job starts again with --ranks 0,32" in done.stderr
    assert done.report["checked"]["devices"] == 2  # each is cuda:0 of its node


def test_chosen_ranks_that_leave_a_stage_out_are_told_so(job):
    done = job(PIPELINE, "--world-size", 64, "--ranks", 5)
    [found] = [each for each in done.findings if "pipeline" in each["message"]]
    assert found["message"] == "rank 5's pipeline has no played rank for stage 1"
    assert found["hint"] == "--ranks 5,37 would cover it"


def test_the_memory_of_the_host_of_a_node_of_modules_and_of_nccl(job, tmp_path):
    source = """
        blocks = [torch.nn.ModuleDict({"up": torch.nn.Linear(4096, 4096, False)}) for _ in range(4)]
        model = torch.nn.ModuleList(blocks)
        staging = torch.empty(3 << 20, dtype=torch.uint8, pin_memory=True)
        x = torch.ones(1024, 4096, device="cuda")
        for block in model.cuda()[:4]:
            x = block.up(x)
        dist.all_gather_into_tensor(torch.empty(16, device="cuda"), x[0, :1])
    """
    options = ["--shapes-only", "--memory-html", "page.html", "--world-size", 16]
    done = job(source, *options)
    succeeded(done)
    mib, report = 1 << 20, done.report
    assert [each["rank"] for each in report["memory"]] == [0, 1, 15]
    assert [(it["pageable"] // mib, it["pinned"] // mib) for it in report["host_memory"]] == [
        (256, 4)
    ] * 3
    assert [(it["ranks"], it["pageable"] // mib) for it in report["node_memory"]] == [(8, 2048)] * 2
    largest = report["memory"][0]["modules"][0]
    assert (largest["name"], largest["copies"]) == ("ModuleList.*.up", 4)
    assert largest["categories"]["parameters"] == 256 * mib
    assert largest["categories"]["activations"] == 64 * mib
    assert report["memory"][0]["nccl_estimate"] == 16 * 12 * mib
    for text in (done.stderr, (tmp_path / "page.html").read_text()):
        assert text.count("each GPU of ranks 0, 1, 15") == text.count("ModuleList.*.up (4 of") == 1
        assert "each of nodes 0, 1, with 8 ranks: up to 2.00 GiB pageable" in text
        assert "covers only ranks like those" in text


def test_pytorchs_fake_backend_takes_simulated_tensors(job):
    source = """
        import torch, torch.distributed as dist
        dist.init_process_group("fake", rank=3, world_size=8)
        dist.all_gather_into_tensor(whole := torch.zeros(8).cuda(), torch.ones(1).cuda())
        dist.all_reduce(whole)
        print(whole.sum().item())
    """
    assert succeeded(job(source, start="")) == "8.0\n"
