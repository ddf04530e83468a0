"""What outlasts a dry run."""

import contextlib
import fcntl
import os
from collections.abc import Iterator

from .plan import MARKER, is_within, requests_in


def _first(*variables: str, otherwise: str) -> str:
    chosen = next(filter(None, map(os.environ.get, variables)), otherwise)
    return os.path.expandvars(os.path.expanduser(chosen))


def _caches() -> list[str]:
    """Of built code and of downloaded models, which hold none of the program's values."""
    cache = _first("XDG_CACHE_HOME", otherwise="~/.cache")
    hugging_face = _first("HF_HOME", otherwise=f"{cache}/huggingface")
    triton = _first("TRITON_HOME", otherwise="~")
    return [
        _first("TORCH_EXTENSIONS_DIR", otherwise=f"{cache}/torch_extensions"),
        _first("TRITON_CACHE_DIR", otherwise=f"{triton}/.triton/cache"),
        _first("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", otherwise=f"{hugging_face}/hub"),
        _first("TORCH_HOME", otherwise=f"{cache}/torch") + "/hub",
    ]


def _open_outputs() -> Iterator[str]:
    """Such as the log of `>> log`, which the program may open again as /dev/stdout."""
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            path = os.readlink(f"/proc/self/fd/{name}")
            if fcntl.fcntl(int(name), fcntl.F_GETFL) & os.O_ACCMODE and os.path.lexists(path):
                yield path


def by_default() -> list[str]:
    """A cache that has been pointed at the working folder, or above it, is not among them."""
    caches = [it for it in map(os.path.realpath, _caches()) if not is_within(os.getcwd(), it)]
    return [*caches, *_open_outputs()]


def enclosing_scratch() -> str | None:
    """The scratch folder of the dry run that this process is a part of."""
    with contextlib.suppress(OSError):
        return os.readlink(MARKER)
    return None


def request(*paths: str) -> None:
    """Have these files outlast the dry run that this process is a part of, if any."""
    if paths and (scratch := enclosing_scratch()):
        with open(requests_in(scratch), "ab") as requests:
            requests.write(b"".join(os.fsencode(os.path.realpath(it)) + b"\0" for it in paths))
