"""The process that redirects the file accesses of a dry run. It is confined like the program."""

import errno
import os
import resource
import signal

from _devcheck.session import events, spool

from . import libc
from .overlay import Overlay, Refusal
from .plan import Plan, become_helper
from .redirection import Redirection
from .system_calls import BY_NUMBER
from .tracee import Tracee

# linux/ptrace.h
_CONTINUE, _UNTIL_RETURN, _SEIZE, _LISTEN = 7, 24, 0x4206, 0x4208
_EXEC, _SECCOMP, _STOP = 4, 7, 128
# Mark returns from calls; follow fork, vfork, clone and exec; take seccomp's stops; and kill the
# program if we die.
_OPTIONS = 0b1_1111 | 1 << _SECCOMP | 1 << 20
_RETURNED = signal.SIGTRAP | 0x80
_THREADS_TOO = 0x40000000
_POLLS = 200


def _next_stop() -> tuple[int, int]:
    """Calls come in bursts, and waking a processor takes longer than handling one."""
    for _ in range(_POLLS):
        if (stop := os.waitpid(-1, _THREADS_TOO | os.WNOHANG))[0]:
            return stop
        os.sched_yield()
    return os.waitpid(-1, _THREADS_TOO)


class Tracer:
    def __init__(self, plan: Plan) -> None:
        self._spool = plan.spool
        self._redirection = Redirection(plan, Overlay(plan, self._record_change))
        self._tracees: dict[int, Tracee] = {}

    def _record_change(self, path: str, is_changed: bool) -> None:
        spool.append(self._spool, events.WriteDiscarded(path, is_changed))

    def _forget(self, thread: int) -> None:
        if tracee := self._tracees.pop(thread, None):
            tracee.close()

    def _begin_call(self, thread: int) -> int:
        tracee = self._tracees.get(thread) or self._tracees.setdefault(thread, Tracee(thread))
        try:
            self._redirection.handle(tracee, BY_NUMBER[tracee.begin_call()])
        except OSError as error:
            tracee.answer(-(error.errno or errno.EIO))
        except RecursionError:
            tracee.answer(-errno.ENAMETOOLONG)
        except Refusal as refusal:
            path, cause = refusal.args
            spool.append(self._spool, events.WriteRefused(path, cause))
            tracee.answer(-errno.EACCES)
        return _UNTIL_RETURN if tracee.must_stop_on_return else _CONTINUE

    def _resume(self, thread: int, event: int, number: int) -> None:
        request, delivered = _CONTINUE, 0
        try:
            if event == _SECCOMP:
                request = self._begin_call(thread)
            elif number == _RETURNED:
                self._tracees[thread].end_call()
            elif event == _STOP and number != signal.SIGTRAP:  # as by Ctrl-Z
                request = _LISTEN
            elif event in (_EXEC, _STOP):  # its memory is new
                self._forget(thread)
            elif not event:
                delivered = number
        except OSError:  # it has been killed since it stopped
            pass
        libc.ptrace(request, thread, 0, delivered)

    def run(self) -> None:
        """Until the last of the program's processes has ended."""
        while True:
            try:
                thread, status = _next_stop()
            except ChildProcessError:
                return
            if os.WIFSTOPPED(status):
                self._resume(thread, status >> 16, os.WSTOPSIG(status))
            else:
                self._forget(thread)


def main() -> None:
    """Talks on standard input: our pid, the program's, and then why it cannot be traced, if so."""
    tracer = Tracer(become_helper())
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # one for each thread
    os.write(0, b"%d" % os.getpid())
    program = int(os.read(0, 32))
    try:
        for thread in os.listdir(f"/proc/{program}/task"):
            libc.call("ptrace", _SEIZE, int(thread), 0, _OPTIONS)
    except OSError as error:
        os.write(0, str(error.strerror).encode())
        return
    os.write(0, b".")
    tracer.run()
