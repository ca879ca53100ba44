"""Primes torch's profiler, whose first capture in a process can be empty."""

import contextlib
import threading
from collections.abc import Callable

from .._wire import CaseError
from ._attribution import MARKER_KERNEL, BadTrace
from ._trace import Trace

Work = Callable[[], object]

_SENTINEL_ATTEMPTS = 3


class Profiler:
    """One for each process. Captures take turns, because torch has only one profiler."""

    def __init__(self, record: Callable[[Work], Trace], sentinel: Work) -> None:
        self._record, self._sentinel = record, sentinel
        self._lock = threading.Lock()
        self._is_primed = False

    def capture(self, work: Work) -> Trace:
        with self._lock:
            if not self._is_primed:
                self._prime()
                self._is_primed = True
            return self._record(work)

    def _prime(self) -> None:
        self._records_sentinel()  # thrown away, whatever it holds
        if not any(self._records_sentinel() for _ in range(_SENTINEL_ATTEMPTS)):
            raise CaseError(
                "profiler_error",
                "the profiler records nothing on this GPU: a sentinel kernel ran and left no "
                "device record. Look for CUPTI errors in the log, stop any other profiler (nsys, "
                "ncu), and check that torch's CUDA version knows this card",
            )

    def _records_sentinel(self) -> bool:
        with contextlib.suppress(BadTrace):
            events = self._record(self._sentinel).device_events
            return any(MARKER_KERNEL in event.name and event.end > event.start for event in events)
        return False
