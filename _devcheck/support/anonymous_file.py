import os
import tempfile


def anonymous_file(label: str) -> int:
    """The descriptor of a file with no name left. conda's Python has no os.memfd_create."""
    descriptor, path = tempfile.mkstemp(prefix=label)
    os.unlink(path)
    return descriptor
