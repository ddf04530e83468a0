"""What `import torch` calls, through the `torch.backends` entry point. Outside a session, nothing.

It reaches the children that sitecustomize does not: those with a PYTHONPATH of their own, or -I.
"""

import os
import sys


def join_session() -> None:
    # sitecustomize waits until torch is whole, so it has the first right.
    is_taken_care_of = hasattr(sys, "_devcheck_watches_for_torch")
    if os.environ.get("DEVCHECK_SESSION") and not is_taken_care_of:
        from .simulator import joining

        joining.join_session()
