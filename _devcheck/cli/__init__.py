"""The `devcheck` command."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from _devcheck.findings.text import printable
from _devcheck.session import settings
from _devcheck.session.session import VARIABLE
from _devcheck.session.values import SettingError
from _devcheck.support.console import say


class _Parser(argparse.ArgumentParser):
    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        # Refused by the command's own parser, so that the message points to the right help.
        options, unknown = super().parse_known_args(args, namespace)
        if unknown:
            import difflib

            close = difflib.get_close_matches(unknown[0], self._option_string_actions, 1)
            guess = f"; did you mean {close[0]}?" if close else ""
            self.error(f"unrecognized arguments: {' '.join(unknown)}{guess}")
        return options, unknown

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see `{self.prog} --help`)\n")


def _given(options: argparse.Namespace) -> dict[str, Any]:
    return {
        name: getattr(options, name.replace("-", "_"), None) for name in settings.options("run")
    }


def _run(options: argparse.Namespace) -> int:
    from .run import run

    rest = options.script[options.script[:1] == ["--"] :]
    if options.module is not None:
        rest = ["-m", *options.module, *options.script]
    elif options.code is not None:
        rest = ["-c", *options.code, *options.script]
    if rest in ([], ["-m"], ["-c"]):
        raise SettingError("nothing to run: give a script or a command")
    return run(settings.load(_given(options)), rest)


def _report(options: argparse.Namespace) -> int:
    from .report import merge_reports

    return merge_reports(settings.load_without_pyproject(_given(options)), options.files)


def _audit(options: argparse.Namespace) -> int:
    from .audit import audit_samples

    return audit_samples(options.samples, options.simulate, options.gpu)


def _build(options: argparse.Namespace) -> int:
    from _devcheck.builder import library, loader

    for native in library.LIBRARIES:
        binary = loader.load(native)
        kernels = f", CUDA kernels for {binary.architectures}" if binary.architectures else ""
        print(f"{native.name}: {binary.path} ({binary.route}{kernels})")
    return 0


def _doctor(options: argparse.Namespace) -> int:
    from _devcheck.builder.doctor import diagnose

    rows, healthy = diagnose()
    for subject, state in rows:
        print(f"{subject:<14}{state}")
    return 0 if healthy else 1


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="devcheck", description="Find device bugs in PyTorch programs.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    run = commands.add_parser(
        "run",
        help="run a script or any command with CUDA simulated",
        usage="%(prog)s [options] (script.py | -m module | -c code | command) [arguments ...]",
        epilog="Exit status: the program's own; 1 if it succeeded despite errors; 2 for a bad "
        "setting or command; 3 if the program needs something that is not simulated.",
        allow_abbrev=False,
    )
    for name, details in settings.options("run").items():
        run.add_argument(f"--{name}", **details)
    run.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module")
    run.add_argument("-c", dest="code", nargs=argparse.REMAINDER, help="run a string")
    run.add_argument("script", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    run.set_defaults(command=_run)

    report = commands.add_parser("report", help="merge and show JSON reports")
    for name in ("json", "sarif", "memory-html", "baseline", "exit-zero"):
        report.add_argument(f"--{name}", **settings.options("run")[name])
    report.add_argument("files", nargs="+", type=Path, metavar="FILE")
    report.set_defaults(command=_report)

    audit = commands.add_parser("audit", help="check that custom ops check their devices")
    audit.add_argument(
        "samples", metavar="MODULE:FUNCTION", help="a function that yields (op, args)"
    )
    audit.add_argument("--simulate", action="store_true", help="even if there is a GPU")
    audit.add_argument("--gpu", metavar="NAME", help="simulate this GPU")
    audit.set_defaults(command=_audit)

    build = commands.add_parser("build", help="build the native libraries now, not on first use")
    build.set_defaults(command=_build)
    doctor = commands.add_parser("doctor", help="say what is built and what is missing")
    doctor.set_defaults(command=_doctor)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    parser, arguments = _parser(), sys.argv[1:] if arguments is None else arguments
    if arguments and arguments[0].endswith(".py"):
        parser.error("a script goes after `devcheck run`")
    options = parser.parse_args(arguments)
    if options.command is not _run:
        os.environ[VARIABLE] = ""  # they need no devices of an enclosing session's
    try:
        return int(options.command(options))
    except SettingError as error:
        say(printable(f"devcheck: {error}"))
        return 2
    except ImportError as error:  # torch is missing or broken, or a build failed
        say(f"devcheck: {error}")
        return 1
