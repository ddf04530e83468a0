"""Seeded sequences of allocator calls, whose every statistic and address the referee has recorded.

PYTHONPATH=tools python -m referee python test/programs/allocator_sequences.py [SEEDS] > FILE
"""

import ctypes
import hashlib
import json
import random
import sys

import torch

MIB = 2**20
DEFAULTS = "expandable_segments:False"
SETTINGS = {
    "plain": "",
    "expandable": "expandable_segments:True",
    "unsplit": "max_split_size_mb:40",
    "divided": "roundup_power2_divisions:4",
}
COUNTS = ("num_alloc_retries", "num_ooms", "num_device_alloc", "num_device_free")
STATS = ("allocation", "segment", "active", "inactive_split", "allocated_bytes", "reserved_bytes")
STATS += ("active_bytes", "inactive_split_bytes", "requested_bytes")


def size_from(draw):
    edge = draw.choice([512, MIB, 10 * MIB, 19 * MIB, 20 * MIB]) + draw.choice([-1, 0, 1])
    return edge if draw.random() < 0.2 else int(2 ** draw.uniform(0, draw.choice([21, 27, 27])))


def state():
    stats = torch.cuda.memory_stats_as_nested_dict()
    for name in ("inactive_split", "inactive_split_bytes"):
        # The rest depends on the order in which a hash table gives the streams.
        stats[name] = {pool: each["current"] for pool, each in stats[name].items()}
    layout = sorted(
        [each["total_size"], [[block["size"], block["state"]] for block in each["blocks"]]]
        for each in torch.cuda.memory_snapshot()
        if each["device"] == 0
    )
    return [{name: stats[name] for name in COUNTS + STATS}, layout]


def states(setting, seed, length=300):
    """After each call."""
    draw, streams = random.Random(seed), [torch.cuda.default_stream(), torch.cuda.Stream()]
    torch._C._accelerator_setAllocatorSettings(
        ",".join(filter(None, [DEFAULTS, SETTINGS[setting]]))
    )
    torch.cuda.set_per_process_memory_fraction(draw.choice([1.0, 0.004, 0.002]))
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.reset_accumulated_memory_stats()
    live = []
    try:
        for _ in range(length):
            action = draw.random()
            if action < 0.5 or not live:
                with torch.cuda.stream(streams[draw.random() < 0.25]):
                    try:
                        live.append(torch.empty(size_from(draw), dtype=torch.uint8, device="cuda"))
                    except torch.OutOfMemoryError:
                        del live[::2]
            elif action < 0.9:
                live.pop(draw.randrange(len(live)))
            elif action < 0.98:
                draw.choice(live).record_stream(draw.choice(streams))
            else:
                torch.cuda.empty_cache()
            yield state()
    finally:
        live.clear()
        torch.cuda.set_per_process_memory_fraction(1.0)
        torch.cuda.empty_cache()
        torch._C._accelerator_setAllocatorSettings(DEFAULTS)


def summary(setting, seed):
    digest, last = hashlib.sha256(), None
    for last in states(setting, seed):
        digest.update(json.dumps(last, sort_keys=True).encode())
    peaks = [last[0][name]["all"]["peak"] for name in ("allocated_bytes", "reserved_bytes")]
    return [setting, seed, *peaks, last[0]["num_ooms"], digest.hexdigest()[:16]]


def pool_figures():
    """Allocated and reserved after each step of a private pool's life."""
    figures = []

    def look():
        figures.append([torch.cuda.memory_allocated(), torch.cuda.memory_reserved()])

    outside = torch.empty(3 * MIB, dtype=torch.uint8, device="cuda")
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        inside = [torch.empty(n * MIB, dtype=torch.uint8, device="cuda") for n in (3, 30)]
    look()
    del inside[1]
    torch.cuda.empty_cache()
    look()
    del inside, outside, pool
    torch.cuda.empty_cache()
    look()
    return ["pool", figures]


if __name__ == "__main__":
    # PyTorch's own snapshot drops references to these, which ends Python 3.11.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object([True, False] * 10**6))
    for setting in SETTINGS:
        for seed in range(int(sys.argv[1]) if sys.argv[1:] else 6):
            print(json.dumps(summary(setting, seed)))
    print(json.dumps(pool_figures()))
