"""A line of the user's code."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Place:
    file: str
    line: int
    source: str = dataclasses.field(default="", compare=False)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"
