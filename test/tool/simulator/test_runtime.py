"""torch.cuda and torch.accelerator."""

import concurrent.futures
import gc

import pytest
import torch
from devices import LAST, LAST_INDEX

from torch_devcheck import NotSimulatedError

pytestmark = pytest.mark.cuda


@pytest.mark.cuda(devices=2)
def test_the_current_device_is_per_thread():
    with torch.cuda.device(1), concurrent.futures.ThreadPoolExecutor(1) as pool:
        assert torch.ones(1).cuda().get_device() == torch.accelerator.current_device_index() == 1
        assert pool.submit(lambda: torch.ones(1).cuda().get_device()).result() == 0
    assert torch.accelerator.current_accelerator().type == "cuda"


@pytest.mark.simulated
def test_a_device_that_does_not_exist():
    for use in (lambda: torch.cuda.set_device(2), lambda: torch.ones(1).to("cuda:2")):
        with pytest.raises(torch.AcceleratorError, match="invalid device ordinal"):
            use()


def test_streams_and_events():
    stream, start, end = (
        torch.cuda.Stream(LAST_INDEX, priority=-1),
        *(torch.cuda.Event(True) for _ in "ab"),
    )
    with torch.cuda.stream(stream):
        assert torch.cuda.current_stream() == stream != torch.cuda.default_stream()
        assert (torch.cuda.current_device(), stream.priority) == (LAST_INDEX, -1)
        start.record()
        x = torch.ones(3, device="cuda", requires_grad=True)
        x.record_stream(stream)
        loss = (x * 2).sum()
        end.record()
    torch.cuda.current_stream(LAST_INDEX).wait_stream(stream)
    loss.backward()
    end.synchronize()
    torch.cuda.synchronize()
    assert start.elapsed_time(end) >= 0 and end.query() and stream.query()
    assert torch.cuda.current_stream(LAST_INDEX) == torch.cuda.default_stream(LAST_INDEX)
    assert isinstance(stream.record_event(), torch.cuda.Event) and stream in {stream}


def test_generators():
    def draw(device, **options):
        return torch.rand(4, device=device, **options).tolist()

    torch.manual_seed(3)
    host_state, state = torch.get_rng_state(), torch.cuda.get_rng_state(LAST_INDEX)
    first, second = draw(LAST), draw(LAST)
    assert first != second and draw("cuda:0") == first
    assert torch.equal(torch.get_rng_state(), host_state)
    assert state.view(torch.int64).tolist() == [3, 0] and torch.cuda.initial_seed() == 3
    torch.cuda.set_rng_state(state, LAST_INDEX)
    with torch.random.fork_rng([LAST_INDEX]):
        assert draw(LAST) == first
    assert [draw(LAST), draw(LAST)] == [first, second]
    assert draw(LAST, generator=torch.Generator("cuda").manual_seed(3)) == first


def test_the_graphsafe_methods_share_a_state_and_a_clone_copies_it():
    first = torch.Generator("cuda").manual_seed(3)
    shared, cloned, other = (
        first.graphsafe_get_state(),
        first.clone_state(),
        torch.Generator("cuda"),
    )
    other.graphsafe_set_state(shared)
    drawn = torch.rand(4, device="cuda", generator=other)
    assert first.get_offset() == other.get_offset() > cloned.get_offset()
    assert torch.equal(torch.rand(4, device="cuda", generator=cloned), drawn)
    with pytest.raises(RuntimeError, match="Expected a CUDA Generator"):
        first.graphsafe_set_state(torch.Generator())


@pytest.mark.skipif(not hasattr(torch.Generator, "philox_state"), reason="added in torch 2.14")
def test_a_kernel_reserves_random_numbers_in_fours():
    generator = torch.Generator("cuda").manual_seed(2**64 - 1)
    reserved = [torch.cat(generator.philox_state(5)).tolist() for _ in range(2)]
    assert reserved == [[-1, 0, 0], [-1, 8, 0]] and generator.get_offset() == 16


def test_later_draws_are_well_distributed():
    torch.manual_seed(0)
    draws = torch.stack([torch.rand((), device="cuda") for _ in range(4000)])
    assert (
        abs(draws.mean() - 0.5) < 0.02
        and abs(torch.stack([draws[1:], draws[:-1]]).corrcoef()[0, 1]) < 0.06
    )


def test_memory_statistics():
    gc.collect()
    torch.cuda.init()
    torch.cuda.reset_peak_memory_stats(LAST_INDEX)
    before = torch.cuda.memory_allocated(LAST_INDEX)
    x = torch.empty(1000, device=LAST)
    assert (
        torch.cuda.memory_allocated(LAST_INDEX)
        == torch.accelerator.memory_allocated(LAST_INDEX)
        == before + 4096
    )
    del x
    torch.cuda.empty_cache()
    assert (
        torch.cuda.memory_allocated(LAST_INDEX),
        torch.cuda.max_memory_allocated(LAST_INDEX),
    ) == (
        before,
        before + 4096,
    )
    free, total = torch.cuda.mem_get_info(LAST_INDEX)
    assert 0 < free <= total == torch.cuda.get_device_properties(LAST_INDEX).total_memory
    assert "Allocated memory" in torch.cuda.memory_summary(LAST_INDEX)
    with pytest.raises(torch.OutOfMemoryError, match="CUDA out of memory"):
        torch.empty(2**42, device="cuda")


def test_pinned_memory():
    assert torch.ones(4).pin_memory()[2:].is_pinned() and not torch.ones(4).is_pinned()
    assert torch.empty(4, pin_memory=True).is_pinned()
    assert torch.ones(4, device="cuda").to("cpu", non_blocking=True).is_pinned()


def test_the_profiler_does_not_look_for_a_driver(capfd):
    with torch.autograd.profiler.profile(use_device="cuda") as profile:
        torch.ones(2, device="cuda").sin()
    assert "aten::sin" in profile.table() and "CUDA event" not in capfd.readouterr().err


def test_what_libraries_ask():
    assert torch.cuda.is_bf16_supported() and torch.cuda.get_device_capability() >= (8, 0)
    assert torch.backends.cuda.is_built() and float(torch.version.cuda) >= 12
    assert torch.backends.cudnn.is_available() and torch.backends.cudnn.version() > 90000
    with torch.backends.cudnn.flags(enabled=True, benchmark=True), torch.cuda.nvtx.range("step"):
        assert torch.backends.cudnn.benchmark
    with torch.profiler.profile() as profile:
        torch.ones(2, device="cuda").sin()
    assert "aten::sin" in profile.key_averages().table()


@pytest.mark.simulated
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("use", "feature"),
    [
        (lambda: torch.cuda.CUDAGraph().raw_cuda_graph(), "CUDA graph"),
        (lambda: torch.quantize_per_tensor(torch.ones(1).cuda(), 0.1, 0, torch.qint8), "quantized"),
        (
            lambda: torch.cudnn_grid_sampler(*[torch.ones(1, 1, 2, 2, device="cuda")] * 2),
            "cudnn_grid",
        ),
        (lambda: torch.cuda.memory._get_current_allocator(), "getAllocator"),
        (lambda: torch.cuda.current_blas_handle(), "BlasHandle"),
    ],
)
def test_what_is_not_simulated_says_so(use, feature):
    with pytest.raises(NotSimulatedError, match=f"{feature}.* is not simulated: this is a limit"):
        use()


def test_threads_train_side_by_side():
    def train(number):
        device = number % torch.cuda.device_count()
        weight = torch.zeros(8, device=device, requires_grad=True)
        for step in range(200):
            (weight * torch.rand(8, device=device).fill_(number)).sum().backward()
            torch.multinomial(torch.ones(4), 1)
            if step % 100 == 0:
                torch.manual_seed(step)
                gc.collect(0)
        return weight.grad.tolist()

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert list(pool.map(train, range(8))) == [[200.0 * n] * 8 for n in range(8)]


def test_the_generic_capabilities_are_refused():
    with pytest.raises(RuntimeError, match="doesn't support getting device capabilities"):
        torch.accelerator.get_device_capability()
