"""The registry of patches."""

import re
import sys
import types

import pytest
from support import DEVCHECK, RUN, run, succeeded

from _devcheck.simulator import patching
from _devcheck.simulator.patching import Patch


@pytest.fixture
def missing(monkeypatch):
    """The patches that fail."""
    monkeypatch.setattr(patching, "registry", [])
    monkeypatch.setattr(patching, "_wraps", {})
    monkeypatch.setattr(patching, "on_missing", (failed := []).append)
    return failed


@pytest.fixture
def module(monkeypatch, missing):
    monkeypatch.setitem(sys.modules, "theirs", made := types.ModuleType("theirs"))
    made.word = lambda: "a"
    return made


@pytest.mark.parametrize("orders", [(0, 1), (1, 0)])
def test_the_order_of_two_wraps_is_the_stated_one(module, orders):
    for order in orders:
        Patch("theirs:word", "", order=order).wrap(lambda original, n=order: f"{original()}{n}")
    assert module.word() == "a01"
    with pytest.raises(AssertionError, match="need an order"):
        Patch("theirs:word", "").wrap(print)


def test_a_missing_attribute_is_told_and_not_made_up(module, missing):
    Patch("theirs", "").replace(gone=1, word=2)
    Patch("theirs:Gone.method", "").wrap(print)
    assert ["gone" in each.problem.lower() for each in missing] == [True, True]
    assert module.word == 2 and not hasattr(module, "gone")


def test_a_moved_module_is_told_when_its_package_is_imported(tmp_path, monkeypatch, missing):
    for path in ("moved_in/__init__.py", "moved_in/here.py", "mere_folder/notes.txt"):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).touch()
    monkeypatch.syspath_prepend(tmp_path)
    for target in ("moved_in.here", "moved_in.gone.deep", "mere_folder.gone"):
        Patch(target, "").provide(is_patched=True)
    assert missing == []
    import mere_folder  # noqa: F401
    import moved_in.here

    assert moved_in.here.is_patched
    assert [each.problem for each in missing] == ["there is no module moved_in.gone"]


def test_a_run_says_what_a_moved_target_turns_off(sh, tmp_path):
    (tmp_path / "doctest.py").write_text("class DocTestRunner: pass")
    done = sh(f"{RUN} s.py", "import doctest; torch.ones(1).cuda()")
    assert (done.returncode, done.kinds) == (0, ["unchecked"])
    assert re.match(
        r"doctest:DocTestRunner.report_unexpected_exception .* this is off: errors in doctests$",
        done.findings[0]["message"],
    )


def test_doctor_lists_them_and_each_target_exists():
    listed = succeeded(run(DEVCHECK, "doctor", "--patches"))
    assert "applied       torch.nn:Module._apply: saying where a module was moved\n" in listed
    assert len(re.findall(r"^applied +\S+: \S", listed, re.M)) > 80
