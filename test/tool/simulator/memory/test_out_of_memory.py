"""What the finding says of who holds the memory."""

import gc

import pytest
import torch
from torch import nn

pytestmark = pytest.mark.simulated
MIB = 2**20


def take(mebibytes):
    return torch.empty(mebibytes * MIB, dtype=torch.uint8, device="cuda")


@pytest.fixture(autouse=True)
def room_for_200_mib():
    gc.collect()
    torch.cuda.init()
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    limit = torch.cuda.memory_reserved() + 200 * MIB
    torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info()[1])
    yield
    torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.fixture
def shortage(finding_of):
    def run(job):
        finding = finding_of(torch.OutOfMemoryError, job, match="^CUDA out of memory. Tried to")
        assert finding.kind == "out-of-memory"
        return finding

    return run


def test_results_that_are_collected_grow(shortage):
    def job():
        outputs = []
        while True:
            outputs.append(take(12))

    finding = shortage(job)
    assert "tensors, as outputs[*], growing with every pass" in finding.related[0].role
    assert finding.related[0].place.source.startswith("return torch.empty(")
    assert "adds up" in finding.hint


def test_what_each_step_leaves_grows_without_a_name(shortage):
    def job(_hidden=[]):  # noqa: B006
        weight = torch.ones(1, device="cuda", requires_grad=True)
        try:
            while True:
                _hidden.append(take(12))
                weight.sum().backward()
        finally:
            _hidden.clear()

    role = shortage(job).related[0].role
    assert "growing with every step" in role and " as " not in role


def test_one_deep_forward_pass_does_not_grow(shortage):
    def job():
        x = torch.ones(2**18, 8, device="cuda")
        for layer in nn.Sequential(*(nn.LayerNorm(8) for _ in range(40))).cuda():
            x = layer(x)

    finding = shortage(job)
    assert "autograd graph of x" in finding.related[0].role
    assert "growing" not in str(finding.related) and "smaller batch" in finding.hint


def test_a_model_and_its_optimizer_are_named(shortage):
    def job():
        model = nn.ModuleList(nn.Linear(1024, 1024, bias=False) for _ in range(16)).cuda()
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(2):
            for parameter in model.parameters():
                parameter.grad = torch.zeros_like(parameter)
            optimizer.step()

    finding = shortage(job)
    names = {each.role.split(", ")[1] for each in finding.related}
    assert names == {"as model.*.weight", "as model.*.weight.grad", "as optimizer.state[*]"}
    assert "growing" not in str(finding.related) and "model's own state" in finding.hint


def test_fragmentation_and_its_cure(shortage):
    def job():
        take(190)
        pieces = [take(38) for _ in range(5)]
        del pieces[::2]
        return take(60)

    finding = shortage(job)
    assert "lost to fragmentation" in finding.message and "expandable_segments" in finding.hint
    gc.collect()  # the traceback holds the pieces
    torch.cuda.empty_cache()
    torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
    try:
        assert len(job()) == 60 * MIB
        torch.cuda.set_per_process_memory_fraction(1.0)
        for pool in [torch.cuda.MemPool() for _ in range(300)]:  # each with a range of addresses
            with torch.cuda.use_mem_pool(pool):
                take(1)
    finally:
        torch._C._accelerator_setAllocatorSettings("expandable_segments:False")
        torch.cuda.empty_cache()


def test_the_explanation_keeps_nothing_alive():
    def attempt(batch):
        x = take(batch)
        return len(x) + len(take(batch))

    before, batch = torch.cuda.memory_allocated(), 160
    gc.disable()
    try:
        while True:
            try:
                attempt(batch)
                break
            except torch.OutOfMemoryError:
                batch //= 2
        assert (batch, torch.cuda.memory_allocated()) == (80, before)
    finally:
        gc.enable()


def test_an_emulations_result_counts_and_its_temporaries_do_not(shortage):
    a, b = (torch.ones(size, 8192, dtype=torch.half, device="cuda") for size in (1, 8192))
    assert torch.mm(a, b, torch.float32)[0, 0] == 8192  # by way of 256 MiB
    column = torch.ones(8192, 1, dtype=torch.half, device="cuda")
    assert "256.00 MiB more" in shortage(lambda: torch.mm(column, a, torch.float32)).message


def test_a_write_that_runs_out_changes_nothing():
    target, rest = torch.zeros(30 * MIB, dtype=torch.half, device="cuda"), take(100)
    with pytest.raises(torch.OutOfMemoryError):
        target.copy_(torch.ones(30 * MIB), non_blocking=True)  # converted on the device
    del rest
    assert not target.any()
