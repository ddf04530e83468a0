"""Use devcheck's public header in an extension of your own."""

import tempfile
from pathlib import Path

import torch
from torch.utils import cpp_extension

import torch_devcheck

# Not PyTorch's default folder: all its versions share that, and one's lock file can hang another.
with tempfile.TemporaryDirectory() as folder:
    cpp_extension.load(
        "devcheck_example",
        [str(Path(__file__).with_name("scale.cpp"))],
        extra_include_paths=torch_devcheck.include_paths(),
        build_directory=folder,
        is_python_module=False,
    )

x, out = torch.arange(3.0), torch.empty(3)
torch.ops.example.scale_out(x, 2.0, out)
print(out.tolist())
try:
    torch.ops.example.scale_out(x, 2.0, out.to("cuda" if torch.cuda.is_available() else "meta"))
except RuntimeError as error:
    print(error)
