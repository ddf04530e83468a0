"""Knowing a checkpoint file by its name or its first bytes."""

import builtins
import contextlib
import os
import pickle
import stat
from typing import Any

import torch

from . import valueless

SUFFIXES: tuple[str, ...] = (".pt", ".pth", ".ckpt", ".bin", ".safetensors", ".distcp")
SUFFIXES += (".metadata", ".pt2", ".onnx", ".gguf", ".tar")
SUFFIXES += (".pkl", ".pickle", ".joblib", ".npy", ".npz")
SUFFIXES += tuple(it + packed for it in SUFFIXES for packed in (".gz", ".bz2", ".xz", ".zst"))
_LEGACY_START = pickle.dumps(torch.serialization.MAGIC_NUMBER, 2)
_open = builtins.open  # before it is guarded


def size_of(path: str) -> int | None:
    """None unless it is a regular file."""
    with contextlib.suppress(OSError, ValueError):
        status = os.stat(path)
        return status.st_size if stat.S_ISREG(status.st_mode) else None
    return None


def _start_of(path: Any) -> bytes:
    with contextlib.suppress(OSError), _open(path, "rb") as file:
        return file.read(512)
    return b""


def is_from_torch_save(path: str) -> bool:
    start = _start_of(path)
    return (start.startswith(b"PK") and b"data.pkl" in start) or start.startswith(_LEGACY_START)


def holds_no_values(path: Any) -> bool:
    size = size_of(path)
    return size == 0 or (size is not None and _start_of(path).startswith(valueless.START))
