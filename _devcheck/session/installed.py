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

_DEEPEST_SOURCE = 3  # folders between a project and its package, as in python/src/pkg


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
    return origin.is_relative_to(root) or root.is_relative_to(origin)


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
    for depth in range(_DEEPEST_SOURCE + 1):
        for found in sorted(project.glob("*/" * depth + str(package))):
            folders = found.relative_to(project).parts[:depth]
            is_built = any(each == "build" or each.startswith(".") for each in folders)
            if not is_built and (found.is_file() or (found / "__init__.py").exists()):
                return found
    return None


def _find(root: Path) -> Iterator[Copy]:
    for distribution in importlib.metadata.distributions():
        record = json.loads(distribution.read_text("direct_url.json") or "{}")  # PEP 610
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
