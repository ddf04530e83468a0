"""What the native code and the simulator record about where things happened."""

from typing import NamedTuple

Site = tuple[str, int]


class Origin(NamedTuple):
    """See csrc/sim/origins/sites.h."""

    born: Site | None
    root: Site | None = None
    copied: Site | None = None  # where it was last copied to another device
    epoch: int = 0


class Move(NamedTuple):
    """A module's last ``.to()`` or its like."""

    epoch: int
    site: Site | None
