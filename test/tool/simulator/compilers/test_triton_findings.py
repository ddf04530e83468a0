"""What a launch refuses, and the accesses that a GPU would let through."""

import pytest
import torch
from support import RUN

from torch_devcheck import NotSimulatedError

triton = pytest.importorskip("triton", reason="CPU wheels come without Triton")
import triton.language as tl  # noqa: E402

pytestmark = pytest.mark.simulated


def zeros(count, **options):
    return torch.zeros(count, **{"device": "cuda", **options})


@triton.jit
def touch(x, start, limit, HOW: tl.constexpr):
    at = start + tl.program_id(1) * 4 + tl.arange(0, 4)
    if HOW == "reads":
        tl.store(x, tl.sum(tl.load(x + at, at < limit)))
    elif HOW == "writes":
        tl.store(x + at, 1, at < limit)
    else:
        tl.atomic_add(x + at, 1, at < limit)


@pytest.mark.parametrize(
    ("how", "text"), [("reads", "tl.load"), ("writes", "tl.store"), ("updates", "tl.atomic_add")]
)
def test_an_overrun_names_everything(finding_of, how, text):
    x, neighbour = zeros(6), zeros(6)
    finding = finding_of(RuntimeError, lambda: touch[(1, 2)](x, 0, 8, how))
    assert finding.kind == "out-of-bounds" and finding.message == (
        f"program (0, 1, 0) of touch {how} elements 6 to 7 of `x`, "
        "whose memory holds elements 0 to 5"
    )
    assert text in finding.location.source and "zeros" in finding.culprit.born.source
    assert ["touch[(1, 2)]" in each.place.source for each in finding.related] == [True]
    assert not neighbour.any() and not x[4:].any()


def test_masked_lanes_and_the_rest_of_a_views_storage_are_silent(finding_of):
    x = zeros(8)
    touch[(1, 3)](x[2:4], -2, 6, "writes")
    assert x.tolist() == [1] * 8
    finding = finding_of(RuntimeError, touch[(1,)], x[2:4], -3, 6, "writes")
    assert "element -3 of `x`, whose memory holds elements -2 to 5" in finding.message


@triton.jit
def strided(x, row, stride, WIDEN: tl.constexpr):
    offset = row.to(tl.int64) * stride if WIDEN == "early" else (row * stride).to(tl.int64)
    tl.store(x + offset, 1)


def test_an_offset_that_wraps_is_caught_even_where_it_lands_inside(finding_of):
    x = zeros(4)
    finding = finding_of(RuntimeError, strided[(1,)], x, 2**16, 2**16, "late")
    assert "wrapped in int32" in finding.message and "tl.int64" in finding.hint
    finding = finding_of(RuntimeError, strided[(1,)], x, 2**16, 2**16, "early")
    assert f"element {2**32} of" in finding.message and not x.any()


@triton.jit
def hashed(x, key):
    tl.store(x + ((key * 1103515245 + 12345) & 3), 1)


def test_a_hash_may_wrap():
    hashed[(1,)](x := zeros(4), 99)
    assert x[(99 * 1103515245 + 12345) & 3] == 1


@triton.jit
def indirect(table, index):
    tl.store(tl.load(table).to(tl.pointer_type(tl.float32)) + index, 1)


def test_a_loaded_pointer_is_held_to_its_live_allocation(finding_of):
    target = zeros(4)
    table = torch.tensor([target.data_ptr()], device="cuda")
    indirect[(1,)](table, 3)
    assert target.tolist() == [0, 0, 0, 1]
    assert "element 4 of the alloc" in finding_of(RuntimeError, indirect[(1,)], table, 4).message
    gone = torch.empty_like(table).fill_(zeros(4096).data_ptr())
    assert "no live allocation" in finding_of(RuntimeError, indirect[(1,)], gone, 0).message
    assert "null pointer" in finding_of(RuntimeError, indirect[(1,)], table * 0, 0).message


def test_placement(finding_of):
    words = r"cannot be accessed from Triton \(cpu tensor\?\)"
    finding = finding_of(
        ValueError, touch[(1,)], zeros(4, device="cpu"), 0, 4, "writes", match=words
    )
    assert (finding.kind, finding.culprit.argument) == ("device-mismatch", "x")
    other = zeros(4, device="cuda:1")
    finding = finding_of(ValueError, touch[(1,)], other, 0, 4, "writes", match=words)
    assert "torch.cuda.device(1)" in finding.hint
    with torch.cuda.device(1):
        touch[(1,)](other, 0, 4, "writes")
    touch[(1,)](pinned := torch.zeros(4).pin_memory(), 0, 4, "writes")
    torch.cuda.synchronize()
    assert other.all() and pinned.all()


@triton.jit
def ranged(x, SIZE: tl.constexpr):
    tl.store(x + tl.arange(0, SIZE), 1)


@triton.jit
def calls_ranged(x):
    ranged(x, 3)


def test_a_front_end_error_stands_at_the_innermost_line(finding_of):
    finding = finding_of(triton.CompilationError, calls_ranged[(1,)], zeros(4))
    assert finding.kind == "compile-error" and "power of 2" in finding.message
    assert "tl.arange(0, SIZE)" in finding.location.source


def test_the_grid(finding_of):
    ranged[(0,)](x := zeros(4), 4)
    assert not x.any()
    finding = finding_of(RuntimeError, ranged[(1, 65536)], x, 4, match="invalid argument")
    assert finding.kind == "unsupported-call"


@triton.jit
def product(x, depth, TILE: tl.constexpr):
    at = tl.arange(0, TILE)[:, None] * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for step in range(depth):
        total += tl.dot(tl.load(x + step * TILE * TILE + at), tl.load(x + at + step * TILE))
    tl.store(x + at, total)


def test_shared_memory_and_the_tuner_that_gets_round_it(finding_of):
    x = zeros(2 * 128 * 128, dtype=torch.half)
    finding = finding_of(triton.OutOfResources, product[(1,)], x, 2, 128, num_stages=5, num_warps=8)
    assert finding.kind == "unsupported-gpu" and "the A100 allows 166912" in finding.message
    choices = [triton.Config({"TILE": size}, 8, 5) for size in (128, 16, 3)]
    tuned = triton.autotune(choices[:2], [])(product)
    tuned[(1,)](x, 2)
    assert tuned.best_config is choices[1]
    # The tuner passes over a lack of resources, but not over a kernel that cannot compile.
    finding = finding_of(triton.CompilationError, triton.autotune(choices, [])(product)[(1,)], x, 2)
    assert finding.kind == "compile-error"


@triton.jit
def unmasked(x, BLOCK: tl.constexpr):
    tl.store(x + tl.arange(0, BLOCK), 1.0)  # devcheck: ignore[out-of-bounds]


def test_the_autotuner_runs_every_configuration(finding_of):
    tuned = triton.autotune([triton.Config({"BLOCK": size}) for size in (8, 64)], [])(unmasked)
    finding = finding_of(RuntimeError, tuned[(1,)], zeros(8))
    assert finding.message.endswith("while the autotuner tries BLOCK=64")


@triton.jit
def asserting(x):
    tl.device_assert(tl.load(x) > 0, "not positive")  # devcheck: ignore[device-assert]


def test_assertions_count_only_in_debug_mode(finding_of):
    asserting[(1,)](zeros(1))
    finding = finding_of(RuntimeError, asserting[(1,)], zeros(1), debug=True)
    assert finding.kind == "device-assert" and finding.message.endswith("not positive")


@triton.jit
def assembly(x):
    value = tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [tl.load(x)], tl.float32, True, 1)
    tl.store(x, value)


@triton.jit
def relay(flags, STEP: tl.constexpr):
    me = tl.program_id(0)
    if me + STEP >= 0 and me + STEP < tl.num_programs(0):
        while tl.atomic_cas(flags + me + STEP, 1, 1) == 0:
            pass
    tl.atomic_xchg(flags + me, 1)


def test_what_is_not_simulated(finding_of):
    assert "inline assembly" in finding_of(NotSimulatedError, assembly[(1,)], zeros(1)).message
    relay[(3,)](flags := zeros(3, dtype=torch.int32), -1)
    assert flags.all()
    finding = finding_of(NotSimulatedError, relay[(3,)], flags.zero_(), 1)
    assert "waits for a later program" in finding.message
    assert finding.location.source.startswith("while")


@triton.jit
def polling(flags, STEP: tl.constexpr, TIMEOUT: tl.constexpr):
    me = flags + 1 + tl.program_id(0)
    seen = tl.atomic_poll(me + STEP, 1, timeout_ns=TIMEOUT)
    tl.atomic_store(me, tl.atomic_load(me) + 2 - seen.to(tl.int32))


@pytest.mark.skipif(not hasattr(tl, "atomic_poll"), reason="new in Triton 3.9")
def test_a_poll_succeeds_times_out_or_is_not_simulated(finding_of):
    def flags():
        return torch.tensor([1, 0, 0, 0], dtype=torch.int32, device="cuda")

    polling[(2,)](earlier := flags(), -1, None)
    polling[(2,)](timed_out := flags(), 1, 10**12)
    assert (earlier.tolist(), timed_out.tolist()) == ([1, 1, 1, 0], [1, 2, 2, 0])
    assert "later program" in finding_of(NotSimulatedError, polling[(2,)], flags(), 1, None).message
    assert finding_of(RuntimeError, polling[(1,)], flags(), 3, 0).kind == "out-of-bounds"


def test_a_launch_opens_a_scope():
    from _devcheck.simulator import native

    x, records = zeros(16), []
    observation = native.Observation(lambda record: None, records.append, True)
    touch[(1,)](x, 4, 7, "reads")
    observation.end()
    [record] = records
    assert record.op == "triton::touch"
    assert [(each.offset, each.sizes) for each in record.reads] == [(16, [1, 12])]
    assert [(each.offset, each.sizes) for each in record.writes] == [(0, [1, 4])]


KERNEL = """
    import triton, triton.language as tl
    @triton.jit
    def shift(source, target):
        at = tl.arange(0, 4)
        tl.store(target + at, tl.load(source + at + 1))
"""


def test_keep_going_drops_the_lanes(sh):
    source = f"""{KERNEL}
    x, y = torch.arange(4.0), torch.zeros(2, device="cuda")
    shift[(2,)](x, y)
    print(y.tolist())
    """
    done = sh(f"{RUN} --keep-going s.py", source)
    assert (done.returncode, done.stdout) == (1, "[1.0, 2.0]\n")
    assert set(done.kinds) == {"device-mismatch", "out-of-bounds"}


def test_the_stock_interpreter_is_not_taken_for_a_check(sh):
    source = KERNEL + "    shift[(1,)](x := torch.ones(5, device='cuda'), x)"
    done = sh(f"TRITON_INTERPRET=1 {RUN} s.py", source)
    assert (done.returncode, done.kinds) == (0, ["unchecked"]), done.stderr


def test_the_driver_may_be_asked_for_before_torch_is_imported(sh):
    source = "import triton; print(triton.runtime.driver.active.get_current_target().arch)"
    assert sh(f"{RUN} --gpu H100 -c '{source}'").stdout == "90\n"


def test_triton_is_imported_only_by_programs_that_do(sh):
    done = sh(f"{RUN} s.py", "torch.ones(1).cuda().sin()\nprint('triton' in sys.modules)")
    assert done.stdout == "False\n"
