"""The functions of NVIDIA's libraries and their out-parameters, read from the wheels' headers."""

import re
from collections.abc import Iterator
from pathlib import Path

NEW_HANDLE = -1
_HEADERS = (
    "cuda_runtime_api.h cublas_api.h cublasLt.h cufft.h cufftXt.h cusolverDn.h cusolverSp.h "
    "cusparse.h cudnn_graph.h cudnn_ops.h cudnn_cnn.h cudnn_adv.h nccl.h cusparseLt.h"
)
_PROTOTYPE = re.compile(
    r"\b((?:cuda|cublas|cufft|cusolver|cusparse|cudnn|nccl)\w+)\s*\(([^;{}]*)\)\s*;"
)
_WORKS_WITHOUT_A_GPU = re.compile(r"Error(String|Name)|Status(String|Name)|Version|GetProperty")
_MAKES_A_HANDLE = re.compile(r"[Cc]reate|CommInit|CommSplit|DescriptorInit$|Instantiate")

Output = tuple[int, int, int]  # the position among the integer arguments, the bytes, the value


def _output(function: str, kind: str, name: str) -> tuple[int, int] | None:
    """The bytes and the value, for a parameter that points to one `kind`."""
    if _MAKES_A_HANDLE.search(function) and kind.endswith("_t") and kind != "ncclConfig_t":
        return (4, 0) if kind == "ncclRedOp_t" else (8, NEW_HANDLE)
    if kind == "size_t":
        return 8, 256
    if kind == "cufftHandle" or re.search(r"lwork|AlgoCount|bufferSize", name, re.IGNORECASE):
        return 4, 1
    if re.search(r"CaptureStatus|ncclResult_t|cudaStreamCaptureMode", kind):
        return 4, 0
    if kind in ("int", "float") and function.startswith(("cuda", "nccl")):
        return 4, 0
    if kind == "int" and re.search("info|nnz", name):
        return 4, 0
    return None


def _outputs(function: str, parameters: str) -> Iterator[Output]:
    declared = re.sub(r"__dv\(.*?\)", "", parameters).split(",")
    in_integer_registers = [
        each for each in declared if not re.match(r"\s*(const )?(float|double) +\w", each)
    ]
    for position, parameter in enumerate(in_integer_registers):
        pointer = re.fullmatch(r"\s*(?:enum )?(\w+)\s*\*\s*(\w*)\s*", parameter)
        if pointer and (output := _output(function, *pointer.groups())):
            yield position, *output


def read(nvidia: Path) -> dict[str, list[Output]]:
    functions = {}
    for path in (path for name in _HEADERS.split() for path in nvidia.glob(f"*/include/{name}")):
        code = re.sub(
            r"/\*.*?\*/|//[^\n]*|^\s*#[^\n]*", "", path.read_text("latin-1"), flags=re.S | re.M
        )
        code = re.sub(r"\w*DEPRECATED\w*(\(.*?\))?", "", code)
        for function, parameters in _PROTOTYPE.findall(code):
            if not _WORKS_WITHOUT_A_GPU.search(function):
                functions[function] = list(_outputs(function, parameters))
    return functions
