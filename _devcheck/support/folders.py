"""Where the tool is installed."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
