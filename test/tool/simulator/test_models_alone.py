"""Races, memory and origins build and work without the rest of csrc/sim."""

import os
import shlex
from pathlib import Path

import torch
from support import PROGRAMS, ROOT, run, succeeded


def test_each_model_alone(tmp_path):
    program, folder = tmp_path / "models", Path(torch.__path__[0])
    flags = ["-std=c++20", f"-I{ROOT / 'csrc'}", f"-I{folder / 'include'}", "-o", program]
    libraries = [f"-L{folder / 'lib'}", "-lc10", f"-Wl,-rpath,{folder / 'lib'}"]
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    succeeded(run(*compiler, *flags, PROGRAMS / "models_alone.cpp", *libraries))
    for model in ("races", "memory", "origins"):
        succeeded(run(program, model))
