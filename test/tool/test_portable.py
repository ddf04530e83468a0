"""What the portable platform lacks, it says. These need no portable build of the simulator."""

PORTABLE = {"DEVCHECK_PORTABLE": "1"}
RUN = "devcheck run --json r.json"


def test_a_dry_run_does_not_start(sh, tmp_path):
    done = sh(f"{RUN} --steps 1 touch made", env=PORTABLE)
    assert done.returncode == 2 and "only Linux has the means" in done.stderr
    assert not (tmp_path / "made").exists()
    assert sh(f"{RUN} --steps 1 --writable / touch made", env=PORTABLE).returncode == 0


def test_a_python_outside_the_run_may_have_used_torch(sh):
    done = sh(f"{RUN} env -i $(which python) -c 'import time; time.sleep(2)'", env=PORTABLE)
    assert done.kinds == ["unchecked"] and "may have used torch" in done.stderr


def test_an_orphan_is_ended_with_a_program_that_failed(sh):
    done = sh(f"{RUN} sh -c 'sleep 600 & exit 4'", env=PORTABLE, timeout=60)
    assert done.returncode == 4
