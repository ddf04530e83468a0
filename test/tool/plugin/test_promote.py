"""--promote: tests and scripts for the CPU check their library on the GPU."""

import re
import textwrap

import pytest
from support import PYTEST, RUN, shell

# Each line that ends in a comment is where a finding belongs, of the test that the comment names.
LIBRARY = """
import numpy as np, torch
from torch import nn
TABLE = torch.arange(3.0)

def right(x): return x + torch.arange(len(x), device=x.device)
def is_on_gpu(x): return x.is_cuda
def ramp(n): return torch.arange(float(n))
def add(x, y): return x * 2 + y
def offered(x, device=None): return x + torch.ones(3, device=device)
def moved_to(x, device): return x + torch.ones(3).to(device)
def cast(x): return x if torch.is_tensor(x) else torch.from_numpy(x)
def takes_any(x, y, z): return x + cast(y) + torch.as_tensor(z)
def pick(x, table, index): return x + table[index]
def noisy(x, generator): return torch.randn(3, device=x.device, generator=generator)
def pack(x, lengths): return nn.utils.rnn.pack_padded_sequence(x, lengths.long())
def look_up(x, index): return x[index]
def build(): return nn.Sequential(nn.Linear(3, 3), nn.ReLU())
def misspelt(x): return undefined if x.is_cuda else x

def forgets(x): return x + torch.arange(3)  # factory
def forgets_in_a_helper(x): return x + ramp(3)  # helper
def legacy(x): return x + torch.FloatTensor([1, 2, 3])  # legacy
def from_numpy(x): return x + torch.from_numpy(np.ones(3))  # from_numpy
def constant(x): return x + TABLE  # constant
def downloads(x): return x + x.cpu()  # download
def to_numpy(x): return x.numpy()  # numpy
def own_layer(x): return nn.Linear(3, 3)(x)  # layer
def own_generator(x): return x.normal_(generator=torch.Generator())  # generator
def own_lengths(x): return nn.utils.rnn.pack_padded_sequence(x, (x[..., 0] == 1).sum(0))  # lengths
def integers(x): return x.long() @ x.long()  # dtype
def masked(x, mask=None):
    if mask is None: mask = torch.ones(3)
    return x * mask  # default
def compiled(x): return x - torch.ones(3)  # compiled

class Scale(nn.Module):
    def __init__(self):
        super().__init__(); self.scale = torch.ones(3)
    def forward(self, x): return x * self.scale  # attribute
class Listed(nn.Module):
    def __init__(self):
        super().__init__(); self.layers = [nn.Linear(3, 3)]
    def forward(self, x): return self.layers[0](x)  # list
class Doubling(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 2)
    backward = staticmethod(lambda ctx, grad: grad * torch.full((3,), 2))  # backward

class Shift(nn.Module):
    def __init__(self, by):
        super().__init__(); self.first = by.numpy()[0]
        self.register_buffer("by", torch.zeros(3) + by)
        self.register_buffer("ones", torch.ones(3))
    def forward(self, x): return x + self.by + self.ones
class Told(nn.Module):
    def __init__(self, device="cpu"):
        super().__init__(); self.device, self.layer = device, nn.Linear(3, 3, device=device)
    def forward(self, x): return self.layer(x) + torch.ones(3, device=self.device)
class Movable:
    def __init__(self): self.weight = torch.ones(3)
    def __call__(self, x): return x * self.weight
"""
SUITE = """
import threading, unittest, numpy as np, pytest, torch, library as lib
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from support.data import sample
CONSTANT = torch.ones(3)

@pytest.fixture
def x(): return torch.ones(3)
@pytest.fixture(scope="module")
def shared(): return nn.Linear(3, 3)
@pytest.fixture(scope="module")
def picky():
    assert torch.ones(1).device.type == "cpu"
class Net(nn.Module):
    def __init__(self):
        super().__init__(); self.layer, self.w = nn.Linear(3, 3), nn.Parameter(torch.Tensor(3))

def test_passed_makers(x, tmp_path):
    torch.save(x.cpu(), tmp_path / "x.pt")
    made = [x, CONSTANT, sample(), torch.from_numpy(np.ones(3)), torch.Tensor([1]),
            torch.LongTensor([1]), torch.as_tensor(np.ones(3)), x.type(torch.DoubleTensor),
            torch.load(tmp_path / "x.pt"), torch.distributions.Normal(0, 1).sample([2])]
    assert list(map(lib.is_on_gpu, made)) == [True] * len(made)
def test_passed_modules(shared, x):
    for module in (shared, Net(), lib.build(), lib.Shift(x)):
        assert all(each.is_cuda for each in module.state_dict().values())
def test_passed_choices(x):
    assert torch.ones(1, device="cpu").is_cpu
    assert x.cpu().is_cpu and lib.ramp(2).is_cpu and nn.Linear(1, 1, device="meta").bias.is_meta
def test_passed_seeds():
    torch.manual_seed(0); promoted = torch.rand(3)
    torch.manual_seed(0)
    assert promoted.tolist() == torch.rand(3, device="cpu").tolist()
def test_passed_training(shared):
    x = torch.ones(3, requires_grad=True)
    optimizer = torch.optim.Adam([x, *shared.parameters()])
    (shared(x) * lib.ramp(3)).sum().backward(); optimizer.step()
    assert x.grad.is_cuda
def test_passed_comparisons(x):
    np.testing.assert_allclose(lib.right(x), lib.right(x).numpy())
    torch.testing.assert_close(lib.right(x), lib.ramp(3) + 1)
    assert torch.equal(x, x.cpu()) and torch.allclose(x - lib.ramp(3), 1 - lib.ramp(3))
    assert (x.long() @ x.long()).item() == 3
def test_passed_handed_back(x): lib.add(x, lib.ramp(3))
def test_passed_device_offered(x): lib.offered(x); lib.moved_to(x, "cpu"); lib.Told()(x)
def test_passed_other_data(x): lib.takes_any(x, np.ones(3), [1, 2, 3])
def test_passed_derived(x): lib.pick(x, lib.ramp(3), torch.arange(3))
def test_passed_object(x): lib.Movable()(x)
def test_passed_kept_on_the_cpu(x): lib.build().cpu()(x); lib.Listed().cpu()(x)
def test_passed_generator(x): lib.noisy(x, torch.Generator())
def test_passed_lengths(): lengths = torch.tensor([2, 1]); lib.pack(torch.ones(2, 2, 1), lengths)
def test_passed_index_error(x):
    with pytest.raises(IndexError): lib.look_up(x, torch.tensor([5]))
@pytest.mark.parametrize("workers", [0, 1])
def test_passed_loader(workers):
    data = TensorDataset(torch.ones(2, 3))
    assert all(x.is_cuda for x, in DataLoader(data, num_workers=workers, pin_memory=True))
def test_passed_thread():
    made = []
    thread = threading.Thread(target=lambda: made.append(torch.ones(1).is_cuda))
    thread.start(); thread.join()
    assert made == [True]
@pytest.mark.devcheck_no_sync
def test_passed_without_waiting(): lib.right(torch.ones(3)); nn.Linear(1, 1)
def test_passed_compiled(x):
    assert torch.compile(lib.right, fullgraph=True, backend="eager")(x).is_cuda
def test_passed_without_tensors(): pass

def test_skipped_device(x): assert lib.right(x).device.type == "cpu"
def test_skipped_shared(shared): assert shared.weight.is_cpu and CONSTANT.is_cpu
def test_passed_after_that(shared): assert shared.weight.is_cuda and CONSTANT.is_cuda
def test_skipped_aliasing(x):
    x.numpy()[0] = 5
    assert x[0] == 5
def test_skipped_in_place(x): x.long().reshape(1, 3).addmm_(x[:1, None].long(), x[None].long())
def test_skipped_fixture(picky): pass
class Case(unittest.TestCase):
    def setUp(self): self.x = torch.ones(1)
    def test_skipped_case(self): self.assertEqual(self.x.type(), "torch.FloatTensor")

def test_failed_anywhere(x): assert lib.right(x).sum() == 0
def test_failed_branch(x): lib.misspelt(x)
def test_failed_factory(x): lib.forgets(x)
def test_failed_helper(x): lib.forgets_in_a_helper(x)
def test_failed_legacy(x): lib.legacy(x)
def test_failed_from_numpy(x): lib.from_numpy(x)
def test_failed_constant(x): lib.constant(x)
def test_failed_download(x): lib.downloads(x)
def test_failed_numpy(x): lib.to_numpy(x)
def test_failed_layer(x): lib.own_layer(x)
def test_failed_generator(x): lib.own_generator(x)
def test_failed_lengths(): lib.own_lengths(torch.ones(2, 2, 1))
def test_failed_dtype(x): lib.integers(x)
def test_failed_default(x): lib.masked(x)
def test_failed_compiled(x): torch.compile(lib.compiled, backend="eager")(x)
def test_failed_attribute(x): lib.Scale()(x)
def test_failed_list(x): lib.Listed()(x)
def test_failed_backward(x): lib.Doubling.apply(x.requires_grad_()).sum().backward()
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "library.py").write_text(LIBRARY)
    (folder / "check_it.py").write_text(SUITE)
    (folder / "support").mkdir()
    (folder / "support/data.py").write_text("import torch\ndef sample(): return torch.ones(3)")
    (folder / "support/__init__.py").touch()
    return folder


@pytest.fixture(scope="module")
def suite(project):
    options = "--devcheck-promote --devcheck-test-code support -vv -rs --tb=short"
    return shell(project, f"COLUMNS=300 {PYTEST} {options} check_it.py")


def test_each_test_ends_as_its_name_says(suite):
    ends = re.findall(r"::test_([a-z]+)(\S+) ([A-Z]+)", suite.stdout)
    assert len(ends) == SUITE.count("def test_") + 1, suite.stdout + suite.stderr
    assert [end for end in ends if end[0] != end[2].lower()] == [], suite.stdout


def test_the_findings_are_the_librarys_bugs_at_their_lines(suite):
    lines = enumerate(LIBRARY.splitlines(), 1)
    expected = {(line.split("# ")[1], "library.py", n) for n, line in lines if "# " in line}
    assert expected == {
        (test.partition("test_failed_")[2], *each["location"].values())
        for each in suite.findings
        for test in each["tests"]
    }


def test_the_summary_counts_the_tests_and_a_skip_gives_its_reason(suite):
    count, skipped = SUITE.count("def test_") + 1, SUITE.count("def test_skipped")
    summary = rf"{count - 1} of {count} tests reached the GPU, \d+ of them in the library's code; "
    assert re.search(f"{summary}{skipped} skipped for assuming the CPU", suite.stdout)
    assert "assumes the CPU: it passes there, but not on the GPU: AssertionError" in suite.stdout


def test_a_script_is_promoted_by_the_projects_setting(project):
    script = """
        import library
        x = torch.ones(3)
        print(library.right(x).numpy(), (x + library.ramp(3)).device)
        library.forgets(x); library.constant(x)"""
    (project / "script").mkdir()
    (project / "script/pyproject.toml").write_text("[tool.devcheck]\npromote = true")
    done = shell(project / "script", f"PYTHONPATH=$PYTHONPATH:.. {RUN} --keep-going s.py", script)
    assert (done.returncode, done.stdout) == (1, "[1. 2. 3.] cuda:0\n"), done.stderr
    assert done.kinds == ["device-mismatch"] * 2


def test_a_script_with_no_library_is_told_so_and_is_not_blamed(sh):
    script = textwrap.dedent("""
        x = torch.ones(1, 1).long()
        x.addmm_(x.clone(), x.clone())""")
    done = sh(f"{RUN} --promote s.py", script)
    assert (done.returncode, done.kinds) == (3, ["not-simulated", "unchecked"]), done.stderr
    assert "assumes the CPU" in done.stderr and "`user-code`" in done.stderr
