"""What a race does to a run, to a test, and to a program that has no report."""

import pytest
from support import PYTEST, RUN

RACE = """
    def test_it():
        x = torch.ones(2, device="cuda")
        with torch.cuda.stream(torch.cuda.Stream()):
            x += 1
        print("carried on")
"""


@pytest.mark.parametrize(
    ("command", "status", "kinds"),
    [
        (f"{RUN} --exit-zero", 0, ["stream-race"]),
        (f"{RUN} --no-races", 0, []),
        (f"{PYTEST} -s", 1, ["stream-race"]),
    ],
)
def test_the_program_carries_on(sh, command, status, kinds):
    done = sh(f"{command} s.py", RACE + "    if __name__ == '__main__': test_it()")
    assert (done.returncode, done.kinds) == (status, kinds) and "carried on" in done.stdout


def test_under_simulate_it_warns_at_once(sh):
    start = "    import torch_devcheck; torch_devcheck.simulate(); sys.stderr = sys.stdout"
    done = sh("python s.py", f"{start}{RACE}    test_it()")
    warning, _, rest = done.stdout.partition("carried on")
    assert done.returncode == 0 and "s.py:6: UserWarning: devcheck: error[stream-race]" in warning
    assert rest == "\n"
