"""Warnings fail a run or a test only under --fail-on warning, and can be known or ignored."""

from support import PYTEST, RUN

OVERFLOW = "print(torch.full((1,), 300.0, device='cuda').half().square().item())"


def test_a_run(sh, tmp_path):
    done = sh(f"{RUN} s.py && cp r.json known.json", OVERFLOW)
    assert (done.returncode, done.kinds) == (0, ["half-precision"])
    assert sh("devcheck report --fail-on warning known.json").returncode == 1
    assert sh(f"{RUN} --fail-on warning s.py").returncode == 1
    assert sh(f"{RUN} --fail-on warning --baseline known.json s.py").returncode == 0
    for option in ("--ignore half-precision", "--no-value-checks"):
        done = sh(f"{RUN} --fail-on warning {option} s.py")
        assert (done.returncode, done.kinds, done.stdout) == (0, [], "inf\n")
    assert "expected error or warning" in sh(f"{RUN} --fail-on note s.py").stderr


def test_each_test_that_meets_it_fails(sh, tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.devcheck]\nfail-on = "warning"\n')
    tests = f"""
    def test_a(): {OVERFLOW}
    def test_b(): test_a()
    def test_c(): assert torch.ones(1).cuda()
    """
    done = sh(f"{PYTEST} s.py", tests)
    assert done.returncode == 1 and "2 failed, 1 passed" in done.stdout


def test_values_that_are_made_up_get_no_warning(sh):
    program = """
    for large in (torch.empty(2**20, device='cuda'), torch.full((2**20,), 300.0, device='cuda')):
        print(large.half().square().sum().item(), large[:2].half().square().tolist())
    """
    assert set(sh(f"{RUN} --shapes-only s.py", program).kinds) == {"made-up-value"}
