"""Other libraries with kernels of their own: one module for each that is installed as usual.

Those that cannot be installed without a GPU have a folder in _devcheck/stand_ins instead.
"""

import os
import sys

from _devcheck.session.session import Session

from . import bitsandbytes, deepspeed, torchvision


def install(session: Session) -> None:
    os.environ.setdefault("USE_HUB_KERNELS", "0")  # transformers would download CUDA binaries
    sys.path[:0] = [folder for folder in session.stand_in_folders if folder not in sys.path]
    bitsandbytes.install()
    deepspeed.install()
    torchvision.install()
