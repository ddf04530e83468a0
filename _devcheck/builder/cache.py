"""Where JIT-built libraries are kept."""

import atexit
import functools
import hashlib
import json
import os
import shutil
import stat
import tempfile
from pathlib import Path

from .library import Library, Stamp


def entry_name(library: Library, stamp: Stamp, architectures: str) -> str:
    # The compiler is left out, so that a finished entry is found on a machine that has none.
    key = json.dumps([stamp, architectures], sort_keys=True)
    return f"{library.name}-{stamp['torch']}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"


def roots() -> list[Path]:
    """The lasting cache folders, in order of preference. They need not exist."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    bases = [Path(user_cache, "torch_extensions")] if os.path.isabs(user_cache) else []
    if chosen := os.environ.get("TORCH_EXTENSIONS_DIR"):
        bases.insert(0, Path(chosen).absolute())
    return [base / "torch_devcheck" for base in bases]


def _only_we_can_write(path: Path) -> bool:
    try:
        status = path.stat()
    except OSError:
        return False
    return status.st_uid in (os.geteuid(), 0) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def find(name: str) -> Path | None:
    """The finished binary of that entry. One that another user could have replaced is ignored."""
    for root in roots():
        binary = root / f"{name}.so"
        if _only_we_can_write(root) and _only_we_can_write(binary):
            return binary
    return None


def writable_root() -> Path | None:
    for root in roots():
        try:
            root.mkdir(mode=0o755, parents=True, exist_ok=True)
        except OSError:
            continue
        if _only_we_can_write(root) and os.access(root, os.W_OK):
            return root
    return None


@functools.cache
def temporary_root() -> Path:
    """A private folder that lasts as long as this process."""
    root, owner = Path(tempfile.mkdtemp(prefix="torch_devcheck-")), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:
            shutil.rmtree(root, ignore_errors=True)

    return root
