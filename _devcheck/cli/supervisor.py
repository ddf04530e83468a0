"""Running the user's program as a child that behaves as if it had been started directly.

The report is written out here, so it survives whatever happens to the program.
"""

import contextlib
import ctypes
import os
import signal
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from _devcheck.session import escapes
from _devcheck.support import processes

_RELAYED = {
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
}
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_SECONDS_FOR_ORPHANS = 3


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


class _Witness:
    """Tells a signal sent to our process group, which the program got too, from one sent to us.

    It is a sleeping member of the group with the signals blocked, so they stay pending there.
    """

    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        self.pid = os.fork()
        if self.pid == 0:
            _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            os.closerange(0, 256)
            while True:
                signal.pause()

    def received(self, number: int) -> bool:
        time.sleep(0.01)  # a group is signalled one member at a time
        status = Path(f"/proc/{self.pid}/status").read_text()
        pending = int(status.partition("ShdPnd:")[2].split()[0], 16)
        if not pending >> (number - 1) & 1:
            return False
        self.stop()
        self._start()
        return True

    def stop(self) -> None:
        with contextlib.suppress(ProcessLookupError, ChildProcessError):
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)


def _reap() -> dict[int, int]:
    """The exit codes of the children that have ended."""
    ended = {}
    with contextlib.suppress(ChildProcessError):
        while (result := os.waitpid(-1, os.WNOHANG))[0]:
            ended[result[0]] = os.waitstatus_to_exitcode(result[1])
    return ended


def _children() -> list[int]:
    return [pid for pid in processes.all_pids() if processes.parent_of(pid) == os.getpid()]


def _end_orphans(inherited: set[int]) -> None:
    """End what the program left running. As the subreaper, we have adopted it all."""
    started = time.monotonic()
    asked: set[int] = set()
    while True:
        _reap()
        orphans = set(_children()) - inherited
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
            _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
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

    def on_interruption(self) -> None: ...

    def was_cut_short(self) -> bool:
        """Whether what the program leaves running is to be ended, as after a failure."""


def supervise(command: Sequence[str], environment: Mapping[str, str], hooks: Hooks) -> int:
    """Run `command` to its end, and return its exit code: negative if a signal killed it.

    Leaves the relayed signals blocked, so that a second Ctrl-C cannot cut the report short.
    """
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    awaited = _RELAYED | {signal.SIGCHLD}
    original_mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    inherited = set(_children())  # a shell's, if it started us with exec
    witness = _Witness()
    program = _start(command, environment, original_mask, hooks.prepare)
    is_stuck = False
    while program not in (ended := _reap()):
        received = signal.sigtimedwait(awaited, escapes.SECONDS_BETWEEN_LOOKS)
        if received is not None and received.si_signo != signal.SIGCHLD:
            hooks.on_interruption()
            if not witness.received(received.si_signo):
                os.kill(program, received.si_signo)
        elif not is_stuck and (is_stuck := hooks.is_stuck()):
            os.kill(program, signal.SIGKILL)
    witness.stop()
    if ended[program] != 0 or hooks.was_cut_short():
        _end_orphans(inherited)
    return 0 if is_stuck else ended[program]


def die_of(number: int) -> None:
    """End as the program did, so that the caller sees the same signal."""
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
