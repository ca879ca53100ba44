"""Ctrl-C and termination, arriving only where nothing can be lost."""

import contextlib
import signal
from collections.abc import Iterator

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interrupts:
    def __init__(self) -> None:
        self.received = False
        self._may_raise = False

    @contextlib.contextmanager
    def caught(self) -> Iterator[None]:
        """Inside, a signal only sets `received`."""
        # nohup's choice to ignore SIGHUP stands.
        wanted = [
            s for s in _SIGNALS if s != signal.SIGHUP or signal.getsignal(s) != signal.SIG_IGN
        ]
        before = {number: signal.signal(number, self._handle) for number in wanted}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    @contextlib.contextmanager
    def abortable(self) -> Iterator[None]:
        """Inside, a signal abandons the block."""
        self._may_raise = True
        try:
            yield
        except KeyboardInterrupt:
            pass
        finally:
            self._may_raise = False

    @contextlib.contextmanager
    def after_the_verdict(self) -> Iterator[None]:
        """A signal stops only what is inside. The verdict is whole, and keeps its exit code."""
        before = self.received
        yield
        self.received = before

    def _handle(self, *_: object) -> None:
        self.received = True
        if self._may_raise:
            self._may_raise = False
            raise KeyboardInterrupt
