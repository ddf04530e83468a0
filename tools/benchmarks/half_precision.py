"""A training step in half precision, against the float32 one. Run it with `devcheck run`."""

import time

import torch


def seconds_of_a_step(dtype: torch.dtype, tokens: tuple[int, int]) -> float:
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(256, 4, 1024, 0.0, batch_first=True).to("cuda", dtype)
    optimizer = torch.optim.SGD(layer.parameters(), 0.01)
    x, times = torch.randn(*tokens, 256, device="cuda", dtype=dtype), []
    for _ in range(6):
        start = time.process_time()
        optimizer.zero_grad()
        layer(x).float().square().mean().backward()
        optimizer.step()
        times.append(time.process_time() - start)
    return min(times)


torch.set_num_threads(1)
for shape in (4, 128), (1, 8):
    whole = seconds_of_a_step(torch.float32, shape)
    for half in torch.bfloat16, torch.float16:
        print(f"{shape[0] * shape[1]} tokens, {half}: {seconds_of_a_step(half, shape) / whole:.2f}")
