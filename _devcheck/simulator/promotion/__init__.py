"""--promote: a suite or script that was written for the CPU checks its library on the GPU.

"The tests" stands for a script too. What they make goes to the GPU, and what the library makes
stays where it is.
"""

from ..errors import reporter
from . import assumptions, coverage, interception, loaders, modules


def install() -> None:
    active = reporter.current()
    active.screen, active.tolerates = assumptions.screen, assumptions.tolerates
    active.test_watchers += [coverage.begin_test, assumptions.forget]
    modules.install()
    loaders.install()
    interception.install()
