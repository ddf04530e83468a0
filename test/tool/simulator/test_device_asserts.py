"""Values for which CUDA's kernel asserts are a finding, even if the error is caught."""

import pytest
from support import PYTEST, RUN, succeeded

PREAMBLE = """
import torch.nn.functional as F
torch.set_default_device("cuda")
x, bad, pair = torch.ones(3, 3), torch.tensor([0, 7, 1]), torch.tensor([[0, 7, 1]])
def attempt(call):
    try:
        call()
    except (IndexError, RuntimeError, ValueError):
        return
    sys.exit("it did not raise")
"""
ON_THE_DEVICE = [
    "x[bad]",
    "x[[-4]]",
    "x[bad, bad]",
    "x.clone().index_put_((bad,), x)",
    "x.index_select(0, bad)",
    "x.gather(1, pair)",
    "x.scatter(1, pair, 1.0)",
    "x.scatter_add(1, pair, x)",
    "x.index_add(0, bad, x)",
    "x.index_copy(0, bad, x)",
    "x.index_fill(0, bad, 1)",
    "x.take(bad * 2)",
    "x.put(bad * 2, x[0])",
    "F.embedding(bad, x)",
    "F.embedding(bad, x.clone(), max_norm=1)",
    "F.embedding_bag(pair, x)",
    "F.embedding_bag(pair, x, mode='max')",
    "F.one_hot(bad, 3)",
    "F.max_unpool1d(x[None, :1], pair[None] * 2, 2)",
    "F.cross_entropy(x, bad)",
    "F.nll_loss(x[None, :, None], pair[None])",
    "F.multi_margin_loss(x, bad)",
    "F.binary_cross_entropy(x * 2, x)",
    "F.binary_cross_entropy(x, x * 2)",
    "torch.bernoulli(x * 2)",
    "torch.multinomial(x * torch.nan, 1)",
    "torch.multinomial(-x, 2, True)",
    "torch.poisson(-x)",
    "x.masked_scatter(x > 0, x[0])",
    "x.repeat_interleave(bad, 0, output_size=2)",
    "torch._assert_async(x.sum() < 0)",
]
ON_THE_HOST = [
    "x[7]",
    "x[bad[1]]",
    "x[:0][bad]",
    "x.index_select(5, bad)",
    "x.gather(1, bad)",
    "x.cpu()[bad.cpu()]",
    "F.cross_entropy(x, bad[:2])",
    "torch.multinomial(x, 4)",
    "torch._assert_async(x > 0)",
]


def test_only_the_kernels_own_checks_count_when_caught(sh):
    calls = ON_THE_DEVICE + ON_THE_HOST
    attempts = "".join(f"attempt(lambda: {each})\n" for each in calls)
    done = sh(f"{RUN} s.py", f"{PREAMBLE}{attempts}print('finished')")
    assert done.stdout == "finished\n", done.stderr
    assert (done.returncode, set(done.kinds)) == (1, {"device-assert"})
    lines = [each["sources"][f"s.py:{each['location']['line']}"] for each in done.findings]
    assert lines == [f"attempt(lambda: {each})" for each in ON_THE_DEVICE]
    assert {each["count"] for each in done.findings} == {1}
    embedding = done.findings[ON_THE_DEVICE.index("F.embedding(bad, x)")]
    assert embedding["message"].endswith("`index` runs from 0 to 7")
    assert embedding["culprit"]["name"] == "bad"


def test_uncaught_it_counts_once_and_keeps_the_cpus_exception(sh):
    done = sh(f"{RUN} s.py", PREAMBLE + "x[bad]")
    assert "IndexError: index 7 is out of bounds" in done.stderr
    assert [(each["kind"], each["count"]) for each in done.findings] == [("device-assert", 1)]


def test_a_replay_is_judged_and_a_capture_is_not(sh):
    source = """
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = x.index_select(0, bad)
bad.clamp_(max=2)
graph.replay()
bad += 1
attempt(graph.replay)
"""
    done = sh(f"{RUN} s.py", PREAMBLE + source)
    assert [each["message"][-16:] for each in done.findings] == ["runs from 1 to 3"]


@pytest.mark.parametrize("comment", ["", "# devcheck: ignore[device-assert]"])
def test_a_test_that_expects_the_error_fails(sh, comment):
    source = f"""
    import pytest
    def test():
        with pytest.raises(IndexError):
            torch.ones(2, device="cuda")[[2]]  {comment}
    """
    done = sh(f"{PYTEST} s.py", source)
    if comment:
        succeeded(done)
    else:
        assert "1 failed" in done.stdout and done.kinds == ["device-assert"]


def test_xfail_does_not_excuse_it(sh):
    source = "import pytest\n@pytest.mark.xfail\ndef test(): torch.ones(2, device='cuda')[[2]]"
    done = sh(f"{PYTEST} s.py", source)
    assert (done.returncode, done.kinds) == (1, ["device-assert"]) and "1 xfailed" in done.stdout
