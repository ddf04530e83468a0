"""A process that watches over pytest, as the supervisor of `devcheck run` does over its program.

It looks out for escaped children and, if pytest dies before it has reported, reports in its place.
"""

import contextlib
import os
import signal
import socket
import subprocess
import sys

from _devcheck.findings import terminal, text
from _devcheck.support import platform
from _devcheck.support.console import say
from _devcheck.support.folders import PACKAGE

from .escapes import SECONDS_BETWEEN_LOOKS, Lookout
from .owner import Owner
from .session import Session
from .spool import Spool

_START = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from _devcheck.session import watchdog; watchdog.main()"
)


class Watchdog:
    """pytest's end. Start it while standard error is the real one."""

    def __init__(self, session: Session) -> None:
        self.channel, theirs = socket.socketpair()
        with theirs:
            self._starter = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, str(PACKAGE.parent), str(os.getpid())],
                stdin=theirs.fileno(),
                env={**os.environ, **session.environment()},
            )
        os.register_at_fork(after_in_child=self.channel.close)

    def wait_until_ready(self) -> None:
        self._starter.wait()

    def stand_down(self) -> None:
        """From now on it only removes the session's folder, should we die."""
        with contextlib.suppress(OSError):
            self.channel.send(b".", platform.NO_SIGPIPE)

    def dismiss(self) -> None:
        with contextlib.suppress(OSError), self.channel:
            self.channel.shutdown(socket.SHUT_WR)
            self.channel.recv(1)


def main() -> None:
    session = Session.inherited()
    assert session is not None and session.spool is not None
    owner, lookout = Owner(session, Spool(session.spool)), Lookout(int(sys.argv[2]), session.spool)
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)  # a signal to the group is what we are here for
    if os.fork():  # so that tests which look at their children do not meet us
        os._exit(0)
    channel = socket.socket(fileno=0)
    channel.settimeout(SECONDS_BETWEEN_LOOKS)
    has_reported = False
    while True:
        try:
            if not channel.recv(1):
                break
            has_reported = True
        except TimeoutError:
            lookout.look()
    if not has_reported:
        report = owner.collect(has_failed=True, stopped_early=True, ran_something=False)
        say("\n" + text.render_report(owner.publish(report), terminal.wants_colour(sys.stderr)))
    owner.spool.remove()
    os._exit(0)  # which closes the channel, and not before
