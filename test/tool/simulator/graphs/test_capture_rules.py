"""What a capture forbids, in CUDA's words."""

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


def test_other_streams_run_at_once_and_may_be_waited_for():
    x, side = torch.ones(2, device="cuda"), torch.cuda.Stream()
    earlier = side.record_event()
    with (
        pytest.warns(UserWarning, match="Graph is empty"),
        torch.cuda.graph(torch.cuda.CUDAGraph()),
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
