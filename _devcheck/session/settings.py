"""Every setting, declared once: its option, its key in [tool.devcheck], and how it is read."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from _devcheck.support import gpus

from . import values
from .values import SettingError


def _setting(
    default: Any, parse: Callable[[Any, Path], Any], help: str, metavar: str = "", only: str = ""
) -> Any:
    """`only` names the one entry point that has it as an option."""
    option: dict[str, Any] = {"help": help, "default": None}
    if isinstance(default, bool):
        option["action"] = "store_false" if default else "store_true"
    else:
        option.update(metavar=metavar, action="append" if default == () else "store")
    facts = {"parse": parse, "option": option, "only": only}
    return dataclasses.field(default=default, metadata=facts)


@dataclasses.dataclass(frozen=True)
class Settings:
    devices: int = _setting(2, values.devices, "simulated devices, from 1 to 64 (default: 2)", "N")
    gpu: str = _setting(
        gpus.DEFAULT,
        values.gpu,
        f"{', '.join(gpus.GPUS)}; A100:40G picks another size (default: {gpus.DEFAULT})",
        "NAME",
    )
    memory: int | None = _setting(
        None, values.memory, "limit each device's live tensors alone, as in 8G", "SIZE"
    )
    memory_report: bool = _setting(
        False, values.flag, "report each device's peak, and what it holds"
    )
    memory_html: str | None = _setting(
        None, values.path, "write that report as a web page too", "FILE"
    )
    shapes_only: bool = _setting(
        False,
        values.flag,
        "compute nothing for large tensors, so that a full-size job runs",
    )
    steps: int | None = _setting(None, values.steps, "end after N optimizer steps", "N", only="run")
    keep_going: bool = _setting(
        False, values.flag, "carry on after placement errors, and list them all"
    )
    exit_zero: bool = _setting(
        False, values.flag, "do not fail for errors that the run carried on after"
    )
    syncs: bool = _setting(False, values.flag, "list the lines where the host waits for the GPU")
    races: bool = _setting(True, values.flag, "do not look for races between streams")
    compile_eagerly: bool = _setting(
        False, values.flag, "run torch.compile's code without tracing it, which checks less"
    )
    stand_in: tuple[str, ...] = _setting(
        (),
        values.stand_ins,
        f"make a GPU-only library importable: {', '.join(values.STAND_INS)}",
        "LIBRARY",
    )
    strict: bool = _setting(
        False,
        values.flag,
        "fail, rather than skip, a test that needs something that is not simulated",
        only="pytest",
    )
    json: str | None = _setting(None, values.path, "write the report as JSON", "FILE")
    sarif: str | None = _setting(None, values.path, "write the report as SARIF 2.1.0", "FILE")
    baseline: str | None = _setting(
        None, values.path, "an earlier JSON report, whose findings do not fail the run", "FILE"
    )
    ignore: tuple[str, ...] = _setting((), values.ignore, "leave these findings out", "KIND[:GLOB]")
    user_code: tuple[str, ...] = _setting(
        (), values.code, "blame lines in this package or path", "PACKAGE"
    )
    library_code: tuple[str, ...] = _setting(
        (), values.code, "never blame lines in this path", "PATH"
    )

    @property
    def profile(self) -> gpus.Gpu:
        """The chosen GPU, with the chosen memory."""
        chosen = gpus.find(self.gpu)
        return dataclasses.replace(chosen, memory=self.memory) if self.memory else chosen

    @property
    def reports_memory(self) -> bool:
        return self.memory_report or self.memory_html is not None

    @property
    def report_files(self) -> list[str]:
        return [path for path in (self.json, self.sarif, self.memory_html) if path]


_TABLE = {field.name.replace("_", "-"): field.metadata for field in dataclasses.fields(Settings)}


def options(entry_point: str) -> dict[str, dict[str, Any]]:
    """The arguments of argparse's add_argument, by the option's name."""
    return {
        "no-" * (row["option"]["action"] == "store_false") + key: row["option"]
        for key, row in _TABLE.items()
        if row["only"] in ("", entry_point)
    }


def _parse(given: Mapping[str, Any], base: Path, prefix: str) -> dict[str, Any]:
    parsed = {}
    for key, value in given.items():
        if key not in _TABLE:
            raise SettingError(f"{prefix}{key!r} is unknown; the keys are {', '.join(_TABLE)}")
        try:
            parsed[key.replace("-", "_")] = _TABLE[key]["parse"](value, base)
        except SettingError as error:
            raise SettingError(f"{prefix}{key}: {error}") from None
    return parsed


def _parse_given(given: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    present = {
        key.replace("_", "-").removeprefix("no-"): value
        for key, value in given.items()
        if value is not None
    }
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
        except (OSError, ValueError, AttributeError) as error:
            raise SettingError(f"cannot read {path} as UTF-8 TOML: {error}") from error
        if isinstance(table, dict):
            return _parse(table, path.parent, f"{path}: [tool.devcheck] ")
        if table is not None:
            raise SettingError(f"{path}: tool.devcheck should be a table")
    return {}


def load(given: Mapping[str, Any], prefix: str = "--", folder: Path | None = None) -> Settings:
    """Combine pyproject.toml with `given`, whose values win unless None; lists add up.

    Raises SettingError, in which `prefix` leads the names of the given settings.
    """
    chosen = _from_pyproject(folder or Path.cwd())
    for key, value in _parse_given(given, prefix).items():
        chosen[key] = chosen.get(key, ()) + value if isinstance(value, tuple) else value
    return Settings(**chosen)


def load_without_pyproject(given: Mapping[str, Any]) -> Settings:
    return Settings(**_parse_given(given, "--"))
