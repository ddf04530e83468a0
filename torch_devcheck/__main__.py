import sys

from _devcheck.cli import main

sys.exit(main())
