"""Use devcheck's public header in an extension of your own."""

from pathlib import Path

import torch
from torch.utils import cpp_extension

import torch_devcheck

cpp_extension.load(
    "devcheck_example",
    [str(Path(__file__).with_name("scale.cpp"))],
    extra_include_paths=torch_devcheck.include_paths(),
    is_python_module=False,
)

x, out = torch.arange(3.0), torch.empty(3)
torch.ops.example.scale_out(x, 2.0, out)
print(out.tolist())
try:
    torch.ops.example.scale_out(x, 2.0, out.to("cuda" if torch.cuda.is_available() else "meta"))
except RuntimeError as error:
    print(error)
