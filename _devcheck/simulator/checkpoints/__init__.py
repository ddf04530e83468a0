"""A run that makes values up, or is cut short, must not harm a real checkpoint."""

from . import files, saving
from .files import refuse_all

__all__ = ["install", "refuse_all"]


def install() -> None:
    files.install()
    saving.install()
