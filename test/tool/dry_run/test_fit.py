"""A job is said to fit only a GPU on which it would."""

import pytest
from support import RUN, succeeded

TRAIN = """
model = torch.nn.Linear(1024, 32768).cuda(); optimizer = torch.optim.SGD(model.parameters())
kept = []
def step(rows=4096):
    logits = model(torch.randn(rows, 1024, device='cuda'))
    logits.mean().backward(); optimizer.step(); optimizer.zero_grad()
    return logits.detach()
"""
ATTENTION = """
q = torch.randn(4, 32, {}, 128, device='cuda', dtype=torch.bfloat16)
torch.nn.functional.scaled_dot_product_attention(q, q, q, is_causal=True)"""
SHARING = """
context = torch.multiprocessing.get_context('fork'); both = context.Barrier({0})
def work(): held = torch.zeros(10 * 2**28, device='cuda'); both.wait(60)
for _ in range(2 // {0}):
    workers = [context.Process(target=work) for _ in range({0})]
    [it.start() for it in workers], [it.join() for it in workers]"""
LOSS = "def loss(): return torch.randn(1024, 1024, device='cuda').mean().item()\n"

# The program, its verdicts on a T4 and on an A100, and words of the reason.
CASES = {
    "longer batches and kept losses": (
        TRAIN + "for rows in range(4096, 9999): kept.append((last := step(rows)).mean())",
        ("fits", "fits", "stopped the run, at s.py:6: logits.mean().backward()"),
    ),
    "growth": (
        TRAIN + "while True: kept.append(step())",
        ("unknown", "unknown", "by 512.00 MiB with each step, at s.py:5, so it runs out at step 2"),
    ),
    "a growing graph": (
        TRAIN
        + "total = 0\nwhile True: total += model(torch.ones(4096, 1024, device='cuda')).exp().sum(); step()",
        ("unknown", "unknown", "memory grows by"),
    ),
    "short attention": (ATTENTION.format(128), ("fits", "fits", "")),
    "long attention": (ATTENTION.format(8192), ("unknown", "fits", "; run with --gpu T4")),
    "one process after another": (SHARING.format(1), ("fits", "fits", "")),
    "two processes at once": (SHARING.format(2), ("unknown", "fits", "2 processes share")),
    "a signal that is handled": (
        "import signal; signal.signal(15, print); torch.ones(1).cuda(); os.kill(os.getpid(), 15)",
        (None, None, "it was interrupted"),
    ),
    "a process that is killed": (
        "if os.fork() == 0: torch.ones(1).cuda(); os.kill(os.getpid(), 9)\n"
        "os.wait(); torch.ones(1).cuda()",
        (None, None, "only a part of the job ran"),
    ),
    "an early stop": (
        LOSS + "for _ in range(9):\n    value = loss()\n    if value > 0.5: break",
        (None, None, "cut short by a made-up value at s.py:2"),
    ),
    "an early stop that never comes": (
        LOSS + "for _ in range(9):\n    if loss() < 0.5:\n        break\n    print(loss())",
        ("fits", "fits", ""),
    ),
    "an empty selection": (
        "x = torch.rand(1024, 1024, device='cuda'); x[x < 0]",
        (None, None, "a made-up mask selected nothing at s.py:2"),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_verdict(case, sh):
    source, (*verdicts, words) = CASES[case]
    done = sh(f"{RUN} --shapes-only --steps 2 --memory-report s.py", source)
    succeeded(done)
    assert done.report["memory"] and words in done.stderr
    for peak in done.report["memory"]:
        assert [peak["gpus"].get(name) for name in ("T4", "A100")] == verdicts, done.stderr


def test_gpus_that_take_another_kernel_share_a_line(sh):
    source = """
        torch.backends.cuda.enable_mem_efficient_sdp(False)
        q = torch.randn(4, 32, 8192, 208, device='cuda', dtype=torch.half, requires_grad=True)
        torch.nn.functional.scaled_dot_product_attention(q, q, q)
    """
    done = sh(f"{RUN} --gpu H100 --shapes-only --memory-report s.py", source)
    [line] = [each for each in done.stderr.splitlines() if "another kernel" in each]
    assert "T4, A10, " in line and line.endswith("run with --gpu T4, and so on")


def test_initializing_weights_reads_no_made_up_value(sh):
    source = "torch.nn.init.trunc_normal_(torch.empty(4096, 4096, device='cuda'))"
    done = sh(f"{RUN} --shapes-only s.py", source)
    assert succeeded(done) == "" and not done.kinds


def test_a_t4_reports_what_a_real_one_does(sh):
    source = """
        total = torch.cuda.get_device_properties(0).total_memory
        print(total >> 20, torch.cuda.mem_get_info()[1] >> 20)
        torch.empty(int(0.9 * total), dtype=torch.uint8, device='cuda')
    """
    assert succeeded(sh(f"{RUN} --gpu T4 s.py", source)) == "15095 15095\n"
