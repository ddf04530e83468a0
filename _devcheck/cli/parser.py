"""The command line's grammar, and its help."""

import argparse
from pathlib import Path
from typing import Any, NoReturn

from _devcheck import __version__
from _devcheck.session import options
from _devcheck.session.settings import DECLARED

REPORT_KEYS = ("json", "sarif", "memory-html", "baseline", "fail-on", "exit-zero")

_OVERVIEW = """\
Find the bugs of a PyTorch program that show only on a GPU, without a GPU.

check a program:
  run       run a script or any command with CUDA simulated
            (for a test suite, use `pytest --devcheck`)
  fit       find the largest batch, or other number, that fits a GPU
  audit     check that custom ops check their devices

read the findings:
  explain   say what a kind of finding means, with an example and its fix
  report    merge and show JSON reports

set up:
  build     build the native libraries now, not on first use
  doctor    say what is built and what is missing"""

_AFTER_RUN = """\
examples:
  devcheck run --keep-going train.py --epochs 1
  devcheck run --devices 4 torchrun --nproc-per-node 4 train.py
  devcheck run --shapes-only --steps 2 --memory-report train.py

Options go before the program. Each is also a key of [tool.devcheck] in
pyproject.toml.

exit status: the program's own; 1 if it succeeded despite errors; 2 for a bad
setting or command; 3 if the program needs something that is not simulated."""

_AFTER_FIT = """\
example:
  devcheck fit --gpu T4 train.py --batch {}

It makes dry runs with --shapes-only, of 3 steps unless --steps is given. The
first line of its output is the answer."""


class _Parser(argparse.ArgumentParser):
    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        # Refused by the command's own parser, so that the message points to the right help.
        parsed, unknown = super().parse_known_args(args, namespace)
        if unknown:
            import difflib

            close = difflib.get_close_matches(unknown[0], self._option_string_actions, 1)
            guess = f"; did you mean {close[0]}?" if close else ""
            self.error(f"unrecognized arguments: {' '.join(unknown)}{guess}")
        return parsed, unknown

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see `{self.prog} --help`)\n")


def _add_run(run: argparse.ArgumentParser) -> None:
    run.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module")
    run.add_argument("-c", dest="code", nargs=argparse.REMAINDER, help="run a string")
    run.add_argument("script", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    tasks = dict.fromkeys(declared.task for declared in DECLARED.values())
    groups = {task: run.add_argument_group(task) for task in tasks}
    for key in options.keys_of("run"):
        groups[DECLARED[key].task].add_argument(*options.flags(key), **options.details(key))


def build() -> argparse.ArgumentParser:
    as_written = argparse.RawDescriptionHelpFormatter
    parser = _Parser(
        prog="devcheck",
        usage="%(prog)s COMMAND [options]",
        description=_OVERVIEW,
        epilog="`devcheck COMMAND --help` has each command's options.",
        formatter_class=as_written,
    )
    parser.add_argument("--version", action="version", version=f"devcheck {__version__}")
    commands = parser.add_subparsers(
        dest="command", metavar="COMMAND", required=True, prog="devcheck", help=argparse.SUPPRESS
    )
    _add_run(
        commands.add_parser(
            "run",
            usage="%(prog)s [options] (script.py | -m module | -c code | command) [arguments ...]",
            description="Run a script or any command with CUDA simulated.",
            epilog=_AFTER_RUN,
            formatter_class=as_written,
            allow_abbrev=False,
        )
    )
    _add_run(
        commands.add_parser(
            "fit",
            usage="%(prog)s [options] (script.py | -m module | command) [arguments with {} ...]",
            description="Find the largest whole number that fits in place of {}.",
            epilog=_AFTER_FIT,
            formatter_class=as_written,
            allow_abbrev=False,
        )
    )

    audit = commands.add_parser("audit", description="Check that custom ops check their devices.")
    audit.add_argument(
        "samples", metavar="MODULE:FUNCTION", help="a function that yields (op, args)"
    )
    audit.add_argument("--simulate", action="store_true", help="even if there is a GPU")
    audit.add_argument("--gpu", metavar="NAME", help="simulate this GPU")

    explain = commands.add_parser("explain", description="Say what a kind of finding means.")
    explain.add_argument("kind", nargs="?", metavar="KIND", help="without one, list them all")

    report = commands.add_parser("report", description="Merge and show JSON reports.")
    for key in REPORT_KEYS:
        report.add_argument(*options.flags(key), **options.details(key))
    report.add_argument("files", nargs="+", type=Path, metavar="FILE")

    commands.add_parser("build", description="Build the native libraries now, not on first use.")
    doctor = commands.add_parser("doctor", description="Say what is built and what is missing.")
    doctor.add_argument(
        "--patches", action="store_true", help="start the simulator, and list what it patches"
    )
    return parser
