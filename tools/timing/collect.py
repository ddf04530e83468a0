"""Writes measurements.tsv: a sample of times that other projects measured on real GPUs.

    python tools/timing/collect.py TIMM LIGER AICONFIGURATOR

Each argument is a git repository of that project, which must have the commit that SOURCES names.
It needs pyarrow.
"""

import collections
import csv
import io
import json
import re
import subprocess
import sys
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow.parquet

SOURCES = {
    "timm": ("huggingface/pytorch-image-models", "aa4b5850c154", "Apache-2.0", "Ross Wightman"),
    "liger": ("linkedin/Liger-Kernel", "ead96b618e5c", "BSD-2-Clause", "LinkedIn"),
    "aiconfigurator": ("ai-dynamo/aiconfigurator", "095f58a51c4c", "Apache-2.0", "NVIDIA"),
}
REPOSITORIES = dict(zip(SOURCES, sys.argv[1:], strict=True))
ATTENTION = "attention({batch_size}, {isl}, {num_heads}, {num_key_value_heads}, {head_dim})"
Row = tuple[str, str, str, float, str, str]  # family, GPU, call, milliseconds, source, file


def read(source: str, file: str) -> bytes:
    command = ["git", "-C", REPOSITORIES[source], "show", f"{SOURCES[source][1]}:{file}"]
    return subprocess.run(command, capture_output=True, check=True).stdout


def table(source: str, file: str) -> list[dict[str, Any]]:
    if file.endswith(".csv"):
        return list(csv.DictReader(io.StringIO(read(source, file).decode())))
    return pyarrow.parquet.read_table(io.BytesIO(read(source, file))).to_pylist()


def sample(members: Iterable[Any], count: int) -> list[Any]:
    """By a checksum, so that nobody chooses them."""
    return sorted(members, key=lambda each: zlib.crc32(repr(each).encode()))[:count]


def timm() -> Iterator[Row]:
    files = {
        "infer-amp-nchw-pt240-cu124-rtx3090": "RTX 3090",
        "infer-amp-nhwc-pt240-cu124-rtx3090": "RTX 3090",
        "infer-amp-nchw-pt240-cu124-rtx4090": "RTX 4090",
        "infer-amp-nhwc-pt240-cu124-rtx4090": "RTX 4090",
        "infer-amp-nchw-pt291-cu130-5090": "RTX 5090",
        "train-amp-nchw-pt112-cu113-rtx3090": "RTX 3090",
        "train-amp-nhwc-pt112-cu113-rtx3090": "RTX 3090",
    }
    rows: dict[str, dict[str, Row]] = collections.defaultdict(dict)
    for name, gpu in files.items():
        mode, file = name[:5], f"results/benchmark-{name}.csv"
        for it in table("timm", file):
            size, batch, ms = (
                it[f"{mode}_{key}"] for key in ("img_size", "batch_size", "step_time")
            )
            call = f"timm_{mode}({it['model']!r}, {size}, {batch}, {'nhwc' in name})"
            if ms and 25 < float(ms) < 1500 and float(it["param_count"]) < 120:
                rows[it["model"]].setdefault(
                    name, (f"timm {mode}", gpu, call, float(ms), "timm", file)
                )
    families = collections.defaultdict(list)
    for model, own in rows.items():
        if sum(name.startswith("infer") for name in own) == 5:
            families[re.match("[a-z]+", model.removeprefix("tf_"))[0]].append(model)
    # The larger a family, the more it is used.
    models = [it for same in families.values() for it in sample(same, 1 + len(same) // 8)]
    trained = sample((it for it in models if re.search("res|net|vgg|dla|xception", it)), 36)
    for model in sorted(models):
        yield from (it for it in rows[model].values() if "infer" in it[0] or model in trained)


def liger() -> Iterator[Row]:
    file = "benchmark/data/all_benchmark_data.csv"
    gpus = {"A100-SXM4-80GB": "A100", "H100 80GB HBM3": "H100", "B200": "B200"}
    gpus |= {f"GeForce RTX {it}": f"RTX {it}" for it in (3090, 4090)}
    calls = {
        "cross_entropy": "cross_entropy(16384, {x})",
        "fused_linear_cross_entropy": "head_loss({x}, {H}, {V})",
        "geglu": "gated_mlp({bsz} * {x}, {hidden_size}, {intermediate_size})",
        "tiled_geglu": "gated_mlp({bsz} * {x}, {hidden_size}, {intermediate_size})",
        "layer_norm": "layer_norm({M}, {x})",
        "rms_norm": "plain_rms_norm({M}, {x})",
        "megatron_rms_norm": "rms_norm({S}, {x})",
        "group_norm": "group_norm({M}, {x}, {H})",
        "softmax": "softmax({M}, {x}, {dtype})",
        "jsd": "jensen_shannon({x}, {vocab_size})",
        "tvd": "total_variation(16384, {x})",
    }
    for it in table("liger", file):
        gpu, name = gpus.get(it["gpu_name"].removeprefix("NVIDIA ")), it["kernel_name"]
        is_plain = (
            it["kernel_provider"] in ("huggingface", "torch") and it["metric_name"] == "speed"
        )
        # A shorter one is bound by Python.
        is_whole = it["kernel_operation_mode"] == "full" and float(it["y_value_50"] or 0) > 0.3
        if gpu and name in calls and is_plain and is_whole:
            call = calls[name].format(
                x=it["x_value"], **json.loads(it["extra_benchmark_config_str"])
            )
            yield "liger", gpu, call, round(float(it["y_value_50"]), 4), "liger", file


def aiconfigurator() -> Iterator[Row]:
    releases = {
        "A100": ("a100_sxm", "0.14.0", "2.27.3"),
        "L40S": ("l40s", "0.24.0", "2.27.3"),
        "H100": ("h100_sxm", "0.24.0", "2.29.2"),
        "H200": ("h200_sxm", "0.24.0", "2.29.2"),
        "B200": ("b200_sxm", "0.24.0", "2.29.2"),
    }
    for gpu, (system, vllm, nccl) in releases.items():
        folder = f"aic-core/src/aiconfigurator_core/systems/data/{system}"

        def chosen(family: str, file: str, count: int, call: Any, gpu: str = gpu) -> Iterator[Row]:
            found = {call(it): it["latency"] for it in table("aiconfigurator", file)}
            # A shorter one is bound by its launch.
            for it in sample((it for it in found if it and found[it] > 0.025), count):
                yield family, gpu, it, round(found[it], 5), "aiconfigurator", file

        yield from chosen(
            "product",
            f"{folder}/gemm/vllm/{vllm}/gemm_perf.parquet",
            60,
            lambda it: (
                it["gemm_dtype"] in ("bfloat16", "float16") and "linear({m}, {n}, {k})".format(**it)
            ),
        )
        yield from chosen(
            "attention",
            f"{folder}/attention/vllm/{vllm}/context_attention_perf.parquet",
            20,
            lambda it: (
                "16" in it["attn_dtype"]
                and "16" in it["kv_cache_dtype"]
                and it["isl"] >= 256
                and it["head_dim"] <= 128
                and not it.get("window_size")
                and ATTENTION.format(**it)
            ),
        )
        yield from chosen(
            "collective",
            f"{folder}/comm/nccl/{nccl}/nccl_perf.parquet",
            20,
            lambda it: (
                it["nccl_dtype"] == "half" and "{op_name}({message_size}, {num_gpus})".format(**it)
            ),
        )


def main() -> None:
    rows = list(dict.fromkeys([*timm(), *liger(), *aiconfigurator()]))
    files = list(dict.fromkeys((source, file) for *_, source, file in rows))
    with Path(__file__).with_name("measurements.tsv").open("w") as out:
        print("# Times that others measured on real GPUs. collect.py has chosen them.", file=out)
        for number, (source, file) in enumerate(files):
            name, commit, licence, owner = SOURCES[source]
            print(
                f"# {number}: https://github.com/{name}/blob/{commit}/{file} ({owner}, {licence})",
                file=out,
            )
        print("family\tgpu\tcall\tms\tsource", file=out)
        for *facts, source, file in rows:
            print(*facts, files.index((source, file)), sep="\t", file=out)


main()
