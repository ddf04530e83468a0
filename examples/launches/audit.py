"""Build a CUDA extension and audit its launches. Needs a CUDA wheel and nvcc, but no GPU."""

import os
import tempfile
from pathlib import Path

import torch
from torch.utils import cpp_extension

import torch_devcheck

os.environ.setdefault("TORCH_CUDA_ARCH_LIST", "8.0")  # with no GPU, PyTorch cannot choose
FAULTY = ["no_guard", "default_stream", "empty_grid", "tall_grid", "big_block", "shared_memory"]

with tempfile.TemporaryDirectory() as folder:
    source = str(Path(__file__).with_name("doubling.cu"))
    cpp_extension.load("doubling", [source], build_directory=folder, is_python_module=False)
    for name in ["correct", *FAULTY]:
        op = getattr(torch.ops.doubling, name)
        print(torch_devcheck.audit(op, (torch.ones(3_000_000),), simulate=True), end="\n\n")
