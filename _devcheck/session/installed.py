"""Packages that were installed from the user's own repository, as by `pip install .`."""

import dataclasses
import filecmp
import functools
import importlib.metadata
import json
import os
import urllib.parse
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

_DEEPEST_SOURCE = 2  # folders between a project and its package, as in python/src/pkg


@dataclasses.dataclass(frozen=True)
class Copy:
    """An installed package or module."""

    path: Path
    source: Path | None  # in the repository; None if the build has renamed or generated it

    def in_source(self, file: str) -> str | None:
        if self.source is None or not PurePath(file).is_relative_to(self.path):
            return None
        return str(self.source / PurePath(file).relative_to(self.path))

    def in_copy(self, path: str) -> str | None:
        """What a file or folder of the repository has become."""
        if self.source is None:
            return None
        if self.source.is_relative_to(path):
            return str(self.path)
        return Copy(self.source, self.path).in_source(path)


def _repository_of(path: Path) -> Path | None:
    return next((each for each in (path, *path.parents) if (each / ".git").exists()), None)


def _is_ours(origin: Path, root: Path) -> bool:
    if repository := _repository_of(root):
        return _repository_of(origin) == repository
    # conda's packages name folders of the machine that built them, and containers start in /.
    is_near = origin.is_relative_to(root) or root.is_relative_to(origin)
    return is_near and origin.exists() and root != root.parent


def _packages_of(distribution: importlib.metadata.Distribution) -> set[PurePath]:
    """Its outermost regular packages, since others may share a namespace, and its loose modules."""
    files = {PurePath(each) for each in distribution.files or () if each.suffix == ".py"}
    packages = {file.parent for file in files if file.name == "__init__.py"}
    return {
        next((each for each in reversed(file.parents) if each in packages), file)
        for file in files
        if ".." not in file.parts
    }


def _source_of(package: PurePath, project: Path) -> Path | None:
    folders = [project]
    for depth in range(_DEEPEST_SOURCE + 1):
        if depth > 0:
            below = (each for folder in folders for each in folder.glob("*/"))
            folders = sorted(filter(_may_hold_sources, below))
        for found in (folder / package for folder in folders):
            if os.path.isfile(found) or os.path.isfile(found / "__init__.py"):
                return found
    return None


def _may_hold_sources(folder: Path) -> bool:
    is_built = folder.name == "build" or folder.name.startswith(".")
    is_package_or_venv = any(os.path.exists(folder / it) for it in ("__init__.py", "pyvenv.cfg"))
    return not (is_built or is_package_or_venv)


def _origin_record(distribution: importlib.metadata.Distribution) -> dict[str, Any]:
    """PEP 610. Another package's broken record is no reason to refuse a run."""
    try:
        return dict(json.loads(distribution.read_text("direct_url.json") or "{}"))
    except (ValueError, TypeError):
        return {}


def _find(root: Path) -> Iterator[Copy]:
    for distribution in importlib.metadata.distributions():
        record = _origin_record(distribution)
        url = urllib.parse.urlsplit(record.get("url", ""))
        if url.scheme != "file" or record.get("dir_info", {}).get("editable"):
            continue
        origin = Path(urllib.parse.unquote(url.path), record.get("subdirectory", "")).resolve()
        is_archive = "archive_info" in record
        project = (_repository_of(root) or root) if is_archive else origin
        for package in _packages_of(distribution) if _is_ours(origin, root) else ():
            # A wheel that lies in the repository may well be somebody else's.
            if (source := _source_of(package, project)) or not is_archive:
                yield Copy(Path(str(distribution.locate_file(package))), source)


@functools.cache
def copies(root: str) -> tuple[Copy, ...]:
    return tuple(_find(Path(root).resolve()))


@functools.cache
def in_repository(root: str, file: str) -> str:
    """The file's source, unless that has changed since, and with it the numbers of its lines."""
    for source in filter(None, (copy.in_source(file) for copy in copies(root))):
        if os.path.isfile(source) and filecmp.cmp(source, file, shallow=False):
            return source
    return file
