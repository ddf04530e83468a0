"""A line of the user's code."""

import dataclasses
import re

CELL = ":cell {}"  # follows a notebook's name; the line then counts within that cell


@dataclasses.dataclass(frozen=True)
class Place:
    file: str
    line: int
    source: str = dataclasses.field(default="", compare=False)

    @property
    def path(self) -> str:
        """Without a notebook's cell."""
        return re.sub(CELL.format(r"\d+$"), "", self.file)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"
