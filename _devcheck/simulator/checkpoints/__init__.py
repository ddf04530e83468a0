"""A run that makes values up, or is cut short, must not harm a real checkpoint."""

from . import files, saving


def install() -> None:
    files.install()
    saving.install()
