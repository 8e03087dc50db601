"""Notices an environment call that does not return."""

import contextlib
import faulthandler
import signal
import sys
import threading
from collections.abc import Iterator

_CHECKS_PER_TIMEOUT = 4


class Hang(BaseException):
    """Not an Exception, so that an environment's own `except Exception` cannot swallow it."""


class Watchdog:
    """While `watching`, raises Hang inside any environment call that outlasts the timeout.

    Callers add one to `calls` before and after each call, which is far cheaper than a timer for each.
    """

    def __init__(self, timeout: float | None, may_exit: bool = False) -> None:
        """Native code that hangs never lets a signal handler run. With `may_exit`, that ends the process."""
        self.timeout, self.may_exit = timeout, may_exit
        self.calls = 0
        self._seen = self._strikes = 0

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        if self.timeout is None or threading.current_thread() is not threading.main_thread():
            yield
            return
        handler = signal.signal(signal.SIGALRM, self._check)
        timer = signal.setitimer(signal.ITIMER_REAL, *[self.timeout / _CHECKS_PER_TIMEOUT] * 2)
        self._postpone_exit()
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, *timer)
            signal.signal(signal.SIGALRM, handler)
            if self.may_exit:
                faulthandler.cancel_dump_traceback_later()

    def _postpone_exit(self) -> None:
        if self.may_exit and self.timeout and sys.__stderr__:
            faulthandler.dump_traceback_later(2 * self.timeout + 5, exit=True, file=sys.__stderr__)

    def _check(self, *_: object) -> None:
        self._postpone_exit()
        in_same_call = self.calls == self._seen and self.calls % 2
        self._seen, self._strikes = self.calls, self._strikes + 1 if in_same_call else 0
        if self._strikes >= _CHECKS_PER_TIMEOUT:
            raise Hang(f"hung for more than env_timeout = {self.timeout:g} s")
