"""The most that each of these calls holds at once, which the referee has recorded.

PYTHONPATH=tools python -m referee python test/programs/kernel_memory.py > FILE
"""

import json
import threading

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

HALF = torch.bfloat16


def new(*shape, dtype=torch.float32, trained=False):
    return torch.zeros(*shape, dtype=dtype, device="cuda", requires_grad=trained)


def and_backward(out):
    out.backward(torch.zeros_like(out))


def attend(backend, dtype, size, key_heads=4, dropout=0.0):
    q, k, v = (
        new(2, 500, heads, size, dtype=dtype, trained=True).transpose(1, 2)
        for heads in (4, key_heads, key_heads)
    )
    with sdpa_kernel(backend):
        and_backward(
            F.scaled_dot_product_attention(q, k, v, None, dropout, enable_gqa=key_heads < 4)
        )


def multiply_on(stream):
    with torch.cuda.stream(stream):
        new(8, 8) @ new(8, 8)


def multiply_in_threads():
    for _ in range(2):  # the second gets the handle that the first has left
        thread = threading.Thread(target=multiply_on, args=[torch.cuda.default_stream()])
        thread.start()
        thread.join()
        threading.Event().wait(0.1)  # which join() does not wait for


CALLS = {
    "first product": lambda: multiply_on(torch.cuda.default_stream()),
    "second product": lambda: multiply_on(torch.cuda.default_stream()),
    "product on a stream": lambda: multiply_on(torch.cuda.Stream()),
    "product in threads": multiply_in_threads,
    "product in backward": lambda: and_backward(new(8, 8, trained=True) @ new(8, 8)),
    "strided product": lambda: new(512, 1024)[:, ::2] @ new(512, 512),
    "emulated product": lambda: torch.mm(
        new(1, 1024, dtype=HALF), new(1024, 1024, dtype=HALF), torch.float32
    ),
    "column sums": lambda: new(2048, 2000).sum(0),
    "short column sums": lambda: new(100, 2000).sum(0),
    "odd column means": lambda: new(8192, 301, dtype=HALF).mean(0),
    "row sums": lambda: new(2048, 2000).sum(1),
    "sum of a mask": lambda: new(1024, 1024, dtype=torch.bool).sum(),
    "deviation": lambda: new(4096, 256).std(0),
    "argmax": lambda: new(4096, 256).argmax(0),
    "strided cumsum": lambda: new(1024, 1024).t().cumsum(1),
    "short sort": lambda: new(1024, 1024).sort(),
    "long sort": lambda: new(2**20).sort(),
    "segmented sort": lambda: new(16, 65536).sort(),
    "softmax": lambda: and_backward(new(1024, 1024, trained=True).softmax(1)),
    "log-softmax": lambda: and_backward(new(64, 8192, trained=True).log_softmax(1)),
    "strided layer norm": lambda: F.layer_norm(new(1024, 1024).t(), [1024]),
    "embedding": lambda: and_backward(
        F.embedding(new(8192, dtype=torch.long), new(4000, 256, trained=True))
    ),
    "dropout": lambda: and_backward(F.dropout(new(1024, 1024, dtype=HALF, trained=True))),
    "converting upload": lambda: torch.zeros(1024, 1024).to("cuda", HALF, non_blocking=True),
    "strided download": lambda: new(1024, 2048)[:, ::2].cpu(),
    "mixed convolution": lambda: F.conv2d(
        new(1, 256, 8, 8).to(memory_format=torch.channels_last), new(256, 256, 3, 3)
    ),
    "flash": lambda: attend(SDPBackend.FLASH_ATTENTION, HALF, 80, key_heads=2),
    "efficient": lambda: attend(SDPBackend.EFFICIENT_ATTENTION, torch.float32, 64, dropout=0.1),
    "efficient in half": lambda: attend(SDPBackend.EFFICIENT_ATTENTION, HALF, 128),
}

if __name__ == "__main__":
    torch.cuda.init()
    for name, call in CALLS.items():
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_stats()["requested_bytes.all.current"]
        call()
        print(json.dumps([name, torch.cuda.memory_stats()["requested_bytes.all.peak"] - before]))
