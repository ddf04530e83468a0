"""--gpu: what each profile reports, and what it refuses."""

import pytest
from support import DEVCHECK, devcheck_run, python, run, succeeded

from _devcheck.support import gpus

PROBE = """
import torch, torch.nn.functional as F
from torch.nn.attention import SDPBackend

def works(call):
    try:
        return call() is not None
    except torch.OutOfMemoryError:
        return False
    except RuntimeError as error:
        assert "compute capability" in str(error), error
        return False

gpu, one = torch.cuda.get_device_properties(0), torch.ones((), device="cuda")
q, eight = torch.ones(1, 1, 8, 8).cuda(), torch.ones(16, 16).cuda().to(torch.float8_e4m3fn)
print(gpu.name.partition(" (")[0], gpu.total_memory >> 30, gpu.shared_memory_per_block_optin >> 10)
print(*(SDPBackend(torch._fused_sdp_choice(*[x] * 3)).name for x in (q.half(), q.bfloat16())))
print(
    torch.cuda.is_bf16_supported(including_emulation=False),
    works(lambda: torch._scaled_mm(eight, eight.t(), one, one, out_dtype=torch.half)),
    works(lambda: [torch.empty(2**28, device="cuda") for _ in range(17)]),
)
"""


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("t4", ["Tesla T4 14 64", "EFFICIENT_ATTENTION MATH", "False False False"]),
        (
            "rtx-4090",
            ["NVIDIA GeForce RTX 4090 23 99", "FLASH_ATTENTION FLASH_ATTENTION", "True True True"],
        ),
        (
            "H100",
            ["NVIDIA H100 80GB HBM3 79 227", "CUDNN_ATTENTION CUDNN_ATTENTION", "True True True"],
        ),
        (
            None,
            ["NVIDIA A100-SXM4-80GB 79 163", "FLASH_ATTENTION FLASH_ATTENTION", "True False True"],
        ),
    ],
)
def test_a_profile_decides_what_runs(name, expected):
    assert (
        succeeded(devcheck_run(*["--gpu", name] * bool(name), "-c", PROBE)).splitlines() == expected
    )


def test_it_is_a_setting_and_an_argument(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.devcheck]\ngpu = "b200"\nmemory = "1G"\n')
    show = "print(torch.cuda.get_device_capability(), torch.cuda.mem_get_info()[1] >> 30)"
    assert succeeded(devcheck_run("-c", f"import torch; {show}", cwd=tmp_path)) == "(10, 0) 1\n"
    program = f"import torch, torch_devcheck; torch_devcheck.simulate(gpu='l4'); {show}"
    assert succeeded(python("-c", program, cwd=tmp_path)) == "(8, 9) 1\n"


@pytest.mark.parametrize("name", ["RTX 4090", "rtx_4090", "Rtx4090", "NVIDIA GeForce RTX 4090"])
def test_case_and_separators_do_not_matter(name):
    assert gpus.find(name).name == "RTX 4090"


@pytest.mark.parametrize(
    "command", [["run", "--gpu", "A1", "x.py"], ["audit", "--gpu", "A1", "m:f"]]
)
def test_an_unknown_name_lists_the_known_ones(command):
    done = run(DEVCHECK, *command)
    assert (
        done.returncode == 2
        and f"unknown GPU 'A1'; the GPUs are {', '.join(gpus.GPUS)}" in done.stderr
    )
