"""Which notebook and cell a kernel's temporary file stands for."""

import contextlib
import functools
import json
import linecache
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from _devcheck.findings.place import CELL
from _devcheck.support import platform

_CELL_FILE = re.compile(r"/ipykernel_\d+/\d+\.py$")
_FIRST_FOLDER = Path(os.path.abspath(os.curdir))  # a kernel starts beside its notebook
_MOST_ANCESTORS = 4


def is_cell(file: str) -> bool:
    return "ipykernel.compiler" in sys.modules and bool(_CELL_FILE.search(file))


def _named_notebooks() -> Iterator[str]:
    """By an editor, by Jupyter's server, or on the command line of what started the kernel."""
    yield getattr(sys.modules["__main__"], "__vsc_ipynb_file__", "")
    yield os.environ.get("JPY_SESSION_NAME", "")
    pid = os.getpid()
    for _ in range(_MOST_ANCESTORS):
        if pid := platform.parent_of(pid):
            yield from platform.command_of(pid)


def _candidates(root: str) -> Iterator[Path]:
    for name in _named_notebooks():
        if name.endswith(".ipynb"):
            yield from (Path(root, name), _FIRST_FOLDER / os.path.basename(name))
    for folder in (_FIRST_FOLDER, Path(root)):
        yield from sorted(folder.glob("*.ipynb"))


@functools.cache
def name_of_cell(file: str, root: str) -> str:
    """Cells count from 1. The kernel names each one's file after its text."""
    file_for = sys.modules["ipykernel.compiler"].get_file_name
    for path in dict.fromkeys(_candidates(root)):
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            for number, cell in enumerate(json.loads(path.read_bytes())["cells"], start=1):
                text = "".join(cell["source"])
                if cell["cell_type"] == "code" and file in map(file_for, (text, text + "\n")):
                    name = os.path.normpath(path) + CELL.format(number)
                    # For the comments that silence a finding.
                    linecache.cache[name] = (len(text), None, linecache.getlines(file), name)
                    return name
    return "<notebook cell>"
