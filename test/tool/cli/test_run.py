"""`devcheck run` behaves like `python`, and `simulate()` like a switch."""

import json
import os
import signal
import subprocess
import textwrap

import pytest
from support import DEVCHECK, devcheck_run, python, run, run_source, succeeded

from _devcheck.support import platform


@pytest.mark.parametrize("how", [["sub/show.py"], ["-m", "sub.show"]])
def test_the_program_sees_what_python_shows_it(tmp_path, how):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sitecustomize.py").write_text("import builtins; builtins.customized = True")
    (tmp_path / "sub" / "show.py").write_text(
        "import sys; print(sys.argv, __name__, sys.path, input(), customized)\n"
        "print('torch' in sys.modules)\n"
        "sys.exit(5)"
    )
    arguments = [*how, "--devices", "9", "-m", "--", "--help"]
    options = {"cwd": tmp_path, "input": "typed\n", "env": {"PYTHONPATH": tmp_path}}
    ours, theirs = devcheck_run(*arguments, **options), python(*arguments, **options)
    assert (ours.returncode, ours.stdout) == (5, theirs.stdout)
    assert [each["message"][:32] for each in ours.findings] == ["no Python process imported torch"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--devices", "0", "ok.py"], "from 1 to 64, but got 0"),
        (["--devices", "1000", "ok.py"], "from 1 to 64, but got 1000"),
        (["--memory", "lots", "ok.py"], "such as 8G or 512M, but got 'lots'"),
        (["--memory", "24", "ok.py"], "did you mean 24G?"),
        (["--gpu", "A101", "ok.py"], "A100"),
        (["--gpu", "A100:lots", "ok.py"], "'lots'"),
        (["--steps", "0", "ok.py"], "from 1 up, but got '0'"),
        (["--steps", "two", "ok.py"], "'two'"),
        (["--stand-in", "apex", "ok.py"], "flash-attn"),
        (["--memory-html", "absent/page.html", "ok.py"], "No such file"),
        (["--no-races=yes", "ok.py"], "--no-races"),
        (["--ignore", "typo", "ok.py"], "the kinds are device-mismatch, "),
        (["--user-code", "absent", "ok.py"], "neither a path nor an installed package"),
        (["--json", ".", "ok.py"], "it is a folder"),
        (["--sarif", "absent/report", "ok.py"], "No such file"),
        (["--json", "ok.py", "ok.py"], "would overwrite"),
        (["--keep", "ok.py"], "unrecognized arguments"),
        (["--keepgoing", "ok.py"], "did you mean --keep-going? (see `devcheck run --help`)"),
        (["--sarif", "ok.py", "other.py"], "not a report; is the report's name missing?"),
        (["--baseline", "ok.py", "ok.py"], "baseline: cannot read"),
        (["a.ipynb"], "it is a notebook"),
        (["python3", "-W", "ignore", "a.ipynb"], "it is a notebook"),
        (["./odd.sh"], "its interpreter, /absent/sh, does not exist"),
        (["."], "a folder without a __main__.py"),
        (["absent.py"], "there is no such file or command"),
        ([], "nothing to run"),
    ],
)
def test_bad_arguments_get_one_line(tmp_path, arguments, message):
    (tmp_path / "ok.py").write_text("print('ran')")
    for name, content in [("other.py", ""), ("a.ipynb", "{}"), ("odd.sh", "#!/absent/sh")]:
        (tmp_path / name).write_text(content)
    done = run(DEVCHECK, "run", *arguments, cwd=tmp_path)
    assert (tmp_path / "ok.py").read_text() == "print('ran')"
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("device = 2", "'device' is unknown; the keys are devices, gpu, world-size,"),
        ("devices = true", "whole number"),
        ('syncs = "yes"', "true or false"),
        ('ignore = "host-sync"', "a list of strings"),
        ("devices =", "as UTF-8 TOML"),
    ],
)
def test_bad_settings_name_their_file(tmp_path, table, message):
    (tmp_path / "pyproject.toml").write_text(f"[tool.devcheck]\n{table}\n")
    done = run(DEVCHECK, "run", "-c", "pass", cwd=tmp_path)
    assert done.returncode == 2 and "pyproject.toml" in done.stderr and message in done.stderr


def test_devices_memory_and_cuda_visible_devices(tmp_path):
    source = """
        import os, torch
        from _devcheck.session.banner import announcement
        for visible in ["", "3,1,9,0", "1,1", "63,5,7"]:
            os.environ["CUDA_VISIBLE_DEVICES"] = visible
            print(count := torch.cuda.device_count())
            assert f"on {count} devices" in announcement(64)
        kept = [torch.empty(2**19, dtype=torch.uint8, device=d) for d in (0, 0, 2)]
        try:
            kept[0] + 1
        except torch.OutOfMemoryError:
            del kept[1]
            print((kept[0] + 1).device, torch.cuda.mem_get_info(2))
    """
    done = run_source(tmp_path, source, "--devices", "64", "--memory", "1M")
    assert succeeded(done).split("\n")[:5] == ["0", "4", "0", "3", "cuda:0 (524288, 1048576)"]


@pytest.mark.parametrize("to_group", [False, True])
def test_ctrl_c_arrives_once_and_the_report_is_written(tmp_path, to_group):
    source = """
        import time, torch
        torch.ones(2, device="cuda") + torch.ones(2)
        try:
            print("ready", flush=True)
            for _ in range(600):  # CPython misses a signal that comes just before a sleep
                time.sleep(0.1)
        finally:
            time.sleep(0.5)
            print("cleaned up")
    """
    command = [DEVCHECK, "run", "--keep-going", "--json", "r.json", "-c", textwrap.dedent(source)]
    process = subprocess.Popen(
        command,
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert process.stdout.readline() == "ready\n"
    (os.killpg if to_group else os.kill)(process.pid, signal.SIGINT)
    assert process.communicate(timeout=30)[0] == "cleaned up\n"
    assert process.returncode == -signal.SIGINT
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["stopped_early"] and len(report["findings"]) == 1


def test_a_run_that_is_suspended_and_resumed_ends_as_usual(sh):
    suspend = "sleep 0.1; kill -STOP $PPID; sleep 0.5; kill -CONT $PPID; sleep 0.1"
    done = sh(f"devcheck run sh -c '{suspend}; {suspend}; echo done'")
    assert (done.returncode, done.stdout) == (0, "done\n") and "Traceback" not in done.stderr


def test_a_failed_program_leaves_no_orphans(tmp_path):
    source = """
        import os, subprocess
        print(subprocess.Popen(["sleep", "60"], start_new_session=True).pid, flush=True)
        os.kill(os.getpid(), 9)
    """
    done = run_source(tmp_path, source, timeout=50)
    assert done.returncode == -9 and not platform.is_running(int(done.stdout))


def test_another_segfault_goes_to_the_previous_handler(tmp_path):
    source = "import ctypes, faulthandler, torch\nfaulthandler.enable()\nctypes.string_at({})"
    other = run_source(tmp_path, source.format(8))
    assert other.returncode == -signal.SIGSEGV
    assert [each["kind"] for each in other.findings] == ["unchecked"]
    assert "Fatal Python error: Segmentation fault" in other.stderr
    ours = run_source(tmp_path, source.format("(x := torch.ones(2).cuda()).data_ptr()"))
    assert [each["kind"] for each in ours.findings] == ["host-access"]


def test_it_runs_where_address_space_is_limited(tmp_path):
    program = "import torch; print(torch.from_dlpack(torch.ones(3).cuda()).sum().item())"
    done = run("sh", "-c", 'ulimit -v 60000000; exec "$@"', "-", DEVCHECK, "run", "-c", program)
    assert succeeded(done) == "3.0\n" and "will not be caught" in done.stderr


def test_a_workers_error_is_reported_once_with_its_own_line(tmp_path):
    source = """
        import torch

        def work(rank):
            torch.ones(2, device="cuda") + torch.ones(2)

        if __name__ == "__main__":
            torch.multiprocessing.spawn(work)
    """
    done = run_source(tmp_path, source)
    assert [(each["location"]["line"], each["count"]) for each in done.findings] == [(4, 1)]


def test_simulate_is_one_way_and_repeatable():
    program = """
import pytest, torch, torch_devcheck
from torch.cuda import Stream
torch.ones(1, requires_grad=True).backward()
torch.manual_seed(4)
with pytest.raises(ValueError, match="from 1 to 64"):
    torch_devcheck.simulate(devices=65)
assert not torch_devcheck.is_simulating()
torch_devcheck.simulate(devices=3)
torch_devcheck.simulate(devices=3)
with pytest.raises(RuntimeError, match="already simulated with devices=3"):
    torch_devcheck.simulate(devices=2)
assert not torch.cuda.is_initialized()
x = torch.ones(2, device="cuda:2", requires_grad=True)
x.sum().backward()
print(x.grad.device, Stream().device, torch.cuda.initial_seed())
x.detach().numpy()
"""
    done = python("-c", program)
    assert done.stdout == "cuda:2 cuda:0 4\n" and done.stderr.count("CUDA is simulated") == 1
    assert "error[device-mismatch]" in done.stderr


@pytest.mark.parametrize(
    ("sabotage", "message"),
    [
        ("torch.cuda._initialized = True", "Real CUDA is already initialised"),
        (
            "from _devcheck.simulator.rules import table; table.derive = lambda *a: {}",
            "cannot drive torch",
        ),
    ],
)
def test_simulate_refuses_clearly(sabotage, message):
    done = python("-c", f"import torch, torch_devcheck; {sabotage}; torch_devcheck.simulate()")
    assert done.returncode == 1 and message in done.stderr


def test_the_ops_are_loaded_by_the_programs_own_import(tmp_path):
    source = """
        import pickle, torch
        print(hasattr(torch.ops.devcheck, "ceil"))
        try:
            torch.cuda.current_blas_handle()
        except RuntimeError as error:
            raised = pickle.loads(pickle.dumps(error))
        import torch_devcheck
        x = torch.ops.devcheck.ceil(torch.full((2,), 0.5, device="cuda:1"))
        print(isinstance(raised, torch_devcheck.NotSimulatedError), torch_devcheck.is_simulating())
        print(torch_devcheck.compare(x, x + 1, 0, 0).mismatches)
    """
    output = succeeded(run_source(tmp_path, source))
    assert output == "False\nTrue True\ntensor(2, device='cuda:1')\n"


def test_a_session_loads_the_same_binary_of_the_ops():
    program = "import torch; from torch_devcheck._ops import library; print(library.BINARY)"
    assert succeeded(devcheck_run("-c", program)) == succeeded(python("-c", program))


def test_another_thread_may_import_the_package_during_start_up(tmp_path):
    source = """
        import sys, threading, time
        def use():
            while "_devcheck.simulator" not in sys.modules:
                time.sleep(0.001)
            from torch_devcheck import ceil
            print(ceil(sys.modules["torch"].full((), 0.5, device="cuda")))
        threading.Thread(target=use).start()
        import torch
    """
    assert succeeded(run_source(tmp_path, source)) == "tensor(1., device='cuda:0')\n"


def test_the_traceback_ends_at_the_programs_line(tmp_path):
    done = run_source(tmp_path, "import torch\ntorch.ones(2).cuda() + torch.ones(2)")
    assert done.stderr.count('  File "') == 1 and 'program.py", line 2' in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train.py"], "a script goes after `devcheck run`"),
        (["audit", "ops.py:samples"], "without .py"),
        (["audit", "operator:add"], "takes none and yields (op, args)"),
    ],
)
def test_other_commands_say_what_to_type(arguments, message):
    done = run(DEVCHECK, *arguments)
    assert done.returncode == 2 and message in done.stderr.splitlines()[-1]


def test_a_newer_torch_gets_a_warning():
    program = """
import torch, torch_devcheck, _devcheck.simulator.start
torch.__version__ = "3.0.0"
torch_devcheck.simulate()
print(torch.ones(1).cuda().device)
"""
    done = python("-c", program)
    assert succeeded(done) == "cuda:0\n" and "untested on torch 3.0.0" in done.stderr


def test_a_process_joins_although_another_import_hook_claims_torch(tmp_path):
    source = """
        import importlib.machinery, sys
        sys.meta_path.insert(0, importlib.machinery.PathFinder)
        import torch
        print(torch.ones(1, device="cuda").device)
    """
    assert run_source(tmp_path, source).stdout == "cuda:0\n"


@pytest.mark.parametrize("options", ["", "-X faulthandler"])
def test_a_segfault_ends_the_process_whatever_became_of_faulthandler(options, sh):
    source = "import ctypes, faulthandler as f; f.enable(); f.disable(); ctypes.string_at(8)"
    done = sh(f"ulimit -t 60; devcheck run python {options} s.py; exit $?", source)
    assert done.returncode == 128 + signal.SIGSEGV
    assert "devcheck: the program died of signal 11, for no reason that" in done.stderr


def test_the_last_line_of_a_failed_program_says_so(sh):
    done = sh("devcheck run --json r.json s.py", "torch.ones(1).cuda(); sys.exit(7)")
    assert done.stderr.splitlines()[-1].startswith("devcheck: the program failed with status 7")
    assert done.report["status"] == done.returncode == 7


def test_deeply_nested_settings_are_refused(sh, tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.devcheck]\nignore = " + "[" * 5000 + "]" * 5000)
    done = sh("devcheck run true")
    assert done.returncode == 2 and done.stderr.startswith("devcheck: cannot read")
