"""The settings as command-line options, for `devcheck run` and, with a prefix, for pytest."""

from typing import Any

_SWITCH: dict[str, Any] = {"action": "store_true", "default": None}
_LIST: dict[str, Any] = {"action": "append"}

OPTIONS: dict[str, dict[str, Any]] = {
    "devices": {"metavar": "N", "help": "simulated devices, from 1 to 64 (default: 2)"},
    "memory": {"metavar": "SIZE", "help": "memory of each device, such as 8G"},
    "keep-going": {**_SWITCH, "help": "carry on after placement errors, and list them all"},
    "exit-zero": {**_SWITCH, "help": "do not fail for errors that the run carried on after"},
    "syncs": {**_SWITCH, "help": "list the lines where the host waits for the GPU"},
    "json": {"metavar": "FILE", "help": "write the report as JSON"},
    "sarif": {"metavar": "FILE", "help": "write the report as SARIF 2.1.0"},
    "ignore": {**_LIST, "metavar": "KIND[:GLOB]", "help": "leave these findings out"},
    "user-code": {**_LIST, "metavar": "PACKAGE", "help": "blame lines in this package or path"},
    "library-code": {**_LIST, "metavar": "PATH", "help": "never blame lines in this path"},
}
