"""The `devcheck` command. Each subcommand imports only what it needs."""

import argparse
import os
import sys
from collections.abc import Sequence

from _devcheck.findings.terminal import printable
from _devcheck.session import options, settings
from _devcheck.session.session import VARIABLE
from _devcheck.session.values import SettingError
from _devcheck.support.console import say

from . import parser


def _run(parsed: argparse.Namespace) -> int:
    from .fit import fit
    from .run import run

    rest = parsed.script[parsed.script[:1] == ["--"] :]
    if parsed.module is not None:
        rest = ["-m", *parsed.module, *parsed.script]
    elif parsed.code is not None:
        rest = ["-c", *parsed.code, *parsed.script]
    if rest in ([], ["-m"], ["-c"]):
        raise SettingError("nothing to run: give a script or a command")
    start = fit if parsed.command == "fit" else run
    return start(options.given(parsed, options.keys_of("run")), rest)


def _audit(parsed: argparse.Namespace) -> int:
    from .audit import audit_samples

    return audit_samples(parsed.samples, parsed.simulate, parsed.gpu)


def _explain(parsed: argparse.Namespace) -> int:
    from .explain import explain

    return explain(parsed.kind)


def _report(parsed: argparse.Namespace) -> int:
    from .report import merge_reports

    given = options.given(parsed, parser.REPORT_KEYS)
    return merge_reports(settings.load_without_pyproject(given), parsed.files)


def _build(parsed: argparse.Namespace) -> int:
    from _devcheck.builder import library, loader

    for native in library.LIBRARIES:
        binary = loader.load(native)
        kernels = f", CUDA kernels for {binary.architectures}" if binary.architectures else ""
        print(f"{native.name}: {binary.path} ({binary.route}{kernels})")
    return 0


def _doctor(parsed: argparse.Namespace) -> int:
    from _devcheck.builder.doctor import diagnose

    from .patches import list_patches

    if parsed.patches:
        return list_patches()
    rows, healthy = diagnose()
    for subject, state in rows:
        print(f"{subject:<14}{state}")
    return 0 if healthy else 1


_COMMANDS = {
    "run": _run,
    "fit": _run,
    "audit": _audit,
    "explain": _explain,
    "report": _report,
    "build": _build,
    "doctor": _doctor,
}


def main(arguments: Sequence[str] | None = None) -> int:
    grammar, arguments = parser.build(), sys.argv[1:] if arguments is None else arguments
    if arguments and arguments[0].endswith(".py"):
        grammar.error("a script goes after `devcheck run`")
    parsed = grammar.parse_args(arguments)
    if parsed.command not in ("run", "fit"):
        os.environ[VARIABLE] = ""  # they need no devices of an enclosing session's
    try:
        return _COMMANDS[parsed.command](parsed)
    except SettingError as error:
        say(printable(f"devcheck: {error}"))
        return 2
    except ImportError as error:  # torch is missing or broken, or a build failed
        say(f"devcheck: {error}")
        return 1
