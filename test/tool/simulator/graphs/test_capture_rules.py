"""What a capture forbids, in CUDA's words."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

pytestmark = [
    pytest.mark.simulated,
    pytest.mark.usefixtures("survived"),
    pytest.mark.filterwarnings("ignore:The CUDA Graph is empty"),
]
current = torch.cuda.current_stream


def fork(x):
    (side := torch.cuda.Stream()).wait_stream(current())
    with torch.cuda.stream(side):
        x.zero_()


def merge(x):
    event = current().record_event()
    with torch.cuda.stream(torch.cuda.Stream()):
        (other := torch.cuda.CUDAGraph()).capture_begin()
        try:
            event.wait()
        finally:
            other.capture_end()


SPOILING = {
    "not permitted when stream is capturing": [
        lambda x: x.sum().item(),
        lambda x: x.nonzero(),
        lambda x: torch.equal(x, x + 1),
        lambda x: x.copy_(PINNED[0]),
        lambda x: torch.cuda.synchronize(),
        lambda x: current().synchronize(),
        lambda x: current().query(),
        lambda x: EARLIER[0].replay(),
    ],
    "uncaptured work in another stream": [lambda x: current().wait_stream(torch.cuda.Stream())],
    "event last recorded in a capturing stream": [
        lambda x: current().record_event().query(),
        lambda x: current().record_event().synchronize(),
    ],
    "legacy stream depend on": [lambda x: torch.cuda.default_stream().wait_stream(current())],
    "merge of separate capture": [merge],
}
OTHERS = {
    "unless the CPU tensor is pinned": [
        lambda x: x.cpu(),
        lambda x: torch.tensor([1.0], device="cuda"),
        lambda x: x.copy_(torch.ones(2), non_blocking=True),
        lambda x: x[[0]],
    ],
    "unjoined work": [fork],
    "same as the original seed": [lambda x: torch.cuda.manual_seed(torch.cuda.initial_seed() ^ 1)],
    "Cannot construct a new CUDAGeneratorImpl": [lambda x: torch.Generator("cuda")],
    "get_offset during CUDA graph capture": [
        lambda x: torch.cuda.default_generators[0].get_offset()
    ],
}
PINNED, EARLIER = [], []


@pytest.mark.parametrize(
    ("words", "action"),
    [(words, each) for words, actions in (SPOILING | OTHERS).items() for each in actions],
)
def test_a_forbidden_call_is_one_finding_on_its_line(finding_of, words, action):
    x, PINNED[:] = torch.ones(2, device="cuda"), [torch.ones(2).pin_memory()]
    EARLIER[:] = [torch.cuda.CUDAGraph()]
    with torch.cuda.graph(EARLIER[0]):
        x.zero_()

    def capture():
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            try:
                action(x)
            except RuntimeError as error:
                assert words in str(error)
                raise

    last_words = "previous error during capture" if words in SPOILING else words
    finding = finding_of(RuntimeError, capture, match=last_words)
    lines = {line for _, _, line in action.__code__.co_lines()}
    assert finding.kind == "capture-error" and lines & {place.line for place in finding.places}
    assert not torch.cuda.is_current_stream_capturing() and x.tolist() == [1, 1]


def test_other_streams_run_at_once_and_a_relaxed_capture_may_wait_for_them():
    x, side = torch.ones(2, device="cuda"), torch.cuda.Stream()
    earlier = side.record_event()
    with (
        pytest.warns(UserWarning, match="Graph is empty"),
        torch.cuda.graph(torch.cuda.CUDAGraph(), capture_error_mode="relaxed"),
    ):
        earlier.wait()
        torch.cuda.manual_seed(torch.cuda.initial_seed())
        with torch.cuda.stream(side):
            assert not torch.cuda.is_current_stream_capturing() and x.add_(1).tolist() == [2, 2]


def test_a_graph_is_used_in_order(finding_of):
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def refused(method, words):
        assert finding_of(RuntimeError, method, match=words).kind == "capture-error"

    refused(graph.replay, "without a preceding successful capture|must have been called before")
    refused(graph.capture_begin, "non-default stream")
    with torch.cuda.stream(side):
        graph.capture_begin()
    refused(graph.capture_end, "same stream it began on")
    with torch.cuda.stream(side):
        graph.capture_end()
        refused(graph.instantiate, "only when keep_graph=true")
        refused(graph.capture_begin, "already owns a captured graph")
        graph.reset()
        graph.capture_begin()
        graph.reset()
        assert not torch.cuda.is_current_stream_capturing()


def test_a_kept_graph_can_be_instantiated_again():
    graph, x = torch.cuda.CUDAGraph(keep_graph=True), torch.zeros(1, device="cuda")
    with torch.cuda.graph(graph):
        x.add_(1)
    for _ in range(2):
        graph.instantiate()
        graph.replay()
    assert x.item() == 2


@contextlib.contextmanager
def capturing(mode="global"):
    """The capture's own error, once a call has spoilt it, is left out."""
    graph = torch.cuda.graph(torch.cuda.CUDAGraph(), capture_error_mode=mode)
    graph.__enter__()
    yield
    with contextlib.suppress(torch.AcceleratorError):
        graph.__exit__(None, None, None)


@pytest.mark.parametrize("mode", ["global", "thread_local", "relaxed"])
@pytest.mark.parametrize("is_own_thread", [True, False])
@pytest.mark.parametrize("call", ["event.query", "event.synchronize", "side.query", "x.item"])
def test_the_mode_says_who_may_wait_for_other_work(mode, is_own_thread, call):
    side = torch.cuda.Stream()
    things = {"side": side, "x": torch.ones((), device="cuda"), "event": side.record_event()}

    def attempt():
        owner, method = call.split(".")
        with torch.cuda.stream(side), contextlib.suppress(torch.AcceleratorError):
            getattr(things[owner], method)()
            return True
        return False

    with ThreadPoolExecutor(1) as pool, capturing(mode):
        is_allowed = attempt() if is_own_thread else pool.submit(attempt).result()
    assert is_allowed == (mode == "relaxed" or (mode == "thread_local" and not is_own_thread))


def test_cudnn_cannot_time_its_algorithms_in_a_capture(finding_of, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    convolve, x = torch.nn.Conv1d(3, 5, 2).cuda(), torch.ones(2, 3, 37, device="cuda")
    convolve(x)
    with capturing():
        convolve(x)
        found = finding_of(torch.AcceleratorError, convolve, x[:1])
    assert found.message.startswith("convolution times its kernels for these sizes")
