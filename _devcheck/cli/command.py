"""From what was typed after `devcheck run` to the command that starts the program."""

import dataclasses
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from _devcheck.session import spool
from _devcheck.session.values import SettingError

# Of ELF, Mach-O and universal Mach-O files.
_PROGRAM_STARTS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")

_SHELL_SCRIPTS = (".sh", ".bash", ".slurm", ".sbatch")
_LAUNCHER = re.compile(
    rb"\b(torchrun|torch\.distributed\.(run|launch)|accelerate(\s+|-|\.commands\.)launch)\b"
)


@dataclasses.dataclass(frozen=True)
class Command:
    words: list[str]
    variables: dict[str, str]  # from leading NAME=value words
    main_file: str | None


def _check_not_a_notebook(path: str) -> None:
    # Python would evaluate its JSON as an expression, and succeed.
    if path.lower().endswith(".ipynb"):
        raise SettingError(
            f"cannot run {path}: it is a notebook; use `devcheck run jupyter execute {path}`"
        )


def _is_python(path: str) -> bool:
    import ast
    import warnings

    source = Path(path).read_bytes()
    try:
        with warnings.catch_warnings(action="ignore"):
            return b"\0" in source or bool(ast.parse(source))  # bytecode and archives have nulls
    except SyntaxError:
        return False


def _interpreter_of(path: str) -> list[str]:
    """What runs an existing file; nothing if it runs itself."""
    _check_not_a_notebook(path)
    if path.endswith(".py") or not os.path.isfile(path):
        return [sys.executable]
    try:
        with open(path, "rb") as file:
            first_line = file.readline(512)
    except OSError as error:
        raise SettingError(f"cannot run {path}: {error.strerror}") from error
    if first_line.startswith(_PROGRAM_STARTS):
        return []
    if first_line.startswith(b"#!") and b"python" not in first_line:
        # As the kernel would, but also for a script that is not marked as executable.
        named = os.fsdecode(first_line[2:]).strip().split(maxsplit=1) or ["sh"]
        if shutil.which(named[0]) is None:
            raise SettingError(f"cannot run {path}: its interpreter, {named[0]}, does not exist")
        return named
    is_shell = path.endswith((".sh", ".bash")) or (
        os.access(path, os.X_OK) and not _is_python(path)
    )
    return ["bash"] if is_shell and not first_line.startswith(b"#!") else [sys.executable]


def _find_installed(name: str, variables: dict[str, str]) -> str | None:
    # Our own environment comes last, for when it has not been activated.
    folders = [variables.get("PATH", os.environ.get("PATH", os.defpath))]
    return shutil.which(name, path=os.pathsep.join([*folders, sysconfig.get_path("scripts")]))


def resolve(typed: Sequence[str]) -> Command:
    """Raises SettingError if there is nothing of that name to run."""
    words, variables = list(typed), {}
    while len(words) > 1 and _ASSIGNMENT.match(words[0]) and not os.path.exists(words[0]):
        name, _, variables[name] = words.pop(0).partition("=")
    first, *arguments = words
    if first in ("-m", "-c", "-"):
        return Command([sys.executable, *words], variables, None)
    script = next(
        (word for word in arguments if word.endswith(".py") and os.path.isfile(word)), None
    )
    is_bare_folder = os.path.isdir(first) and not any(Path(first).glob("__main__.py*"))
    if os.path.exists(first) and not is_bare_folder:
        interpreter = _interpreter_of(first)
        if interpreter:
            return Command([*interpreter, *words], variables, first)
        found: str | None = os.path.join(".", first)
    elif first == "nvidia-smi":  # ours, which is on no PATH until the session begins
        return Command([*spool.NVIDIA_SMI, *arguments], variables, None)
    else:
        found = _find_installed(first, variables)
    if found is None and is_bare_folder:
        raise SettingError(f"cannot run {first}: it is a folder without a __main__.py")
    if found is None:
        raise SettingError(f"cannot run {first}: there is no such file or command")
    if re.fullmatch(r"python[0-9.]*", os.path.basename(found)) and not {"-m", "-c"} & {*arguments}:
        _check_not_a_notebook(next((word for word in arguments if os.path.isfile(word)), ""))
    return Command([found, *arguments], variables, script)


def _names_a_launcher(command: Command) -> bool:
    """In its own words, or in a shell script that it runs. A Python script's words are its own."""
    first, *rest = command.words
    if re.fullmatch(r"python[0-9.]*", os.path.basename(first)):
        program = next((word for word in rest if not word.startswith("-")), "")
        is_module = not program.endswith(".py")
        return is_module and _LAUNCHER.search(os.fsencode(" ".join(rest[:4]))) is not None
    scripts = [it for it in rest if it.endswith(_SHELL_SCRIPTS) or it == command.main_file]
    texts = [Path(it).read_bytes() for it in scripts if os.path.isfile(it) and it[-3:] != ".py"]
    texts.append(os.fsencode(" ".join(command.words)))
    return any(map(_LAUNCHER.search, texts))


def as_a_job(command: Command) -> Command:
    """Under --world-size, what has no launcher of its own gets ours."""
    if _names_a_launcher(command):
        return command
    ours = [sys.executable, "-P", "-m", "_devcheck.session.launcher"]
    return dataclasses.replace(command, words=[*ours, *command.words])
