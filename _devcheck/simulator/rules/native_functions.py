"""What the installed torch's native_functions.yaml says about each ATen op.

Read with regular expressions, because a YAML parser needs seconds for it and this runs at every
start. A test holds the result to torchgen's.
"""

import dataclasses
import re
from pathlib import Path

import torchgen

PATH = Path(torchgen.__path__[0], "packaged/ATen/native/native_functions.yaml")

# Led by a literal, and not by ^, so that the search skips from line to line.
_FIELD = re.compile(r"\n  (device_check|structured_delegate|ufunc_inner_loop|tags):([^#\n]*)")
_DISPATCH = re.compile(r"\n    ([A-Z][\w, ]+):")
_TENSOR_LIST = re.compile(r"Tensor\S*\[\]")


@dataclasses.dataclass(slots=True)
class Function:
    name: str  # with its overload: add.out
    base_name: str  # which all its overloads and its in-place form share
    arguments: str
    keys: set[str]
    checks_devices: bool  # whether the generated wrapper demands one device
    tags: str
    delegate: str
    makes_new_tensors: bool  # out of other tensors, and not as views or in place

    @property
    def tensor_inputs(self) -> int:
        """Positional tensor arguments; a list counts as two."""
        positional = self.arguments.partition("*")[0]
        return positional.count("Tensor") + len(_TENSOR_LIST.findall(positional))


def base_name(name: str) -> str:
    name = name.partition(".")[0]
    if name.startswith("__") and name.endswith("__"):
        return name.replace("__i", "__", 1)
    return name.removesuffix("_")


def read() -> dict[str, Function]:
    functions = {}
    for entry in PATH.read_text(encoding="utf-8").split("\n- func: ")[1:]:
        call, _, results = entry.partition("\n")[0].rpartition(" -> ")
        name, _, arguments = call.partition("(")
        fields = dict(_FIELD.findall(entry))
        keys = set(", ".join(_DISPATCH.findall(entry)).replace(",", " ").split())
        if "ufunc_inner_loop" in fields:
            keys |= {"CPU", "CUDA"}
        functions[name] = Function(
            name,
            base_name(name),
            arguments,
            keys,
            checks_devices="NoCheck" not in fields.get("device_check", ""),
            tags=fields.get("tags", ""),
            delegate=fields.get("structured_delegate", "").strip(),
            makes_new_tensors="Tensor" in arguments
            and "Tensor" in results
            and "(" not in arguments,
        )
    for function in functions.values():
        if function.delegate:
            function.keys |= functions[function.delegate].keys & {"CPU", "CUDA"}
    return functions
