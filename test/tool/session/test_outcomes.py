"""An error that ends or fails any part of the program is reported; one that it handles is not."""

import pytest
from support import RUN

NUMPY = "torch.ones(2, device='cuda').numpy()"  # PyTorch raises this one itself

PARTS = """
    import asyncio, atexit, concurrent.futures, multiprocessing, subprocess, threading, unittest
    import weakref
    def in_thread(): ERROR
    def hidden():
        try: ERROR
        finally: raise KeyError
    def in_future(): ERROR
    async def in_task(): ERROR
    def in_process(): ERROR
    def in_pool(): ERROR
    def in_imap(item): ERROR
    def in_callback(future): ERROR
    def in_example(): ERROR
    def in_finalizer(): ERROR
    def at_exit(): ERROR
    class Doomed:
        def __del__(self): ERROR
    class Case(unittest.TestCase):
        def test(self): ERROR

    async def forget():
        task = asyncio.create_task(in_task())
        await asyncio.sleep(0)

    if sys.argv[1:]:
        try: ERROR
        except Exception: failed = True
        sys.exit(failed)
    if __name__ == "__main__":
        fork = multiprocessing.get_context("fork")
        process = fork.Process(target=in_process)
        process.start(); process.join()
        with fork.Pool(1) as pool:
            pool.imap_unordered(in_imap, [0])
            pool.apply_async(in_pool).wait()
        weakref.finalize(os, in_finalizer)
        import doctest
        doctest.run_docstring_examples('>>> in_example()', globals())
        threading.excepthook = sys.unraisablehook = lambda arguments: None
        for target in (in_thread, hidden):
            threading.Thread(target=target).start()
        concurrent.futures.ThreadPoolExecutor().submit(in_future).add_done_callback(in_callback)
        asyncio.run(forget())
        atexit.register(at_exit)
        Doomed()
        unittest.main(exit=False)
        subprocess.run([sys.executable, "s.py", "child"])
"""
each_error = pytest.mark.parametrize("error", ["BUG", NUMPY], ids=["ours", "pytorchs"])


@each_error
def test_an_error_that_ends_any_part_fails_the_run(sh, error):
    done = sh(f"{RUN} s.py", PARTS.replace("ERROR", error))
    marked = [n for n, line in enumerate(PARTS.splitlines(), 1) if "ERROR" in line]
    assert (done.returncode, sorted(done.lines)) == (1, marked)
    assert [each["location"]["line"] for each in done.findings if each.get("caught")] == marked[-1:]
    assert {(each["kind"], each["count"]) for each in done.findings} == {("device-mismatch", 1)}


HANDLED = """
    import asyncio, concurrent.futures, logging, unittest, pytest

    def fail(*args): ERROR
    async def task(): fail()
    def expected(): ERROR

    class Case(unittest.TestCase):
        def test_raises(self): self.assertRaises(Exception, expected)
        @unittest.expectedFailure
        def test_known(self): expected()

    try: fail()
    except Exception: logging.exception("falling back")
    assert concurrent.futures.ThreadPoolExecutor().submit(fail).exception()
    try: asyncio.run(task())
    except Exception: pass
    with pytest.raises(Exception, match="device"): expected()
    assert unittest.main(exit=False, argv=["s"]).result.wasSuccessful()
    sys.exit(int(sys.argv[1]))
"""


@each_error
def test_handled_errors_are_listed_only_if_the_program_fails_and_expected_ones_never(sh, error):
    done = sh(f"{RUN} s.py 0", HANDLED.replace("ERROR", error))
    assert (done.returncode, done.findings) == (0, []), done.stderr
    done = sh(f"{RUN} s.py 7")
    assert (done.returncode, done.lines, done.findings[0]["caught"]) == (7, [4], True)
    assert "the program caught this error, and failed later" in done.stderr


@each_error
def test_under_the_programs_own_excepthook(sh, error):
    done = sh(f"{RUN} s.py", f"sys.excepthook = lambda *a: os._exit(0)\n{error}")
    assert (done.returncode, done.lines, done.findings[0]["stopped"]) == (1, [3], True)


@each_error
def test_a_data_loaders_worker(sh, error):
    source = f"""
        def collate(rows): {error}
        def load(): list(torch.utils.data.DataLoader([0], collate_fn=collate, num_workers=1))
        if __name__ == "__main__":
            try: load()
            except Exception: pass
            load()
    """
    done = sh(f"{RUN} s.py", source)
    assert (done.returncode, done.lines, done.findings[0]["count"]) == (1, [2], 1)
    assert "caught" not in done.findings[0]


def test_a_guard_that_ends_a_thread(sh):
    source = """
        import threading, torch_devcheck
        def check(x): torch_devcheck.expect_device(x, "cuda")
        threading.Thread(target=check, args=[torch.ones(1)]).start()
    """
    done = sh(f"{RUN} s.py", source)
    assert (done.returncode, done.lines, done.findings[0]["culprit"]["device"]) == (1, [3], "cpu")


def test_the_status_for_not_simulated_never_covers_a_bug(sh):
    done = sh(f"{RUN} s.py", "try: BUG\nfinally: torch.cuda.current_blas_handle()")
    assert (done.returncode, done.kinds) == (1, ["device-mismatch", "not-simulated"])
    done = sh(
        f"{RUN} s.py", "try: torch.cuda.current_blas_handle()\nexcept RuntimeError: raise KeyError"
    )
    assert (done.returncode, done.findings[0]["caught"]) == (1, True)


def test_a_caught_error_that_the_collector_frees(sh):
    source = f"""
        import gc
        def attempt():
            try: {NUMPY}
            except TypeError as error: kept = error
        attempt(); gc.collect()
        sys.exit(7)
    """
    done = sh(f"{RUN} s.py", source)
    assert (done.returncode, done.lines) == (7, [4])


def test_a_long_chain_of_exceptions_is_freed(sh):
    source = """
        error = None
        for _ in range(200_000):
            error, error.__context__ = RuntimeError("cuda"), error
        del error
        print(torch.ones(1).cuda().item())
    """
    assert sh(f"{RUN} s.py", source).stdout == "1.0\n"


def test_keep_going_under_a_dispatch_mode(sh):
    source = """
        from torch.utils.flop_counter import FlopCounterMode
        layer, x = torch.nn.Linear(2, 2).cuda(), torch.ones(3, 2, requires_grad=True)
        with FlopCounterMode(display=False) as counter:
            y = layer(x)
        y.sum().backward()
        print(y.device, x.grad.device, counter.get_total_flops())
    """
    done = sh(f"{RUN} --keep-going s.py", source)
    assert (done.stdout, done.lines) == ("cuda:0 cpu 24\n", [5])


@pytest.mark.linux
def test_each_new_finding_takes_the_same_work(sh):
    source = """
        import cProfile, pstats
        def work():
            written = int(open("/proc/self/io").read().split()[3])
            profile.disable()
            calls = pstats.Stats(profile).total_calls
            profile.enable()
            return calls, written
        (profile := cProfile.Profile()).enable()
        _marks = []
    """
    source = source + "\n        ".join(
        ["", *(["BUG"] * 50 + ["_marks.append(work())"]) * 8, "print(_marks)"]
    )
    done = sh(f"{RUN} --keep-going s.py", source)
    marks = eval(done.stdout)
    assert len(done.findings) == 400
    for first, second, seventh, eighth in zip(*marks[:2], *marks[-2:], strict=True):
        assert 0 < eighth - seventh < 1.1 * (second - first)


@pytest.mark.parametrize(
    ("ending", "kinds"),
    [
        ("raise SystemExit(2)", ["device-mismatch"]),
        ("sys.exit(2)", ["device-mismatch"]),
        ("1 / 0", ["device-mismatch"]),
        ("try: sys.exit(2)\nexcept SystemExit as stop: stop.code", []),
    ],
)
def test_a_caught_error_counts_if_its_process_fails_whatever_the_parent_does(sh, ending, kinds):
    source = f"try: BUG\nexcept RuntimeError: pass\n{ending}"
    assert sh(f"{RUN} sh -c 'python s.py; true'", source).kinds == kinds
