"""Which calls of a trial are checked, and how much time that may take."""

import contextlib
import functools
from collections.abc import Iterator
from time import process_time
from typing import TYPE_CHECKING

from . import phases, tensors
from .audit import Auditor
from .check import check_against_reference, check_sane
from .fingerprints import can_be_read
from .inputs import make_inputs
from .old_answers import check_other_values, refuse_lookups
from .other_values import load_other_values
from .reference import load_truth
from .start import make_workload
from .workload import Workload

if TYPE_CHECKING:
    from ..adapter import Adapter

_WATCHING_S = 0.01
# A fingerprint can add 20 us to the next call, which only a long one does not notice.
_LONG_CALL_S = 5e-3
# It reads this much for each second of a call: a few hundredths of its time.
_BYTES_A_SECOND = 2e8
_WARM_UP_BYTES = 2**20
# Spot checks after timing get a share of the CPU time that warm-up and sampling took.
_SPOT_SHARE, _LEAST_IN_FIRST_TRIAL_S = 0.02, 0.03


class TrialChecks:
    def __init__(self, adapter: "Adapter", workload: Workload) -> None:
        self._adapter, self._job, self._workload = adapter, adapter.job, workload
        self._has_own_truth = self._job.case.checked_shape == self._job.case.shape
        self._timed = Auditor(adapter, workload, self._check_timed_call)
        # A device's clock falls, and its peak memory rises, if outputs are read between calls.
        self._on_host = not self._job.case.backend.resource
        self._started = 0.0

    def counts(self) -> dict[str, int]:
        timed = self._timed
        return {
            "checked_calls": timed.checked_calls,
            "fingerprinted_calls": timed.fingerprinted_calls,
        }

    def after_first_call(self) -> None:
        self._timed.check()
        if not self._has_own_truth:
            self._at_checked_shape()
        if not self._on_host:
            self._timed.passed = []
        self._started = process_time()

    @contextlib.contextmanager
    def during_warm_up(self) -> Iterator[None]:
        """Its calls are made anyway, and their times are not kept."""
        budget_s = _WATCHING_S if self._on_host else 0
        with self._timed.watching(budget_s, _WARM_UP_BYTES if self._can_be_read() else 0):
            yield

    @contextlib.contextmanager
    def during_sampling(self, call_s: float) -> Iterator[None]:
        """Only calls so long that reading their outputs cannot change their time."""
        is_safe = self._timed.is_unnoticed_beside(call_s)
        is_safe = is_safe and all(map(tensors.has_address, self._timed.results()))
        most_bytes = _fingerprint_bytes(call_s, bool(self._job.turns)) if self._can_be_read() else 0
        with self._timed.watching(_WATCHING_S if is_safe else 0, most_bytes):
            yield

    def after_timing(self, call_s: float) -> None:
        job, timed = self._job, self._timed
        budget_s = _SPOT_SHARE * (process_time() - self._started)
        timed.check()
        if job.audits:
            timed.spot_check(max(budget_s, _LEAST_IN_FIRST_TRIAL_S))
        elif 2 * call_s < budget_s:
            timed.spot_check(budget_s)

    def with_other_values(self, call_s: float) -> None:
        """Once a case, and last: it leaves other values in the workload's buffers."""
        if not self._job.audits:
            return
        if other := load_other_values(self._job):
            exact = self._timed
            if not self._has_own_truth:
                exact = self._at_checked_shape()  # anew, or it would have held memory in the timing
                exact.spot_check(_LEAST_IN_FIRST_TRIAL_S)
            check_other_values(exact, other, exact.wrote_nothing or self._timed.wrote_nothing)
        refuse_lookups(self._timed, call_s)

    def _can_be_read(self) -> bool:
        return self._on_host and all(map(can_be_read, self._timed.results()))

    def _check_timed_call(self) -> None:
        if self._has_own_truth:
            check_against_reference(self._job, self._workload)
        else:
            check_sane(self._workload, load_truth(self._job))

    def _at_checked_shape(self) -> Auditor:
        case, phase = self._job.case, phases.current()
        workload = make_workload(self._adapter, make_inputs(case, case.checked_shape))
        phases.enter(phase)
        check = functools.partial(check_against_reference, self._job, workload)
        auditor = Auditor(self._adapter, workload, check)
        auditor.call()
        workload.time_deferred_work()
        auditor.check()
        return auditor


def _fingerprint_bytes(call_s: float, in_turns: bool) -> int:
    """None in turns, where one side's calls could be long enough and the other's not."""
    return 0 if in_turns or call_s < _LONG_CALL_S else int(call_s * _BYTES_A_SECOND)
