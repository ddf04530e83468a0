"""The `devcheck` command."""

import argparse
import sys
from collections.abc import Sequence
from typing import NoReturn

from . import defer_loading


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see `{self.prog} --help`)\n")


def _build(options: argparse.Namespace) -> int:
    from torch_devcheck._native import library, loader

    for native in library.LIBRARIES:
        binary = loader.load(native)
        kernels = f", CUDA kernels for {binary.architectures}" if binary.architectures else ""
        print(f"{native.name}: {binary.path} ({binary.route}{kernels})")
    return 0


def _doctor(options: argparse.Namespace) -> int:
    from torch_devcheck._native.doctor import diagnose

    rows, healthy = diagnose()
    for subject, state in rows:
        print(f"{subject:<14}{state}")
    return 0 if healthy else 1


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="devcheck", description="Find device bugs in PyTorch programs.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    build = commands.add_parser("build", help="build the native libraries now, not on first use")
    build.set_defaults(command=_build)
    doctor = commands.add_parser("doctor", help="say what is built and what is missing")
    doctor.set_defaults(command=_doctor)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    defer_loading()
    try:
        return int(options.command(options))
    except ImportError as error:  # torch is missing or broken, or a build failed
        print(f"devcheck: {error}", file=sys.stderr)
        return 1
