"""What it costs to check Llama 70B under FSDP2 on 512 GPUs, and on 16,384.

    python tools/benchmarks/cluster.py [WORLD_SIZE ...]

It needs transformers and psutil. Memory is that of all the run's processes together, with pages
that they share counted once.
"""

import contextlib
import os
import subprocess
import sys
import time

import psutil


def train() -> None:
    import torch
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.distributed.init_process_group("nccl")
    sizes = {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80}
    heads = {"num_attention_heads": 64, "num_key_value_heads": 8}
    with torch.device("meta"):
        model = LlamaForCausalLM(LlamaConfig(vocab_size=128256, use_cache=False, **sizes, **heads))
    model.gradient_checkpointing_enable()
    for part in [*model.model.layers, model]:
        fully_shard(part, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
    model.train().to_empty(device="cuda")
    for tensor in [*model.parameters(), *model.buffers()]:
        torch.nn.init.normal_(tensor, std=0.02)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    while True:
        tokens = torch.randint(128256, (1, 8192), device="cuda")
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def measure(size: str) -> tuple[float, float]:
    """Seconds, and the most GB."""
    options = ["--world-size", size, "--gpu", "H100", "--shapes-only", "--steps", "2"]
    command = [sys.executable, "-m", "torch_devcheck", "run", *options, "--memory-report", __file__]
    started, most = time.monotonic(), 0
    run = psutil.Popen(command, stderr=subprocess.PIPE, text=True)
    while run.poll() is None:
        with contextlib.suppress(psutil.Error):
            processes = [run, *run.children(recursive=True)]
            most = max(most, sum(each.memory_full_info().pss for each in processes))
        time.sleep(0.5)
    report = run.stderr.read()
    if run.returncode:
        sys.exit(report)
    print(*(line for line in report.splitlines() if line.startswith("memory")), sep="\n")
    return time.monotonic() - started, most / 1e9


def main() -> None:
    first = None
    for size in sys.argv[1:] or ["512", "16384"]:
        seconds, memory = measure(size)
        first = first or (seconds, memory)
        ratios = f"{seconds / first[0]:.2f}x and {memory / first[1]:.2f}x of the first"
        print(f"{size} GPUs: {seconds:.0f} s and {memory:.2f} GB, {ratios}", flush=True)


if __name__ == "__main__":
    train() if "LOCAL_RANK" in os.environ else main()
