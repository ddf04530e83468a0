"""The public C++ header's location."""

from _devcheck.builder.library import CSRC


def include_paths() -> list[str]:
    """Folders to pass as ``extra_include_paths`` so that ``<devcheck/checks.h>`` is found."""
    return [str(CSRC / "include")]
