"""What calls and collectives cost, without the simulator."""

import pytest
from support import ROOT

from _devcheck.support.gpus import GPUS, find
from _devcheck.timing import calls, cost, network
from _devcheck.timing.work import Call, Work


def array(*sizes, strides=None, dtype="Half"):
    if strides is None:
        strides = [1]
        for size in sizes[:0:-1]:
            strides.insert(0, strides[0] * size)
    return sizes, tuple(strides), dtype, {"Half": 2, "Float": 4, "Long": 8}[dtype], 0, False


def kernels(op, result, **arguments):
    return calls.kernels_of(Call(f"aten::{op}", arguments, [result]))


def test_bytes_are_those_that_a_kernel_touches():
    row, whole = array(1000, 512, strides=(0, 1)), array(1000, 512)
    assert kernels("add.Tensor", whole, self=whole, other=row) == [
        Work("strided", 2 * 1024_000 + 1024, 512_000)
    ]
    table, picked = array(10**6, 512), array(8, 512)
    [gather] = kernels("index_select", picked, self=table, dim=0, index=array(8, dtype="Long"))
    assert gather.bytes == 2 * 8192 + 64
    assert kernels("empty_strided", whole) == kernels("neg", array(0), self=array(0)) == []


def test_a_convolution_is_converted_unless_it_is_channels_last():
    def kinds(strides):
        image, weight = array(8, 64, 32, 32, strides=strides), array(64, 64, 3, 3)
        options = dict(bias=None, groups=1, transposed=False)
        found = kernels("convolution", image, input=image, weight=weight, **options)
        assert found[-1].steps == 2 * 8 * 64 * 32 * 32 * 64 * 9
        return [each.kind for each in found]

    assert kinds(None) == ["conversion to channels last", "convolution"]
    assert kinds((65536, 1, 2048, 64)) == ["convolution"]


def test_one_tile_more_than_a_wave_costs_more_than_its_flops():
    def seconds(rows):
        return cost.least_seconds(
            Work("product", 1, 1, "float16", (1, rows, 256, 128)), find("A100")
        )[0]

    assert seconds(108 * 128 + 1) > 1.1 * seconds(108 * 128)


def test_no_gpu_beats_its_published_rates_on_a_large_product():
    for gpu in GPUS.values():
        for precision in ("float8", "float16", "tf32", "float32", "float64"):
            work = Work("product", 3 * 2**29, 2 * 2**42, precision, (1, 2**14, 2**14, 2**14))
            # GeForce cards run above their nominal clocks.
            assert cost.predict(work, gpu)[0] > 0.8 * work.steps / gpu.flops(precision)
    assert (find("A100").bandwidth // 1e9, find("A100:40G").bandwidth // 1e9) == (2039, 1555)


def test_a_collective_takes_its_slowest_link():
    def seconds(op, ranks, nodes):
        return network.collective_seconds(op, 2**32, ranks, nodes, network.Links(300, 25))

    assert seconds("all_reduce", 8, 1) == pytest.approx(2 * seconds("all_gather", 8, 1), rel=0.01)
    assert seconds("all_gather", 8, 8) > 7 * seconds("all_gather", 64, 8) / 1.2
    assert seconds("all_to_all", 64, 8) > 5 * seconds("all_gather", 64, 8)
    assert seconds("all_reduce", 1, 1) == 0


def test_every_kind_that_the_fit_knows_has_its_constants():
    priors = (ROOT / "tools/timing/priors.tsv").read_text().splitlines()[1:]
    kinds = {line.partition("\t")[0] for line in priors}
    assert kinds == {it for it in cost.constants() if not it.startswith((*GPUS, *cost.OTHER_GPUS))}
