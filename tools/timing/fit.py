"""Fits _devcheck/timing/constants.tsv to measurements.tsv, and tells the error on other rows.

    python tools/timing/fit.py CACHE [--write]

The first run finds each row's calls in the simulator, which takes some minutes, and keeps them in
the file CACHE. It needs timm and scipy.

A third of the families of models, and of the other rows, take no part in the fit. For the error on
an unknown GPU, the fit is repeated without each one.
"""

import argparse
import collections
import csv
import io
import pickle
import re
import subprocess
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.optimize

from _devcheck.support.gpus import GPUS
from _devcheck.timing import calls, cost, network
from _devcheck.timing.work import Call

HERE = Path(__file__).parent
# Of the priors. A GPU's factors are held harder, or they would explain its few kinds of kernel.
PULL_ON_A_KIND, PULL_ON_A_GPU = 0.05, 0.7
GPU_ROWS = {"": (1, 1), ", products": (1.1, 1)}  # with their priors
USUAL_ERROR = 0.05  # beyond it, a row counts less and less


class Row(NamedTuple):
    family: str
    gpu: str
    call: str
    seconds: float

    @property
    def traced_on(self) -> str:
        """Attention's kernel is all that differs among GPUs."""
        return "H100" if GPUS[self.gpu].capability[0] in (9, 10) else "A100"

    @property
    def is_left_out(self) -> bool:
        model = re.match(r"timm_\w+\('(?:tf_)?([a-z]+)", self.call)
        return zlib.crc32((model[1] if model else self.call).encode()) % 3 == 0


def read(path: Path) -> list[list[str]]:
    with path.open() as file:
        return list(csv.reader((line for line in file if line[0] != "#"), delimiter="\t"))


def unpickled(data: bytes) -> Iterator[tuple]:
    file = io.BytesIO(data)
    while file.tell() < len(data):
        yield pickle.load(file)


def traced(rows: list[Row], cache: Path) -> dict[tuple[str, str], list]:
    known = pickle.loads(cache.read_bytes()) if cache.exists() else {}
    for gpu in ("A100", "H100"):
        wanted = dict.fromkeys(it.call for it in rows if it.traced_on == gpu)
        if missing := [call for call in wanted if (gpu, call) not in known]:
            options = ["--gpu", f"{gpu}:1T", "--shapes-only", "--time-report", "--no-value-checks"]
            command = [
                sys.executable,
                "-m",
                "torch_devcheck",
                "run",
                *options,
                HERE / "workloads.py",
            ]
            done = subprocess.run(
                command, input="\n".join(missing).encode(), stdout=subprocess.PIPE
            )
            known |= {(gpu, call): None for call in missing}
            known |= {(gpu, call): found for call, found in unpickled(done.stdout)}
            cache.write_bytes(pickle.dumps(known))
    return known


def is_comparable(row: Row, trace: list | None) -> bool:
    """Training was measured before timm took PyTorch's fused attention."""
    return bool(trace) and not (
        row.family == "timm train" and any("attention" in call[0] for call, _ in trace)
    )


class Model:
    """cost.predict() of every kernel of every row at once, as a function of the constants."""

    def __init__(self, rows: list[Row], traces: dict[tuple[str, str], list]) -> None:
        priors = {name: (float(a), float(b)) for name, a, b in read(HERE / "priors.tsv")}
        self.rows, self.gpus = rows, sorted({row.gpu for row in rows})
        self.names = [*priors, *(gpu + suffix for gpu in self.gpus for suffix in GPU_ROWS)]
        own = [*GPU_ROWS.values()] * len(self.gpus)
        self.priors = np.log(np.maximum([*priors.values(), *own], 1e-3))
        # Nothing beats the published rates by more than a boosted clock explains.
        least = [*[(0.9, 1.04)] * len(priors), *[(0.5, 1), (0.8, 0.9)] * len(self.gpus)]
        self.lowest = np.where(self.priors < np.log(least), -np.inf, np.log(least))
        self.pull = np.repeat([PULL_ON_A_KIND, PULL_ON_A_GPU], [2 * len(priors), 2 * len(own)])
        self.fixed, kernels = np.zeros(len(rows)), []
        for number, row in enumerate(rows):
            counts, gpu = collections.Counter(), GPUS[row.gpu]
            for call, count in traces[row.traced_on, row.call]:
                for work in calls.kernels_of(Call(*call)):
                    counts[work] += count
            for work, count in counts.items():
                if work.kind in priors:
                    indices = (
                        number,
                        self.names.index(work.kind),
                        self.names.index(cost.row_of(row.gpu, work)),
                    )
                    kernels.append((*indices, count, *cost.least_seconds(work, gpu)))
                else:
                    self.fixed[number] += count * cost.predict(work, gpu)[0]
        columns = np.array(kernels).T
        self.row, self.kind, self.gpu = columns[:3].astype(int)
        self.count, self.computing, self.moving = columns[3:]
        self.measured = np.array([row.seconds for row in rows])

    def kernel_seconds(self, logs: np.ndarray) -> np.ndarray:
        compute, memory = logs.reshape(-1, 2).T
        computing = self.computing * np.exp(compute[self.kind] + compute[self.gpu])
        return self.count * cost.roofline(
            computing, self.moving * np.exp(memory[self.kind] + memory[self.gpu])
        )

    def ratios(self, logs: np.ndarray) -> np.ndarray:
        return (
            np.bincount(self.row, self.kernel_seconds(logs), len(self.rows)) + self.fixed
        ) / self.measured

    def fit(self, is_used: np.ndarray, start: np.ndarray) -> np.ndarray:
        def residuals(logs: np.ndarray) -> np.ndarray:
            pull = self.pull * (logs - self.priors.ravel())
            return np.concatenate([np.log(self.ratios(logs))[is_used], pull])

        options = {"loss": "soft_l1", "f_scale": USUAL_ERROR, "ftol": 1e-4}
        options["bounds"] = self.lowest.ravel() - 1e-6, np.inf
        return scipy.optimize.least_squares(residuals, start.ravel(), **options).x.reshape(-1, 2)

    def mean_of(self, kin: str, logs: np.ndarray, other_than: str = "") -> np.ndarray:
        gpus = [it for it in self.gpus if cost.kin_of(GPUS[it]) == kin and it != other_than]
        return np.mean([logs[self.names.index(it) :][: len(GPU_ROWS)] for it in gpus], 0)

    @property
    def start(self) -> np.ndarray:
        """Near the roofline's corner, where both of a kind's factors have an effect."""
        start, is_per_element = self.priors.copy(), self.priors[:, 0] > np.log(4)
        start[is_per_element, 0] = np.maximum(start[is_per_element, 0], np.log(30))
        return start


def summary(ratios: np.ndarray) -> str:
    median, high = np.quantile(abs(ratios - 1), [0.5, 0.9])
    return f"{len(ratios):5} rows, median {median:5.1%}, 90th percentile {high:5.1%}"


def collective_ratio(row: Row) -> float:
    op, elements, ranks = re.findall(r"\w+", row.call)
    gpu = GPUS[row.gpu]
    links = network.Links(gpu.nvlink or gpu.pcie, gpu.network, bool(gpu.nvlink), gpu.has_multicast)
    op = op.replace("alltoall", "all_to_all")
    return network.collective_seconds(op, 2 * int(elements), int(ranks), 1, links) / row.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--write", action="store_true", help="replace constants.tsv")
    parser.add_argument("--quick", action="store_true", help="leave no GPU out")
    options = parser.parse_args()
    rows = [Row(*facts, float(ms) / 1000) for *facts, ms, _ in read(HERE / "measurements.tsv")[1:]]
    collectives = [row for row in rows if row.family == "collective"]
    traces = traced(rows := [row for row in rows if row.family != "collective"], options.cache)
    model = Model(
        rows := [row for row in rows if is_comparable(row, traces[row.traced_on, row.call])], traces
    )
    is_left_out = np.array([row.is_left_out for row in rows])
    families, gpus = (np.array([row[i] for row in rows]) for i in (0, 1))
    logs = model.fit(~is_left_out, model.start)
    ratios = model.ratios(logs)
    print(f"{'fitted':24}{summary(ratios[~is_left_out])}")
    print(f"{'left out':24}{summary(ratios[is_left_out])}")
    for family in dict.fromkeys(families):
        print(f"  {family:22}{summary(ratios[is_left_out & (families == family)])}")
    print(f"{'collectives':24}{summary(np.array(list(map(collective_ratio, collectives))))}")
    unknown = np.zeros(len(rows))
    for gpu in [] if options.quick else model.gpus:
        without, first = model.fit(~is_left_out & (gpus != gpu), logs), model.names.index(gpu)
        without[first : first + len(GPU_ROWS)] = model.mean_of(cost.kin_of(GPUS[gpu]), without, gpu)
        unknown[gpus == gpu] = model.ratios(without)[gpus == gpu]
        print(f"  {gpu + ' left out too':22}{summary(unknown[is_left_out & (gpus == gpu)])}")
    if not options.quick:
        print(f"{'GPU left out too':24}{summary(unknown[is_left_out])}")
    if options.write:
        table = dict(zip(model.names, logs, strict=True))
        for kin in cost.OTHER_GPUS:
            table |= zip((kin + it for it in GPU_ROWS), model.mean_of(kin, logs), strict=True)
        lines = [f"{name}\t{np.exp(a):.3f}\t{np.exp(b):.3f}\n" for name, (a, b) in table.items()]
        head = "# Written by tools/timing/fit.py. A kind of kernel or a GPU, and its Factors.\n"
        cost.CONSTANTS.write_text(head + "".join(lines))


if __name__ == "__main__":
    main()
