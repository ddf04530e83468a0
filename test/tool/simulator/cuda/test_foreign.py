"""Libraries that call the CUDA runtime themselves."""

import shutil

import pytest
from support import PROGRAMS, run, run_source, succeeded

pytestmark = pytest.mark.linux
LOAD = """
    import ctypes, torch
    from ctypes import byref, c_int, c_void_p
    library = ctypes.CDLL("{}")
    x = torch.arange(3.0, device="cuda:1")
"""


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = tmp_path_factory.mktemp("foreign")
    compile = ["c++", "-shared", "-fPIC", PROGRAMS / "foreign.cpp", "-o"]
    succeeded(run(*compile, folder / "libcudart.so", "-DRUNTIME"))
    succeeded(run(*compile, folder / "libmine.so", folder / "libcudart.so"))
    return LOAD.format(folder / "libmine.so")


def test_questions_are_answered_and_bytes_move(load, tmp_path):
    source = """
    device, major, y = c_int(), c_int(), torch.zeros(3, device="cuda")
    with torch.cuda.device(1):
        print(library.describe(byref(device), byref(major)), device.value, major.value)
    print(library.copy(c_void_p(y.data_ptr()), c_void_p(x.data_ptr()), 8), y.tolist())
    """
    done = run_source(tmp_path, load + source, "--gpu", "h100")
    assert succeeded(done) == "0 1 9\n0 [0.0, 1.0, 0.0]\n" and done.findings == []


@pytest.mark.parametrize(
    ("call", "words"), [("launch", "kernel launch"), ("replay", "no stand-in")]
)
def test_work_through_ctypes_ends_the_run_as_not_simulated(load, tmp_path, call, words):
    done = run_source(tmp_path, f"{load}    library.{call}()\n    print(x)\n")
    (finding,) = done.findings
    assert (done.returncode, done.stdout, finding["location"]["line"]) == (3, "", 5)
    assert finding["kind"] == "not-simulated" and f"{words} by libmine.so" in finding["message"]


SCALE = """
    def scale(x, y, threads=32, stream=0):
        library.scale(c_void_p(x.data_ptr()), c_void_p(y.data_ptr()), threads, c_void_p(stream))
"""


def test_a_wrong_device_or_stream_is_found_and_shapes_only_goes_on(load, tmp_path):
    source = """
    from _devcheck.simulator.native import is_made_up
    y, z, other = (torch.empty(3, device=1), torch.zeros(3, device=1), torch.zeros(3, device=1))
    with torch.cuda.device(1):
        scale(x, y)
        print(is_made_up(x), is_made_up(y), is_made_up(z))
        library.gather(c_void_p(x.data_ptr()), c_void_p(z.data_ptr()))
        print(is_made_up(z), is_made_up(other), (y + z).shape)
        host = torch.ones(3)
        scale(host, y)
        scale(host.pin_memory(), y)
        with torch.cuda.stream(side := torch.cuda.Stream()):
            scale(x, y, stream=side.cuda_stream)
            scale(x, y)
    library.scale(c_void_p(x.data_ptr()), None, 32, None)
    """
    done = run_source(tmp_path, load + SCALE + source, "--shapes-only", "--keep-going")
    assert done.stdout == "False True False\nTrue False torch.Size([3])\n", done.stderr
    name = "the kernel scale_kernel of libmine.so is launched on"
    assert sorted(it["message"] for it in done.findings if it["severity"] != "note") == [
        f"{name} cuda:0, but its argument 1 is on cuda:1",
        f"{name} cuda:1, but its argument 1 is on cpu",
        f"{name} the default stream, not on the current one",
    ]


def test_a_block_that_the_gpu_refuses(load, tmp_path):
    done = run_source(tmp_path, f"{load}{SCALE}    scale(x, x, threads=2048)\n")
    assert (done.returncode, [it["kind"] for it in done.findings]) == (1, ["unsupported-call"])


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_a_runtime_that_nvcc_linked_in(tmp_path):
    (tmp_path / "k.cu").write_text(
        '__global__ void k() {}\nextern "C" void launch() { k<<<1, 1>>>(); }'
    )
    succeeded(run("nvcc", "-shared", "-Xcompiler", "-fPIC", "k.cu", "-o", "libk.so", cwd=tmp_path))
    done = run_source(tmp_path, LOAD.format("./libk.so") + "    library.launch()\n")
    assert done.returncode == 3 and "launch by libk.so" in done.findings[0]["message"]
