"""A dry run leaves every file as it was, and the program notices nothing."""

import functools
import os
import shutil
import signal
import subprocess
import textwrap
import time

import pytest
from support import DEVCHECK, PROGRAMS, PYTEST, RUN, run, succeeded

pytestmark = pytest.mark.linux
DRY = f"{RUN} --steps 1"
NO_NAMESPACES = (
    "unshare -Ur sh -c 'echo 0 > /proc/sys/user/max_user_namespaces; "
    'exec setpriv --bounding-set=-all --inh-caps=-all "$@"\' - '
)
NO_LANDLOCK = f"python {PROGRAMS}/without_landlock.py "
AS_A_USER = "unshare --map-user=1000 --map-group=1000 "
SYSTEMS = {
    "as it is": "",
    "without namespaces": NO_NAMESPACES,
    "without Landlock": NO_LANDLOCK,
    "without Landlock or privileges": AS_A_USER + NO_LANDLOCK,
}


@functools.cache
def has_namespaces():
    return run("unshare", "-Urm", "true").returncode == 0


@pytest.fixture(params=SYSTEMS.values(), ids=SYSTEMS)
def system(request):
    if request.param and not has_namespaces():
        pytest.skip("it takes a namespace to pose as another system")
    return request.param


@pytest.fixture(autouse=True)
def own_temporary_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(folder := tmp_path_factory.mktemp("tmp")))
    return folder


def plant(folder):
    for name in ["a/a/a", "a/a/b", "a/b", "b/c", "b/d e/a", "c", "out/model.pt", "log"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"real {name}")
    (folder / "d e").symlink_to("a/a")
    (folder / "b/b").symlink_to(folder / "c")


def contents(folder):
    def describe(path):
        status = path.lstat()
        inside = path.readlink() if path.is_symlink() else path.is_dir() or path.read_bytes()
        return inside, status.st_mode, status.st_nlink, status.st_mtime_ns, status.st_ctime_ns

    paths = (path for path in folder.rglob("*") if path.name not in ("s.py", "r.json"))
    return {str(path.relative_to(folder)): describe(path) for path in paths}


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_random_operations_show_what_they_do_on_real_files(system, sh, tmp_path):
    seeds = range(12)
    line = "; ".join(f"(cd {it}; python -S {PROGRAMS}/file_operations.py {it} 150)" for it in seeds)
    for seed in seeds:
        plant(tmp_path / str(seed))
    before = contents(tmp_path)
    dry = succeeded(sh(f"{system}{DRY} sh -c '{line}'"))
    assert contents(tmp_path) == before
    assert dry.splitlines() == succeeded(sh(f"{system}sh -c '{line}'")).splitlines()
    assert contents(tmp_path) != before


def test_shells_and_native_tools(system, sh, tmp_path):
    (tmp_path / "job.sh").write_text(
        """set -e
        mv out old; mkdir out; cd old; pwd -P; cat ../log >> model.pt; cat "$PWD/model.pt"; cd ..
        env -i /bin/sh -c 'rm -r a; cp -a b copy; sed -i s/real/new/ c; touch -d 2001-01-01 log'
        printf '#!/bin/sh\\necho ran' > new.sh; chmod +x new.sh; ./new.sh
        tar cf all.tar b; rm -r b; tar xf all.tar; test -w .; mkfifo pipe; echo piped > pipe &
        cat pipe c; find . -path ./r.json -o -print | sort; date -r log +%Y; echo end > /dev/stdout
        """
    )
    plant(tmp_path)
    before = contents(tmp_path)
    dry = sh(f"{system}{DRY} bash job.sh")
    assert contents(tmp_path) == before
    assert succeeded(dry) == succeeded(sh("bash job.sh"))
    [note] = [each for each in dry.findings if each["kind"] == "not-saved"]
    assert "changes to a, all.tar, b, c, copy and 5 more were discarded" in note["message"]


def test_the_kernel_refuses_writes_without_any_redirection(system, sh, tmp_path):
    plant(tmp_path)
    (tmp_path / "try.py").write_text(
        textwrap.dedent("""
        import os
        from _devcheck.dry_run import confinement, system_calls
        confinement.confine([os.path.abspath("b")])
        open("b/c", "w").close()
        def refuses(call, *arguments):
            try: call(*arguments)
            except OSError: return True
        print(refuses(open, "c", "a"), refuses(open, "new", "w"), refuses(os.unlink, "c"),
              refuses(os.rename, "c", "b/moved"), refuses(os.link, "c", "b/linked"),
              refuses(os.mkdir, "new"), refuses(open, "b/b", "w"))
        descriptor = os.open("c", os.O_RDONLY)
        system_calls.stop_for_tracer()
        print(refuses(os.chmod, descriptor, 0), refuses(os.utime, "c"), refuses(os.truncate, "c", 0))
        """)
    )
    before = contents(tmp_path)
    assert succeeded(sh(f"{system}python try.py")).split() == ["True"] * 10
    after = contents(tmp_path)
    assert [name for name in {*before, *after} if before.get(name) != after.get(name)] == ["b/c"]


def test_with_no_means_of_protection_it_does_not_start(sh, tmp_path):
    if not has_namespaces():
        pytest.skip("it takes a namespace to pose as another system")
    done = sh(f"{NO_NAMESPACES}{NO_LANDLOCK}{DRY} touch new")
    assert done.returncode == 2 and not (tmp_path / "new").exists()
    assert (
        "has no Landlock, and refuses a namespace" in done.stderr and "--writable /" in done.stderr
    )
    succeeded(sh(f"{NO_NAMESPACES}{NO_LANDLOCK}{DRY} --writable / touch new"))
    assert (tmp_path / "new").exists()


def test_large_files_are_copied_only_to_be_written(sh, tmp_path, own_temporary_folder):
    with open(tmp_path / "large", "wb") as file:
        file.write(b"1" * (70 << 20))
    line = "mv large moved; ln moved other; chmod 600 other; cmp moved other; echo; read go"
    line += "; echo >> moved; cmp moved other; echo; read go"
    with subprocess.Popen(
        [DEVCHECK, "run", "--steps", "1", "sh", "-ec", line],
        cwd=tmp_path,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as job:
        sizes = []
        for _ in range(2):
            job.stdout.readline()
            sizes.append(int(run("du", "-sm", own_temporary_folder).stdout.split()[0]))
            job.stdin.write(b"\n")
            job.stdin.flush()
    assert job.returncode == 0 and sizes[0] < 2 and 70 <= sizes[1] < 73
    assert os.listdir(own_temporary_folder) == [] and os.listdir(tmp_path) == ["large"]


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_a_run_that_is_killed_leaves_nothing(kill, tmp_path, own_temporary_folder):
    plant(tmp_path)
    before = contents(tmp_path)
    command = [DEVCHECK, "run", "--steps", "1", "sh", "-c", "rm -r out; echo; exec sleep 100"]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, start_new_session=True
    ) as job:
        job.stdout.readline()
        kill(job.pid, signal.SIGKILL)
    wait_until(lambda: not list(own_temporary_folder.glob("devcheck-files-*")))
    assert contents(tmp_path) == before


def test_another_jobs_checkpoint_is_seen_and_stays(tmp_path):
    line = "touch early; echo; read go; cat checkpoint-2/model.pt; rm -r checkpoint-2"
    command = [DEVCHECK, "run", "--steps", "1", "sh", "-ec", line]
    with subprocess.Popen(
        command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as job:
        job.stdout.readline()
        (tmp_path / "checkpoint-2").mkdir()
        (tmp_path / "checkpoint-2/model.pt").write_text("real")
        assert job.communicate("\n")[0] == "real"
    assert job.returncode == 0 and (tmp_path / "checkpoint-2/model.pt").read_text() == "real"


def test_what_is_writable_is_kept(system, sh, tmp_path):
    plant(tmp_path)
    (tmp_path / "pyproject.toml").write_text('[tool.devcheck]\nwritable = ["log", "new/deep"]')
    line = """echo 1 >> log; mkdir -p new/deep; echo 2 > new/deep/x; echo 3 > new/lost
    rm -r out; mkdir out; echo 4 > part; mv part out/y; mv a out; echo 5 > b/b; echo 6 > tmp; mv tmp b/c"""
    done = sh(f"{system}{DRY} --writable out --writable b sh -ec '{line}'")
    succeeded(done)
    expected = {"log": "real log1\n", "new/deep/x": "2\n", "out/y": "4\n", "b/c": "6\n"}
    expected |= {"out/a/a/b": "real a/a/b", "a/a/b": "real a/a/b", "c": "real c"}
    assert {name: (tmp_path / name).read_text() for name in expected} == expected
    assert sorted(os.listdir(tmp_path / "out")) == ["a", "y"]
    assert os.listdir(tmp_path / "new") == ["deep"]


def test_caches_work_and_only_downloads_stay(sh, tmp_path, tmp_path_factory):
    (home := tmp_path_factory.mktemp("cache") / "hf").mkdir()
    line = "cd $HF_HOME; mkdir -p datasets hub/m $XDG_CACHE_HOME/other; echo 1 | tee datasets/x hub/m/x"
    variables = {"HF_HOME": home, "XDG_CACHE_HOME": home.parent, "HF_HUB_CACHE": None}
    for _ in range(2):  # the hub's folder exists the second time
        succeeded(sh(f"{DRY} sh -ec '{line}'", env=variables))
        assert list(contents(home.parent)) == ["hf", "hf/hub", "hf/hub/m", "hf/hub/m/x"]
    succeeded(sh(f"{DRY} touch new", env={"HF_HUB_CACHE": tmp_path}))
    assert not (tmp_path / "new").exists()


def test_shared_memory_sockets_and_new_modules(system, sh, tmp_path):
    (tmp_path / "job.py").write_text(
        textwrap.dedent("""
        import multiprocessing, os, socket, sqlite3, tempfile
        from multiprocessing.shared_memory import SharedMemory
        open("generated.py", "w").write("value = 7")
        import generated
        with multiprocessing.get_context("fork").Manager() as manager:
            print(manager.list([generated.value])[0])
        shared = SharedMemory(create=True, size=1)
        shared.buf[0] = 8
        print((again := SharedMemory(shared.name)).buf[0], multiprocessing.Lock().acquire())
        shared.unlink()
        server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
        server.bind("s" * 60), server.listen(), client.connect("s" * 60)
        with sqlite3.connect("runs.db") as database, tempfile.TemporaryFile(dir="."):
            print(database.execute("create table runs as select 9").execute("select * from runs").fetchone())
        """)
    )
    assert succeeded(sh(f"{system}{DRY} job.py")).split() == ["7", "8", "True", "(9,)"]
    assert sorted(os.listdir(tmp_path)) == ["job.py", "r.json"]


@pytest.mark.parametrize("prefix", ["", "bytecode"])
def test_discarded_bytecode_is_not_worth_a_note(sh, tmp_path, prefix):
    (tmp_path / "module.py").write_text("")
    program = "import module, os; assert os.path.exists(module.__cached__)"
    done = sh(f"PYTHONDONTWRITEBYTECODE= PYTHONPYCACHEPREFIX={prefix} {DRY} -c '{program}'")
    succeeded(done)
    assert "not-saved" not in done.kinds


def test_a_write_that_cannot_be_discarded_is_refused(sh, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    done = sh(f"{DRY} sh -c 'echo 1 > pipe'")
    assert done.returncode == 3 and done.kinds[0] == "not-simulated"
    assert f"{tmp_path}/pipe" in done.stderr and "--writable pipe" in done.stderr
    assert succeeded(sh(f"cat pipe & {DRY} --writable pipe sh -c 'echo 1 > pipe'")) == "1\n"


def test_a_folder_that_the_user_may_not_write_stays_so(sh, tmp_path):
    if os.geteuid() == 0 and not has_namespaces():
        pytest.skip("root may write anywhere")
    (tmp_path / "locked").mkdir(0o555)
    done = sh(f"{AS_A_USER * (os.geteuid() == 0)}{DRY} touch locked/new")
    assert done.returncode == 1 and "Permission denied" in done.stderr


def test_the_log_of_its_output_is_kept(sh, tmp_path):
    succeeded(sh(f"{DRY} sh -c 'echo 1 >> /dev/stdout' > log"))
    assert (tmp_path / "log").read_text() == "1\n"


def test_trackers_are_turned_off(sh):
    line = "sh -c 'echo $WANDB_MODE ${MLFLOW_TRACKING_URI:-none}'"
    variables = {"WANDB_MODE": "online", "MLFLOW_TRACKING_URI": "http://127.0.0.1:1"}
    assert succeeded(sh(f"{DRY} {line}", env=variables)) == "disabled none\n"
    assert succeeded(sh(f"{RUN} {line}", env=variables)) == "online http://127.0.0.1:1\n"


def test_a_run_within_a_dry_run_keeps_only_its_report(sh, tmp_path):
    succeeded(sh(f"{DRY} devcheck run --steps 1 --writable / --json inner.json touch new"))
    assert sorted(os.listdir(tmp_path)) == ["inner.json", "r.json"]


@pytest.mark.parametrize(
    "command",
    [
        f"{PYTEST} --devcheck-shapes-only -n 1",
        f"{RUN} --shapes-only pytest -q",
    ],
    ids=["plugin", "command"],
)
def test_pytest_keeps_its_reports(command, sh, tmp_path):
    plant(tmp_path)
    before = contents(tmp_path)
    source = """
        def test(tmp_path):
            assert os.system('rm -r out; echo 1 > /dev/stderr') == 0 and torch.ones(1).cuda()
            (tmp_path / 'x').write_text('1')
    """
    done = sh(f"{command} --junitxml=results/junit.xml s.py", source)
    succeeded(done)
    assert done.kinds == ["not-saved"] and "out" in done.findings[0]["message"]
    assert 'tests="1"' in (tmp_path / "results/junit.xml").read_text()
    shutil.rmtree(tmp_path / "results")
    assert contents(tmp_path) == before
