"""Have the command's process end with its verdict, whatever the subject or its surroundings do."""

import os
import signal
import sys
import threading
import time
from types import FrameType
from typing import NoReturn

_exit_at_once = os._exit
# Time for exit handlers, and for threads that are about to end.
_GRACE_S = 2
_SIGNALLED = 128


class Lifetime:
    def __init__(self) -> None:
        self._pid = os.getpid()
        self._signal: int = signal.SIGINT
        os._exit = self._exit_visibly
        if sys.platform != "win32":
            for number in (signal.SIGTERM, signal.SIGHUP):
                # Under nohup, a hang-up stays ignored.
                if signal.getsignal(number) == signal.SIG_DFL:
                    signal.signal(number, self._interrupt)
            self._lifeline = os.pipe()
            os.register_at_fork(after_in_child=self._end_with_parent)

    def leave_if_forked(self) -> None:
        """A copy of this process that the subject made has no verdict to give."""
        if os.getpid() != self._pid:
            _exit_at_once(0)

    def end(self, code: int) -> NoReturn:
        def end_anyway() -> None:
            time.sleep(_GRACE_S)
            if multiprocessing := sys.modules.get("multiprocessing"):
                # Those that are not forks of this process, as from Python 3.14, have no lifeline.
                for child in multiprocessing.active_children():
                    child.kill()
            _exit_at_once(code)

        sys.stdout.flush()
        # Python would wait for every thread and child process that the subject left running.
        threading.Thread(target=end_anyway, daemon=True).start()
        sys.exit(code)

    def end_interrupted(self) -> NoReturn:
        self.end(_SIGNALLED + self._signal)

    def _exit_visibly(self, status: int) -> NoReturn:
        """The subject's os._exit(0) would be read as a pass. It becomes a SystemExit, which is reported."""
        if os.getpid() != self._pid:
            _exit_at_once(status)
        raise SystemExit(status)

    def _interrupt(self, number: int, _: FrameType | None) -> None:
        """Unwind as for Ctrl-C, which ends the workers and removes private copies and drafts."""
        self._signal = number
        # `timeout` signals the process and then its group, and the second must not cut clean-up short.
        signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    def _end_with_parent(self) -> None:
        """A fork that lived on would hold our output open, and whoever reads it would wait."""
        reading, writing = self._lifeline

        def wait() -> None:
            os.read(reading, 1)
            _exit_at_once(1)

        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == self._interrupt:
                signal.signal(number, signal.SIG_DFL)
        if os.getppid() == self._pid:
            os.close(writing)
        threading.Thread(target=wait, daemon=True).start()
