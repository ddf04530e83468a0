"""What a kind means and how to fix it, for `devcheck explain` and SARIF's rule help."""

import dataclasses
from pathlib import Path

from .kinds import KINDS

EXAMPLES = Path(__file__).with_name("examples")


@dataclasses.dataclass(frozen=True)
class Example:
    """Its file has the command after "$ ", then the program as a diff from faulty to fixed."""

    command: str
    diff: str

    @classmethod
    def read(cls, path: Path) -> "Example":
        command, _, diff = path.read_text(encoding="utf-8").partition("\n")
        return cls(command.removeprefix("$ "), diff)


def _explain(name: str, fence: str, end: str) -> str:
    kind, example = KINDS[name], Example.read(EXAMPLES / f"{name}.diff")
    return (
        f"{kind.description}\n\nUsual fix: {kind.fix}\n\n"
        f"`{example.command}` reports it for this program. "
        f"To fix it, drop the lines marked - and add those marked +.\n\n{fence}{example.diff}{end}"
    ).rstrip()


def as_text(name: str) -> str:
    return _explain(name, "", "")


def as_markdown(name: str) -> str:
    return _explain(name, "```diff\n", "```")
