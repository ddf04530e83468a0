"""Every setting, declared once: its option, its key in [tool.devcheck], and how it is read."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from _devcheck.support import gpus
from _devcheck.support.mirroring import Members

from . import values
from .values import SettingError

# What a setting is for. --help and the manual group them by it.
GPU, CHECKS, MEMORY = "choose the GPUs", "choose the checks", "see whether the job fits"
REPORTS, BLAME = "report, and adopt it in CI", "say which code is yours"
TIME = "see how long it takes"
_GPUS_OF_A_NODE = 8


@dataclasses.dataclass(frozen=True)
class Declaration:
    task: str
    default: Any
    parse: Callable[[Any, Path], Any]
    help: str
    metavar: str = ""
    only: str = ""  # the one entry point that has it as an option


def _setting(*facts: Any, **named: Any) -> Any:
    declared = Declaration(*facts, **named)
    return dataclasses.field(default=declared.default, metadata={"declared": declared})


def _switch(task: str, help: str, default: bool = False, only: str = "") -> Any:
    return _setting(task, default, values.flag, help + " (default: on)" * default, only=only)


@dataclasses.dataclass(frozen=True)
class Settings:
    devices: int = _setting(
        GPU,
        2,
        values.devices,
        "simulated devices, from 1 to 64 (default: 2, or 8 with --world-size)",
        "N",
    )
    gpu: str = _setting(
        GPU,
        gpus.DEFAULT,
        values.gpu,
        f"{', '.join(gpus.GPUS)}; A100:40G picks another size (default: {gpus.DEFAULT})",
        "NAME",
    )
    world_size: int | None = _setting(
        GPU, None, values.world_size, "check a job of N ranks, by playing a few", "N", only="run"
    )
    ranks: Sequence[int] | None = _setting(
        GPU,
        None,
        values.ranks,
        "the ranks to play, as in 0,8-11 (default: the first two and the last)",
        "LIST",
        only="run",
    )
    memory: int | None = _setting(
        MEMORY, None, values.memory, "limit each device's live tensors alone, as in 8G", "SIZE"
    )
    memory_report: bool = _switch(MEMORY, "report each device's peak, and what it holds")
    memory_html: str | None = _setting(
        MEMORY, None, values.path, "write that report, and the time report, as a web page", "FILE"
    )
    shapes_only: bool = _switch(
        MEMORY, "compute nothing for large tensors, so that a full-size job runs"
    )
    steps: int | None = _setting(
        MEMORY, None, values.steps, "end after N optimizer steps", "N", only="run"
    )
    writable: tuple[str, ...] = _setting(
        MEMORY,
        (),
        values.paths,
        "keep what a dry run writes there; / turns its protection of files off",
        "PATH",
    )
    time_report: bool = _switch(TIME, "predict a step's time, and note what slows it")
    trace: str | None = _setting(
        TIME, None, values.path, "write the predicted timeline too, for Perfetto", "FILE"
    )
    gpu_link: float | None = _setting(
        TIME, None, values.rate, "GB/s each way between a node's GPUs (default: the GPU's)", "RATE"
    )
    network: float | None = _setting(
        TIME,
        None,
        values.rate,
        "GB/s each way between nodes, for each GPU (default: the GPU's)",
        "RATE",
    )
    keep_going: bool = _switch(CHECKS, "carry on after placement errors, and list them all")
    fail_on: str = _setting(
        REPORTS,
        "error",
        values.severity,
        "the least severity that fails a run or a test: error or warning (default: error)",
        "SEVERITY",
    )
    exit_zero: bool = _switch(REPORTS, "do not fail for findings that the run carried on after")
    syncs: bool = _switch(CHECKS, "list the lines where the host waits for the GPU")
    races: bool = _switch(CHECKS, "look for races between streams", default=True)
    value_checks: bool = _switch(
        CHECKS, "warn of silent bugs: overflows, unwritten memory, ranks that drift", default=True
    )
    gpu_numerics: bool = _switch(
        CHECKS, "let values vary as the GPU's may: TF32, half-precision sums, any order"
    )
    compile_eagerly: bool = _switch(
        CHECKS, "run torch.compile's code without tracing it, which checks less"
    )
    promote: bool = _switch(
        CHECKS, "put what CPU tests or a CPU script make on the GPU, to check their library"
    )
    stand_in: tuple[str, ...] = _setting(
        CHECKS,
        (),
        values.stand_ins,
        f"make a GPU-only library importable: {', '.join(values.STAND_INS)}",
        "LIBRARY",
    )
    strict: bool = _switch(
        CHECKS,
        "fail, rather than skip, a test that needs something that is not simulated",
        only="pytest",
    )
    json: str | None = _setting(REPORTS, None, values.path, "write the report as JSON", "FILE")
    sarif: str | None = _setting(
        REPORTS, None, values.path, "write the report as SARIF 2.1.0", "FILE"
    )
    baseline: str | None = _setting(
        REPORTS,
        None,
        values.path,
        "an earlier JSON report, whose findings do not fail the run",
        "FILE",
    )
    ignore: tuple[str, ...] = _setting(
        REPORTS, (), values.ignore, "leave these findings out", "KIND[:GLOB]"
    )
    user_code: tuple[str, ...] = _setting(
        BLAME, (), values.code, "blame lines in this package or path", "PACKAGE"
    )
    library_code: tuple[str, ...] = _setting(
        BLAME, (), values.code, "never blame lines in this path", "PATH"
    )
    test_code: tuple[str, ...] = _setting(
        BLAME, (), values.code, "with --promote, this path holds tests or their helpers", "PATH"
    )

    @functools.cached_property
    def profile(self) -> gpus.Gpu:
        """The chosen GPU, with the chosen memory."""
        chosen = gpus.find(self.gpu)
        return (
            dataclasses.replace(chosen, memory=self.memory, is_bare=True) if self.memory else chosen
        )

    @functools.cached_property
    def world(self) -> Members | None:
        """The job, under --world-size."""
        if (size := self.world_size) is None:
            return None
        return Members(size, self.ranks or sorted({0, min(1, size - 1), size - 1}))

    @property
    def checks_values(self) -> bool:
        """Mirrored values are not the job's."""
        return self.value_checks and self.world_size is None

    def fails_for(self, severity: str) -> bool:
        return severity in ("error", self.fail_on)

    @property
    def is_dry_run(self) -> bool:
        return self.shapes_only or self.steps is not None or self.world_size is not None

    @property
    def reports_memory(self) -> bool:
        return self.memory_report or self.memory_html is not None

    @property
    def reports_time(self) -> bool:
        return self.time_report or self.trace is not None

    @property
    def report_files(self) -> list[str]:
        return [path for path in (self.json, self.sarif, self.memory_html, self.trace) if path]


DECLARED: dict[str, Declaration] = {
    field.name.replace("_", "-"): field.metadata["declared"]
    for field in dataclasses.fields(Settings)
}


def _parse(given: Mapping[str, Any], base: Path, prefix: str) -> dict[str, Any]:
    parsed = {}
    for key, value in given.items():
        if key not in DECLARED:
            raise SettingError(f"{prefix}{key!r} is unknown; the keys are {', '.join(DECLARED)}")
        try:
            parsed[key.replace("-", "_")] = DECLARED[key].parse(value, base)
        except SettingError as error:
            raise SettingError(f"{prefix}{key}: {error}") from None
    return parsed


def _parse_given(given: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    present = {key.replace("_", "-"): value for key, value in given.items() if value is not None}
    return _parse(present, Path.cwd(), prefix)


def _from_pyproject(folder: Path) -> dict[str, Any]:
    """The nearest [tool.devcheck] in `folder` or above it."""
    for path in (parent / "pyproject.toml" for parent in [folder, *folder.parents]):
        if not path.is_file():
            continue
        try:
            text = path.read_text(encoding="utf-8-sig")
            if "devcheck" not in text:  # as in most projects, which then skip the parser
                continue
            import tomllib

            table = tomllib.loads(text).get("tool", {}).get("devcheck")
        except (OSError, ValueError, AttributeError, RecursionError) as error:
            raise SettingError(f"cannot read {path} as UTF-8 TOML: {error}") from error
        if isinstance(table, dict):
            return _parse(table, path.parent, f"{path}: [tool.devcheck] ")
        if table is not None:
            raise SettingError(f"{path}: tool.devcheck should be a table")
    return {}


def _check_world(chosen: dict[str, Any], prefix: str) -> None:
    size, ranks = chosen.get("world_size"), chosen.get("ranks")
    if ranks and size is None:
        raise SettingError(f"{prefix}ranks needs {prefix}world-size")
    if ranks and size and ranks[-1] >= size:
        raise SettingError(
            f"{prefix}ranks: a job of {size} has no rank {ranks[-1]}; its last is {size - 1}"
        )


def load(
    given: Mapping[str, Any], prefix: str = "--", folder: Path | None = None, is_run: bool = False
) -> Settings:
    """Combine pyproject.toml with `given`, whose values win unless None; lists add up.

    Only `devcheck run` has steps to count and ranks to start. Raises SettingError, in which
    `prefix` leads the names of the given settings.
    """
    chosen = _from_pyproject(folder or Path.cwd())
    for key, value in _parse_given(given, prefix).items():
        chosen[key] = chosen.get(key, ()) + value if isinstance(value, tuple) else value
    for key, declared in DECLARED.items():
        if declared.only == "run" and not is_run:
            chosen.pop(key.replace("-", "_"), None)
    _check_world(chosen, prefix)
    return Settings(**{"devices": _GPUS_OF_A_NODE} | chosen if "world_size" in chosen else chosen)


def load_without_pyproject(given: Mapping[str, Any]) -> Settings:
    return Settings(**_parse_given(given, "--"))
