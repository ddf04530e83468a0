"""Running the user's program as a child that behaves as if it had been started directly.

The report is written out here, so it survives whatever happens to the program.
"""

import contextlib
import functools
import os
import signal
import socket
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Protocol

from _devcheck.session import escapes
from _devcheck.support import platform

_RELAYED = {
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
}
_SECONDS_FOR_ORPHANS = 3


class _Witness:
    """Tells a signal sent to our process group, which the program got too, from one sent to us.

    It is a member of the group with the signals blocked, so they stay pending there. It also kills
    the program if we are killed.
    """

    def __init__(self) -> None:
        self._channel, theirs = socket.socketpair()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                os.dup2(theirs.fileno(), 0)
                os.closerange(1, 256)
                self._serve()
            finally:
                os._exit(0)
        theirs.close()

    @staticmethod
    def _serve() -> None:
        program = int(os.read(0, 10))
        while question := os.read(0, 1):
            is_pending = question[0] in signal.sigpending()
            os.write(0, bytes([is_pending and signal.sigwait(question)]))
        os.kill(program, signal.SIGKILL)

    def watch(self, program: int) -> None:
        self._channel.sendall(b"%10d" % program)

    def received(self, number: int) -> bool:
        time.sleep(0.01)  # a group is signalled one member at a time
        with contextlib.suppress(OSError):
            self._channel.sendall(bytes([number]))
            return any(self._channel.recv(1))
        return False

    def stop(self) -> None:
        with contextlib.suppress(ProcessLookupError, ChildProcessError):
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)


def _wait_for_signal(blocked: set[signal.Signals], seconds: float) -> int | None:
    """By polling: Python's timed wait is missing on macOS, and makes a signal up after Ctrl-Z."""
    deadline = time.monotonic() + seconds
    while not (pending := signal.sigpending() & blocked):
        if time.monotonic() > deadline:
            return None
        time.sleep(0.01)
    return signal.sigwait(pending)


def _reap() -> dict[int, int]:
    """The exit codes of the children that have ended."""
    ended = {}
    with contextlib.suppress(ChildProcessError):
        while (result := os.waitpid(-1, os.WNOHANG))[0]:
            ended[result[0]] = os.waitstatus_to_exitcode(result[1])
    return ended


def _children() -> set[int]:
    return {pid for pid in platform.all_pids() if platform.parent_of(pid) == os.getpid()}


def _end_orphans(find: Callable[[], set[int]]) -> None:
    """End what the program left running."""
    started = time.monotonic()
    asked: set[int] = set()
    while True:
        _reap()
        orphans = find()
        waited = time.monotonic() - started
        if not orphans or waited > 2 * _SECONDS_FOR_ORPHANS:
            return
        is_overdue = waited > _SECONDS_FOR_ORPHANS
        for pid in orphans if is_overdue else orphans - asked:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL if is_overdue else signal.SIGTERM)
        asked |= orphans
        time.sleep(0.02)


class CannotStart(Exception):
    pass


def _start(
    command: Sequence[str],
    environment: Mapping[str, str],
    mask: Iterable[int],
    prepare: Callable[[], None],
) -> int:
    reader, writer = os.pipe()  # closed by a successful exec
    program = os.fork()
    if program == 0:
        try:
            prepare()
            platform.die_with_parent()
            for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which only Python ignores
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            os.execvpe(command[0], list(command), environment)
        except Exception as error:
            os.write(writer, os.fsencode(getattr(error, "strerror", None) or str(error)))
        finally:
            os._exit(127)
    os.close(writer)
    with open(reader, "rb") as pipe:
        if cause := pipe.read():
            raise CannotStart(os.fsdecode(cause))
    return program


class Hooks(Protocol):
    def prepare(self) -> None:
        """Called in the program's process, before it starts."""

    def is_stuck(self) -> bool:
        """Called now and then. True ends the program, which then counts as a success."""

    def descendants(self) -> set[int]:
        """Those that are running, of all that have been seen."""

    def on_interruption(self) -> None: ...

    def was_cut_short(self) -> bool:
        """Whether what the program leaves running is to be ended, as after a failure."""


@functools.cache  # a program may be started again
def _original_mask() -> set[int | signal.Signals]:
    return signal.pthread_sigmask(signal.SIG_BLOCK, ())


def supervise(command: Sequence[str], environment: Mapping[str, str], hooks: Hooks) -> int:
    """Run `command` to its end, and return its exit code: negative if a signal killed it.

    Leaves the relayed signals blocked, so that a second Ctrl-C cannot cut the report short.
    """
    signal.signal(signal.SIGCHLD, lambda *_: None)  # macOS drops a signal that has no handler
    awaited = _RELAYED | {signal.SIGCHLD}
    original_mask = _original_mask()
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    adopts = platform.adopt_orphans()
    inherited = _children()  # a shell's, if it started us with exec
    witness = _Witness()
    program = _start(command, environment, original_mask, hooks.prepare)
    witness.watch(program)
    is_stuck = False
    while program not in (ended := _reap()):
        received = _wait_for_signal(awaited, escapes.SECONDS_BETWEEN_LOOKS)
        if received is not None and received != signal.SIGCHLD:
            hooks.on_interruption()
            if not witness.received(received):
                os.kill(program, received)
        elif not is_stuck and (is_stuck := hooks.is_stuck()):
            os.kill(program, signal.SIGKILL)
    witness.stop()
    if ended[program] != 0 or hooks.was_cut_short():
        _end_orphans((lambda: _children() - inherited) if adopts else hooks.descendants)
    return 0 if is_stuck else ended[program]


def die_of(number: int) -> None:
    """End as the program did, so that the caller sees the same signal."""
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
