import importlib.metadata
import re
import sys

import pytest
import torch
from support import DEVCHECK, PYTEST, RUN, python, run, succeeded

from _devcheck.session import options
from _devcheck.session.settings import Settings

both_ways = pytest.mark.parametrize(
    "command", [[DEVCHECK], [sys.executable, "-m", "torch_devcheck"]], ids=["script", "module"]
)


@pytest.fixture
def no_compiler(tmp_path, tmp_path_factory):
    # Other flags also rule out a binary that was built ahead of time.
    folders = {"TORCH_EXTENSIONS_DIR": tmp_path, "XDG_CACHE_HOME": tmp_path}
    folders["CCACHE_DIR"] = tmp_path_factory.mktemp("ccache")  # which nvcc's probe may start
    yield {"CXX": "absent", "DEVCHECK_CXXFLAGS": "-DUNBUILT", **folders}
    assert list(tmp_path.iterdir()) == []


@both_ways
def test_help_does_not_import_torch(command, no_compiler):
    done = run(*command, "--help", env={**no_compiler, "PYTHONPROFILEIMPORTTIME": 1})
    assert "doctor" in succeeded(done)
    assert "argparse" in done.stderr and " torch\n" not in done.stderr


@both_ways
def test_doctor_says_what_is_missing(command, no_compiler):
    done = run(*command, "doctor", env=no_compiler)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "missing: no C++ compiler" in done.stdout
    assert "not built, and cannot be without: compiler" in done.stdout


def test_build_fails_in_one_message(no_compiler):
    done = run(DEVCHECK, "build", env=no_compiler)
    assert done.returncode == 1
    assert done.stderr.count("no C++ compiler") == 1 and "Traceback" not in done.stderr


def test_doctor_names_what_build_built():
    path = succeeded(run(DEVCHECK, "build")).split()[1]
    assert f"for torch {torch.__version__}: {path}" in succeeded(run(DEVCHECK, "doctor"))


def test_importing_is_light_and_leaves_cuda_alone():
    program = """
import sys, torch
before, modules = dict(vars(torch.cuda)), set(sys.modules)
import torch_devcheck
assert vars(torch.cuda) == before and not torch.cuda.is_initialized()
print(*set(sys.modules) - modules)
"""
    imported = succeeded(python("-c", program)).split()
    assert not {"torch._dynamo", "torch.utils.cpp_extension", "sympy"} & set(imported)


@both_ways
def test_version(command, no_compiler):
    version = importlib.metadata.version("torch_devcheck")
    assert succeeded(run(*command, "--version", env=no_compiler)) == f"devcheck {version}\n"


def test_help_is_grouped_by_task_and_every_switch_can_be_turned_off():
    text = succeeded(run(DEVCHECK, "run", "--help"))
    assert len(re.findall(r"^\w.*:$", text, re.M)) >= 5
    for key in options.keys_of("run"):
        if isinstance(getattr(Settings(), key.replace("-", "_")), bool):
            assert f"--no-{key.replace('_', '-')}" in text


def test_a_no_form_overrides_the_settings_file(sh, tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.devcheck]\nkeep-going = true\n")
    source = "def test():\n    BUG\n    BUG\ntest() if __name__ == '__main__' else 0"
    assert sh(f"{RUN} s.py", source).lines == [3, 4]
    assert sh(f"{RUN} --no-keep-going s.py").lines == [3]
    assert sh(f"{PYTEST} --devcheck-no-keep-going s.py").lines == [3]


@pytest.mark.parametrize(
    ("source", "is_noted"), [("pass", True), ("print('--keep-going' in sys.argv)", False)]
)
def test_an_option_after_the_script_is_noted_unless_the_script_knows_it(sh, source, is_noted):
    done = sh("devcheck run s.py --keep-going", source)
    assert ("--keep-going went to the program" in done.stderr) == is_noted
