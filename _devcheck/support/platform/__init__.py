"""What the tool needs of the operating system beyond POSIX, in a Linux and a portable version.

Both have the same names. DEVCHECK_PORTABLE=1 selects the portable one on Linux, here and in
csrc/sim/platform. _devcheck/dry_run is for Linux alone, and calls the kernel itself.
"""

import os
import sys

IS_PORTABLE = sys.platform != "linux" or os.environ.get("DEVCHECK_PORTABLE") == "1"

if IS_PORTABLE:
    from .portable import *  # noqa: F403
else:
    from .linux import *  # noqa: F403
