"""Run a command with the referee in each of its Python processes.

PYTHONPATH=tools python -m referee --gpu T4 python script.py
"""

import argparse
import os
from pathlib import Path

from _devcheck.support import gpus

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--gpu", type=gpus.find, default=gpus.DEFAULT)
parser.add_argument("--devices", type=int, default=2)
parser.add_argument("--gibibytes", type=float, default=6, help="the memory of each process")
parser.add_argument("command", nargs=argparse.REMAINDER)
options = parser.parse_args()
if not options.command:
    parser.error("name a command")

here = Path(__file__).resolve().parent
paths = [here / "site", here.parent, os.environ.get("PYTHONPATH")]
os.environ["PYTHONPATH"] = os.pathsep.join(str(path) for path in paths if path)
os.environ["DEVCHECK_REFEREE"] = f"{options.gpu.name},{options.devices},{options.gibibytes}"
os.environ["TORCH_DISABLE_NATIVE_JIT"] = "1"  # the ops that PyTorch itself writes in Triton
os.execvp(options.command[0], options.command)
