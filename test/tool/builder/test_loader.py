"""The build and load machinery, driven on a tiny library so that each build takes seconds."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
from support import environment, python, succeeded

from _devcheck.support import platform

LOAD = """
import ctypes, pathlib, sys
import torch
from _devcheck.builder import library, loader
tiny = library.Library("tiny", "tiny", ("src",), (), root=pathlib.Path(sys.argv[1]))
loader.PREBUILT_FOLDER = tiny.root / "prebuilt"
{before}
binary = loader.load(tiny)
print(ctypes.CDLL(str(binary.path)).answer(), binary.route, binary.path)
"""
SOURCE = '#include "answer.h"\nextern "C" [[gnu::visibility("default")]] int answer() { return N; }'


class Project:
    def __init__(self, root):
        self.root, self.cache = root, root / "cache" / "torch_devcheck"
        (root / "src").mkdir()
        (root / "src" / "tiny.cpp").write_text(SOURCE)
        self.set_answer(42)

    def set_answer(self, answer):
        (self.root / "src" / "answer.h").write_text(f"#define N {answer}\n")

    def environment(self, changes):
        folders = {"TORCH_EXTENSIONS_DIR": self.cache.parent, "XDG_CACHE_HOME": self.root / "xdg"}
        return {**folders, **changes}

    def load(self, before="", **env):
        return python("-c", LOAD.format(before=before), self.root, env=self.environment(env))

    def start(self, **env):
        return subprocess.Popen(
            [sys.executable, "-c", LOAD.format(before=""), self.root],
            env=environment(**self.environment(env)),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def script(self, name, body):
        path = self.root / name
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return path


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_a_build_is_announced_and_its_result_needs_no_tools(project):
    first = project.load()
    assert succeeded(first).startswith("42 JIT")
    assert "building tiny for torch" in first.stderr and "built tiny in" in first.stderr
    second = project.load(PATH="", CXX="absent")
    assert (second.stdout, second.stderr) == (first.stdout, "")

    project.set_answer(7)
    assert succeeded(project.load()).startswith("7 JIT")


def test_another_torch_gets_another_binary(project):
    path = succeeded(project.load()).split()[-1]
    upgraded = project.load("torch.__version__ = '9.9.9'")
    assert path not in succeeded(upgraded) and "for torch 9.9.9" in upgraded.stderr


def test_a_prebuilt_binary_is_opened_only_by_its_own_torch(project):
    built = succeeded(project.load()).split()[-1]
    (project.root / "prebuilt").mkdir()
    os.rename(built, project.root / "prebuilt" / "tiny.so")
    stamp = succeeded(project.load("import json; print(json.dumps(tiny.stamp())); sys.exit()"))
    record = {"stamp": json.loads(stamp), "architectures": ""}
    (project.root / "prebuilt" / "tiny.stamp.json").write_text(json.dumps(record))
    assert "42 ahead of time" in succeeded(project.load(CXX="absent"))

    upgraded = project.load(
        "torch.__version__ = '9.9.9'; import atexit; atexit.register(lambda: print(*torch.ops."
        "loaded_libraries))"
    )
    assert "42 JIT" in succeeded(upgraded) and "prebuilt/" not in upgraded.stdout
    assert "skipped the prebuilt tiny.so: it was built for torch 2." in upgraded.stderr


def test_a_wheels_binary_serves_its_torch_on_any_patch_version_of_python(project):
    carry = (
        "import json, shutil; (folder := loader.wheel_folder(tiny.stamp())).mkdir(parents=True); "
        "shutil.move(loader.load(tiny).path, folder / 'tiny.so'); "
        "record = json.dumps({'stamp': tiny.stamp(), 'architectures': ''}); "
        "(folder / 'tiny.stamp.json').write_text(record); print(library.SIM.stamp()); sys.exit()"
    )
    stamp = succeeded(project.load(carry))
    assert "cpython-3" in stamp and sys.version.split()[0] not in stamp
    assert "42 ahead of time" in succeeded(project.load(PATH="", CXX="absent"))
    other = project.load("torch.__version__ = '9.9.9'", CXX="absent")
    assert other.returncode and "this wheel carries tiny for torch 2." in other.stderr


def test_four_processes_share_one_build(project):
    processes = [project.start() for _ in range(4)]
    outputs = [process.communicate(timeout=300) for process in processes]
    assert [out.split()[0] for out, _ in outputs] == ["42"] * 4
    assert sum("built tiny" in err for _, err in outputs) == 1


def test_a_killed_build_does_not_block_the_next(project):
    started = project.root / "started"
    slow = project.script(
        "slow-c++", f'case "$*" in *tiny.cpp*) touch {started}; sleep 20; exit 1;; esac\nc++ "$@"'
    )
    process = project.start(CXX=slow)
    while not started.exists():
        assert process.poll() is None, process.communicate()
        time.sleep(0.05)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert list(project.cache.glob("*.work-*")) and not list(project.cache.glob("*.so"))
    assert succeeded(project.load()).startswith("42")
    assert not list(project.cache.glob("*.work-*"))


def test_ninja_is_found_in_an_unactivated_environment(project):
    tools = project.root / "bin"
    tools.mkdir()
    for name in set(os.listdir("/usr/bin")) - {"ninja", "ninja-build"}:
        (tools / name).symlink_to(f"/usr/bin/{name}")
    assert succeeded(project.load(PATH=tools)).startswith("42")


def test_an_unwritable_home_falls_back_to_a_temporary_folder(project):
    # Below a file, so that not even root can write there.
    home = project.root / "src" / "tiny.cpp" / "home"
    done = project.load(HOME=home, XDG_CACHE_HOME=None, TORCH_EXTENSIONS_DIR=None, CCACHE_DISABLE=1)
    answer, _, path = succeeded(done).split()
    assert answer == "42" and not os.path.exists(os.path.dirname(path))
    assert "Set TORCH_EXTENSIONS_DIR" in done.stderr


def test_a_cache_that_others_can_write_is_not_loaded_from(project):
    succeeded(project.load())
    project.cache.chmod(0o777)
    assert str(project.root / "xdg") in succeeded(project.load())


def test_a_damaged_entry_is_rebuilt(project):
    with open(succeeded(project.load()).split()[-1], "w") as binary:
        binary.write("damaged")
    done = project.load()
    assert succeeded(done).startswith("42") and "does not load" in done.stderr


def test_a_missing_or_old_compiler_gets_one_message(project):
    old = project.script("old-c++", "exit 1")
    for compiler, message in [("absent", "no C++ compiler"), (old, "cannot compile C++20")]:
        stderr = project.load(CXX=compiler).stderr
        assert stderr.count(message) == stderr.count("Traceback") == 1
        assert platform.COMPILER_ADVICE in stderr and not project.cache.exists()


def test_a_failure_is_remembered_with_its_log(project):
    project.set_answer("nonsense")
    stderr = project.load("try: loader.load(tiny)\nexcept ImportError: pass").stderr
    assert stderr.count("building tiny") == 1
    (log,) = project.cache.glob("*.log")
    assert str(log) in stderr and "nonsense" in stderr


def test_a_second_copy_is_refused_before_it_is_opened(project):
    done = project.load("torch.library.define('tiny::op', '() -> ()')")
    assert "torch.ops.tiny is already defined" in done.stderr and not project.cache.exists()
