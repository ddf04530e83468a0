"""Under --time-report: prints predicted milliseconds as JSON. A line marked with a kind gets its note."""

import json
import time
from time import perf_counter

import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset


def ms(work):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda.synchronize()
    start.record()
    work()
    end.record()
    end.synchronize()
    return start.elapsed_time(end)


def beside(first, second):
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        first()
    second()
    torch.cuda.current_stream().wait_stream(side)


def product(dtype=torch.bfloat16, size=8192):
    matrix = torch.empty(size, size, device="cuda", dtype=dtype)
    return lambda: matrix @ matrix


def tiny_ops():
    for _ in range(500):
        one.add_(1)


side, one, graph = torch.cuda.Stream(), torch.ones(1, device="cuda"), torch.cuda.CUDAGraph()
pinned, pageable = torch.empty(2**25, pin_memory=True), torch.empty(2**25)
large, heads = (
    torch.empty(2**28, device="cuda"),
    torch.empty(4, 32, 4096, 128, device="cuda").half(),
)
with torch.cuda.graph(graph):
    tiny_ops()
works = {
    "product": product(),
    "float32 product": product(torch.float32),
    "unaligned product": product(size=8191),
    "two products": lambda: beside(product(), product()),
    "add": lambda: large + large,
    "upload": lambda: pinned.cuda(non_blocking=True),
    "pageable upload": lambda: pageable.cuda(),
    "upload and product": lambda: beside(lambda: pinned.cuda(non_blocking=True), product()),
    "tiny ops": tiny_ops,
    "replay": graph.replay,
    "attention": lambda: F.scaled_dot_product_attention(heads, heads, heads),
    "causal attention": lambda: F.scaled_dot_product_attention(heads, heads, heads, is_causal=True),
}
times = {name: ms(work) for name, work in works.items()}
torch.set_float32_matmul_precision("high")
print(json.dumps(times | {"tf32 product": ms(product(torch.float32))}))

data, table = torch.randn(200, 8), torch.ones(8)
batches = [torch.randn(4, 8) for _ in range(20)]
for step, (batch,) in enumerate(DataLoader(TensorDataset(torch.ones(80, 8)), 4)):
    x = batch.cuda() + data[step : step + 4].cuda() + batches[step].cuda()
    x = x + data[torch.randint(200, (4,))].cuda() + torch.tensor([float(step)]).cuda()
    if step % 2 == 0:
        logged = x.sum().item(), x.mean().item()
for _ in range(20):
    x = x * table.cuda()  # repeated-upload
    x = x + torch.randn(8).cuda()  # repeated-upload
    x = x * torch.tensor([2.0], device="cuda")  # repeated-upload
    if x.sum() > 1e30:  # wait-in-loop
        break
for _ in range(3):
    start = time.time()
    x = x + 1
    torch.cuda.synchronize()
    seconds = time.time() - start
    x = x + 1
start = perf_counter()
x = x + 1
end = perf_counter()  # unsynchronized-timing
seconds = end - start
