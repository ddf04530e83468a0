"""What a launcher's variables say about this process's node."""

import os


def _number_in(*variables: str) -> int | None:
    values = (os.environ.get(name, "") for name in variables)
    return next((int(value) for value in values if value.isdecimal()), None)


def own_node() -> int:
    """Launchers number their nodes, which lets several of them share one machine."""
    return _number_in("GROUP_RANK", "NODE_RANK") or 0


def ranks_on_own_node() -> int | None:
    return _number_in("LOCAL_WORLD_SIZE")
