import sys

from _devcheck_entry.cli import main

sys.exit(main())
