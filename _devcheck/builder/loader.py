"""Choosing a binary for the installed torch and opening it, once per process."""

import dataclasses
import json
import threading
from pathlib import Path

from . import cache, toolchain
from .library import BuildError, Library, Stamp, torch_cuda_version

PREBUILT_FOLDER = Path(__file__).parent


@dataclasses.dataclass(frozen=True)
class Binary:
    path: Path
    route: str  # "ahead of time" or "JIT"
    architectures: str  # of its CUDA kernels; empty if it has none


@dataclasses.dataclass
class Plan:
    """What loading a library would do. Making one compiles and writes nothing."""

    stamp: Stamp
    architectures: str = ""
    binary: Binary | None = None
    notes: list[str] = dataclasses.field(default_factory=list)


def plan(library: Library) -> Plan:
    result = Plan(library.stamp())
    prebuilt = _find_prebuilt(library, result)
    mode = toolchain.cuda_mode() if library.has_cuda_sources else "off"
    if prebuilt and prebuilt.architectures:
        result.binary = prebuilt
        return result
    gpus = toolchain.gpu_architectures() if mode != "off" and torch_cuda_version() else []
    if gpus or mode == "on":
        result.architectures = toolchain.choose_architectures(gpus)
        result.binary = _find_cached(library, result)
        if result.binary:
            return result
        try:
            toolchain.find_nvcc()
            if gpus and prebuilt and mode == "auto":
                toolchain.find_compiler()
            return result
        except BuildError as error:
            if mode == "on":
                raise BuildError(f"DEVCHECK_CUDA=on, but {error}") from None
            result.architectures = ""
            result.notes.append(f"no CUDA kernels: {error}")
    result.binary = prebuilt or _find_cached(library, result)
    return result


def wheel_folder(stamp: Stamp) -> Path:
    return PREBUILT_FOLDER / "prebuilt" / stamp["torch"]


def _find_prebuilt(library: Library, result: Plan) -> Binary | None:
    """One that a wheel carries for this torch, or else one that was built during the install."""
    folders = wheel_folder(result.stamp), PREBUILT_FOLDER
    paths = (folder / f"{library.name}.so" for folder in folders)
    if (path := next(filter(Path.exists, paths), None)) is None:
        if carried := sorted(each.name for each in PREBUILT_FOLDER.glob("prebuilt/*")):
            result.notes.append(f"this wheel carries {library.name} for torch {', '.join(carried)}")
        return None
    try:
        record = json.loads(path.with_suffix(".stamp.json").read_text())
        built_for, architectures = dict(record["stamp"]), str(record["architectures"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        result.notes.append(f"skipped the prebuilt {path.name}: its stamp is unreadable ({error})")
        return None
    for key, value in result.stamp.items():
        if built_for.get(key) != value:
            result.notes.append(
                f"skipped the prebuilt {path.name}: it was built for {key} {built_for.get(key)}, "
                f"and this is {value}"
            )
            return None
    return Binary(path, "ahead of time", architectures)


def _find_cached(library: Library, result: Plan) -> Binary | None:
    path = cache.find(cache.entry_name(library, result.stamp, result.architectures))
    return Binary(path, "JIT", result.architectures) if path else None


_lock = threading.Lock()
_outcomes: dict[str, Binary | BuildError] = {}


def load(library: Library) -> Binary:
    """Open the library, building it first if need be.

    Raises BuildError, listing every attempt. A failure is remembered and raised again.
    """
    import torch

    with _lock:
        if library.name not in _outcomes:
            notes: list[str] = []
            try:
                _outcomes[library.name] = _load(library, notes)
            except (BuildError, OSError) as error:
                attempts = "".join(f"\n  - {line}" for line in [*notes, str(error)])
                _outcomes[library.name] = BuildError(
                    f"torch_devcheck could not load {library.name} for torch {torch.__version__}:"
                    f"{attempts}\nRun `devcheck doctor` for the state of the installation."
                )
        outcome = _outcomes[library.name]
    if isinstance(outcome, BuildError):
        raise outcome
    return outcome


def _load(library: Library, notes: list[str]) -> Binary:
    import torch

    # Defining a namespace twice aborts the process, so look before opening anything.
    if library.namespace and any(
        name.startswith(f"{library.namespace}::") for name in torch._C._dispatch_get_all_op_names()
    ):
        raise BuildError(
            f"torch.ops.{library.namespace} is already defined, probably by a second copy of "
            "torch_devcheck. Import only one."
        )
    chosen = plan(library)
    notes += chosen.notes
    if chosen.binary:
        try:
            torch.ops.load_library(str(chosen.binary.path))
            return chosen.binary
        except OSError as error:
            notes.append(f"{chosen.binary.path} does not load: {error.__cause__ or error}")
            if chosen.binary.route == "JIT":
                chosen.binary.path.unlink(missing_ok=True)

    from . import jit  # only a build needs its imports

    name = cache.entry_name(library, chosen.stamp, chosen.architectures)
    path = cache.find(name) or jit.build(library, name, chosen.architectures, notes)
    torch.ops.load_library(str(path))
    return Binary(path, "JIT", chosen.architectures)
