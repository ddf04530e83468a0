import json

import pytest
import torch
from support import assert_expected_inline, without_usage

SUITE = """
    import unittest, pytest, torch

    def mix():
        return torch.ones(2, device="cuda") + torch.ones(2)

    @pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
    def test_gated():
        assert torch.ones(2, device="cuda").sum() == 2

    def test_bug():
        mix()

    def test_numpy():
        torch.ones(2, device="cuda").numpy()

    def test_expected():
        with pytest.raises(RuntimeError, match="same device"):
            mix()

    def test_handle():
        torch.cuda.current_blas_handle()

    class Cases(unittest.TestCase):
        def test_expected(self):
            self.assertRaises(RuntimeError, mix)

        def test_bug(self):
            mix()

        def test_handle(self):
            torch.cuda.current_blas_handle()
"""


def summary(result):
    lines = result.outlines
    first = next(n for n, line in enumerate(lines) if "devcheck (simulated CUDA)" in line)
    last = max(n for n, line in enumerate(lines) if line.startswith("devcheck: "))
    return without_usage("\n".join(lines[first + 1 : last + 1]))


@pytest.mark.parametrize("options", [[], ["-n2"], ["--devcheck-keep-going", "-n2"]], ids=str)
def test_a_suite(pytester, options):
    pytester.makeconftest("import torch; assert torch.cuda.device_count() == 3")
    pytester.makepyprojecttoml("[tool.pytest.ini_options]\n[tool.devcheck]\ndevices = 3")
    pytester.makepyfile(test_suite=SUITE)
    reports = ["--devcheck-json=report.json", "--junitxml=junit.xml"]
    result = pytester.runpytest_subprocess("--devcheck", *reports, *options)
    result.assert_outcomes(passed=3, failed=3, skipped=2)
    assert summary(result).endswith("devcheck: 2 errors; 2 skipped as not simulated")
    findings = json.loads((pytester.path / "report.json").read_text())["findings"]
    assert sorted(sorted(each["tests"]) for each in findings) == [
        ["test_suite.py::Cases::test_bug", "test_suite.py::test_bug"],
        ["test_suite.py::test_numpy"],
    ]
    junit = (pytester.path / "junit.xml").read_text()
    assert (
        "NumPy reads host memory" in junit
        and "not simulated: torch._C._cuda_getCurrentBlas" in junit
    )


def test_strict(pytester):
    pytester.makepyfile(test_suite=SUITE)
    result = pytester.runpytest_subprocess("--devcheck", "--devcheck-strict", "-k", "handle")
    result.assert_outcomes(failed=2, deselected=6)


def test_a_bad_option_is_a_usage_error(pytester):
    result = pytester.runpytest_subprocess("--devcheck", "--devcheck-memory=lots")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*--devcheck-memory: expected a size*"])


def test_the_fixture_and_default_cpu(pytester):
    pytester.makepyfile(
        test_generic="""
        import torch

        def test_twin(devcheck_device):
            expected = torch.ones(2)
            assert torch.equal(torch.ones(2).to(devcheck_device).cpu(), expected)

        def test_compares(devcheck_device):
            expected = torch.ones(2)
            torch.testing.assert_close(torch.ones(2, device=devcheck_device), expected)

        def test_forgets(devcheck_device):
            assert torch.zeros(2).sum() == 0
        """
    )
    result = pytester.runpytest_subprocess("--devcheck")
    result.assert_outcomes(passed=7, failed=2)
    assert_expected_inline(
        summary(result),
        """\
test_generic.py::test_compares[cuda:0], test_generic.py::test_compares[cuda:1]
error[device-mismatch] test_generic.py:9: The values for attribute 'device' do not match: cuda:0 != cpu (2 times)
    torch.testing.assert_close(torch.ones(2, device=devcheck_device), expected)
  `expected` is float32[2], made at test_generic.py:8
    expected = torch.ones(2)
  hint: torch.ones() has no device=, so it made a CPU tensor; pass the other tensors' device

warning[default-cpu] test_generic.py:8: this test takes devcheck_device, but makes a tensor on the default CPU (2 times)
    expected = torch.ones(2)
  hint: pass device=devcheck_device

test_generic.py::test_forgets[cuda:0], test_generic.py::test_forgets[cuda:1]
warning[default-cpu] test_generic.py:12: this test takes devcheck_device, but makes a tensor on the default CPU (2 times)
    assert torch.zeros(2).sum() == 0
  hint: pass device=devcheck_device

devcheck: 1 error, 2 warnings""",
    )


def test_markers(pytester):
    pytester.makepyfile(
        """
        import pytest, torch

        @pytest.mark.devcheck_real_cuda
        def test_real(): assert False

        @pytest.mark.devcheck_devices(3)
        def test_three(): assert False

        @pytest.mark.devcheck_devices(2)
        @pytest.mark.devcheck_no_sync
        def test_quiet(): torch.ones(2, device="cuda:1").sum()

        @pytest.mark.devcheck_no_sync
        def test_waits(): torch.ones(2, device="cuda").sum().item()
        """
    )
    result = pytester.runpytest_subprocess("--devcheck", "--strict-markers")
    result.assert_outcomes(passed=1, failed=1, skipped=2)
    assert "error[host-sync]" in summary(result)


def test_state_leak(pytester):
    pytester.makepyfile(
        test_state="""
        import pytest, torch

        def test_leaks():
            torch.cuda.set_device(1)
            torch.set_default_device("cuda")
            torch.cuda.set_sync_debug_mode("error")

        def test_twin():
            assert torch.ones(1).is_cpu and torch.ones(1).cuda().get_device() == 0

        class TestOnPurpose:
            @pytest.fixture(scope="class", autouse=True)
            def second(self):
                with torch.cuda.device(1):
                    yield

            @pytest.mark.parametrize("again", [0, 1])
            def test_kept(self, again):
                assert torch.cuda.current_device() == 1
        """
    )
    result = pytester.runpytest_subprocess("--devcheck")
    result.assert_outcomes(passed=4)
    assert_expected_inline(
        summary(result),
        """\
test_state.py::test_leaks
warning[state-leak] test_state.py:3: test_leaks left the current CUDA device at 1 and the default device at cuda and the sync debug mode at 2; it has been restored

devcheck: 1 warning""",
    )


def test_a_host_access_ends_the_run_with_its_report(pytester):
    pytester.makepyfile(
        "import ctypes, torch\n"
        "def test_reads():\n"
        "    x = torch.ones(2, device='cuda')\n"
        "    ctypes.string_at(x.data_ptr())"
    )
    result = pytester.runpytest_subprocess("--devcheck", "--devcheck-json=report.json")
    assert result.ret == 1 and "error[host-access]" in result.stderr.str()
    assert json.loads((pytester.path / "report.json").read_text())["stopped_early"]


def test_unused_it_imports_nothing_heavy(pytester):
    pytester.makepyfile(
        "import sys\n"
        "def test_light():\n"
        "    assert '_devcheck.plugin' in sys.modules\n"
        "    assert not {'torch', 'torch_devcheck'} & set(sys.modules)"
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


@pytest.mark.skipif(torch.cuda.device_count() > 0, reason="there is a GPU")
def test_the_fixture_without_the_simulator(pytester):
    pytester.makepyfile("def test_any(devcheck_device): assert devcheck_device.type == 'cpu'")
    pytester.runpytest_subprocess().assert_outcomes(passed=1, skipped=1)


def test_a_tensor_is_not_named_after_pytests_temporaries(pytester):
    pytester.makepyfile("""
        import torch

        def test_bug():
            assert (torch.ones(2) + torch.ones(2, device="cuda")).all()
    """)
    text = summary(pytester.runpytest_subprocess("--devcheck"))
    assert "error[device-mismatch]" in text and "@py_assert" not in text
