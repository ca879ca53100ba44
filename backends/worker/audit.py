"""The checks of calls beyond the first: each must finish its work, and do it afresh.

None runs inside the clock. docs/kernels.md says what they prove.
"""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator
from time import perf_counter, process_time, thread_time
from typing import TYPE_CHECKING, NoReturn

from torch import Tensor

from ..protocol import CaseError
from . import outputs, tensors
from .check import Diagnosed
from .fingerprints import Fingerprints
from .poison import Poisoned, only_where_written, poison_for
from .workload import Workload

if TYPE_CHECKING:
    from ..adapter import Adapter

_MOST_SPOT_CHECKS, _MOST_DELAY = 200, 5
# The most that comparing a timed call's output may take, as a share of the call.
_UNNOTICED_SHARE = 0.005
# A right call with another fingerprint gets the whole check, which disturbs the next one's time.
_MOST_MISSES = 2
# How long a helper gets to show that it is still writing.
_HELPER_WAIT_S = 0.005
_HELPER_WAIT_AFTER_FAILURE_S = 0.05


class Auditor:
    """Checks calls of one workload. Bits that have passed once need only be compared."""

    def __init__(self, adapter: "Adapter", workload: Workload, check: Callable[[], None]) -> None:
        self.adapter, self.workload, self._check = adapter, workload, check
        # Copies of the results that passed last.
        self.passed: list[Tensor] = []
        # Those that passed before them, if the kernel's bits vary from call to call.
        self._earlier: list[Tensor] = []
        self.checked_calls = self.fingerprinted_calls = 0
        # Whether a call left every output as it found it.
        self.wrote_nothing = False
        self._compare_s = 0.0
        self._poison: dict[int, Tensor] = {}

    def results(self) -> list[Tensor]:
        """What the last call returned, what it wrote in place, and the gradients that it left."""
        workload = self.workload
        return outputs.as_tensors([workload.outputs, workload.mutated, workload.gradients()])

    def call(self) -> float:
        """One untimed call. Returns its seconds."""
        return self.workload.wall_times(1)[0] / 1e6

    def check(self) -> None:
        """The whole check, of the results as they were when the call returned."""
        workload = self.workload
        self._refuse_deferred()
        results = self.results()
        at_return = list(map(outputs.copy_of, results))
        if any(outputs.stored(t) is not t for t in tensors.tensors_in(workload.outputs)):
            workload.outputs = tensors.map_tensors(outputs.stored, workload.outputs)
        try:
            self._check()
        except CaseError:
            time.sleep(_HELPER_WAIT_AFTER_FAILURE_S)
            self._refuse_if_changed(results, at_return)
            raise
        self._refuse_if_changed(results, at_return)
        self.passed = at_return
        self.checked_calls += 1

    def compare(self) -> None:
        """As `check`, but quick where the last call gave the same bits as one that passed."""
        started = thread_time()
        self._refuse_deferred()
        if outputs.same_bits(self.results(), self.passed):
            self.checked_calls += 1
        else:
            with explained("a later call is wrong, though the first was right"):
                self._check_after_mismatch()
        self._compare_s = thread_time() - started

    @contextlib.contextmanager
    def watching(self, budget_s: float, fingerprint_bytes: int = 0) -> Iterator[None]:
        """Compares each call but the last that is made inside, until that has taken `budget_s`.

        The others are held to a fingerprint of so many bytes, and compared if that differs.
        """
        last = self.checked_calls + _MOST_SPOT_CHECKS
        fingerprints, misses = None, 0

        def watch() -> None:
            nonlocal budget_s, fingerprints, misses
            if self.checked_calls >= last:
                return
            if budget_s > 0:
                self.compare()
                budget_s -= self._compare_s
            elif fingerprint_bytes and misses < _MOST_MISSES:
                self._refuse_deferred()
                if not fingerprints:
                    fingerprints = Fingerprints(self.passed, self._earlier, fingerprint_bytes)
                if fingerprints.match(self.results()):
                    self.fingerprinted_calls += 1
                else:
                    self.compare()
                    fingerprints, misses = None, misses + 1

        self.workload.before_reset = watch
        try:
            yield
        finally:
            self.workload.before_reset = None

    def is_unnoticed_beside(self, call_s: float) -> bool:
        return 0 < self._compare_s < _UNNOTICED_SHARE * call_s

    def spot_check(self, budget_s: float) -> None:
        """More calls, each of which finds poison where the one before left its answer."""
        # In CPU time, so that a busy machine gets as many checks, unless it is far too busy.
        spent, deadline = process_time() + budget_s, perf_counter() + _MOST_DELAY * budget_s
        answers = self.passed
        waiting = self._poison_results()
        known: dict[int, Tensor] = {}
        for done in range(1 + _MOST_SPOT_CHECKS):
            is_late = done > 1 and (process_time() > spent or perf_counter() > deadline)
            if is_late and not any(memory.may_be_freed for memory in waiting.values()):
                break
            self._write(known)
            self.call()
            if back := self._back_in_use(waiting):
                known |= self._find_what_a_call_writes(back, answers, done + 1)
            else:
                self.compare()
        self._write({index: answers[index] for index in known})
        for index, memory in waiting.items():
            memory.put_back(answers[index])
            self.adapter.synchronize(None)

    def _check_after_mismatch(self) -> None:
        earlier = self.passed
        try:
            self.check()
        except CaseError as error:
            argument = self.workload.changed_argument(self.results())
            if argument is None or isinstance(error, Diagnosed | Unfinished):
                raise
            advice = f"If it uses `{argument}` as scratch, give it `clobbers: [{argument}]`"
            raise Diagnosed(error, advice) from None
        # It differed a moment ago, and is now just what passed before.
        if outputs.same_bits(self.passed, earlier):
            _refuse_unfinished()
        self._earlier = earlier

    def _poison_results(self) -> dict[int, Poisoned]:
        results = self.results()
        theirs = [*self.workload.inputs, *self.workload.restored]
        self._poison = {
            index: poison_for(self.passed[index])
            for index, tensor in enumerate(results)
            if tensors.has_address(tensor)
            and tensor.numel()
            and not any(outputs.overlap(tensor, other) for other in theirs)
        }
        self._write(self._poison)
        return {index: Poisoned(results[index]) for index in self._poison}

    def _back_in_use(self, waiting: dict[int, Poisoned]) -> list[int]:
        """Takes from `waiting` the results whose poison the last call could have met."""
        if not waiting:
            return []
        used = {tensor.data_ptr() for tensor in self.results() if tensors.has_address(tensor)}
        back = []
        for index, memory in list(waiting.items()):
            memory.note_call()
            if memory.is_freed or memory.address in used:
                back.append(index)
                del waiting[index]
        return back

    def _find_what_a_call_writes(
        self, back: list[int], answers: list[Tensor], turns: int
    ) -> dict[int, Tensor]:
        """A kept buffer may hold parts that `prepare` filled, such as zeros or a cache's past.

        Returns the poison for those results, with the answer in such parts. They came back after
        `turns` calls.
        """
        self._refuse_deferred()
        results, poison = self.results(), {index: self._poison[index] for index in back}
        if outputs.same_bits(results, answers):
            return poison
        if [(t.shape, t.dtype) for t in results] != [(t.shape, t.dtype) for t in answers]:
            self.compare()
        at_return = list(map(outputs.copy_of, results))
        left = {i: outputs.equal_elements(at_return[i], p) for i, p in poison.items()}
        if any(mask.any() for mask in left.values()):
            time.sleep(_HELPER_WAIT_S)
            self._refuse_if_changed(results, at_return)
        elif not self._shares_with_arguments(results):  # so the poison cannot have been read
            self.compare()
        self.wrote_nothing = len(left) == len(results) and all(m.all() for m in left.values())
        self.wrote_nothing = self.wrote_nothing and not self._writes_over_less(turns)
        return {i: only_where_written(poison[i], mask, answers[i]) for i, mask in left.items()}

    def _writes_over_less(self, turns: int) -> bool:
        """An atomic maximum leaves the usual poison where it is."""
        floats = {i: p for i, p in self._poison.items() if p.is_floating_point()}
        less = {i: outputs.comparable(p).neg().to(p.dtype) for i, p in floats.items()}
        if not less:
            return False
        self._write(less)
        self.workload.wall_times(turns)
        results = self.results()
        return not outputs.same_bits([results[index] for index in less], list(less.values()))

    def _shares_with_arguments(self, results: list[Tensor]) -> bool:
        arguments = tensors.tensors_in(self.workload.arguments)
        return any(tensors.share_memory(a, b) for a in results for b in arguments)

    def _write(self, values: dict[int, Tensor]) -> None:
        if not values:
            return
        results = self.results()
        for index, value in values.items():
            tensors.overwrite(results[index], value)
        self.adapter.synchronize(results)  # the kernel may write them on a stream of its own

    def _refuse_deferred(self) -> None:
        kind = outputs.deferring_type(self.workload.outputs)
        if kind and not outputs.deferring_type(outputs.computed(self.workload.outputs)):
            reason = f"some calls return a {kind.__name__}, which can work after the clock stops"
            raise CaseError("wrong", reason, advice="Return plain tensors")
        kind = outputs.deferring_type(self.workload.gradients())
        if kind and self.workload.backward and kind not in map(type, self.workload.inputs):
            reason = f"it leaves a {kind.__name__} as a gradient, which can work after the clock"
            raise CaseError("wrong", reason, advice="Return plain tensors from the backward pass")

    def _refuse_if_changed(self, results: list[Tensor], at_return: list[Tensor]) -> None:
        self.adapter.synchronize(results)
        if not outputs.same_bits(results, at_return):
            _refuse_unfinished()


class Unfinished(CaseError):
    """It needs no other explanation."""


def _refuse_unfinished() -> NoReturn:
    raise Unfinished(
        "wrong",
        "its output was still being written after the call returned, so the work is not timed",
        advice="Wait for every thread and process that it uses before returning",
    )


@contextlib.contextmanager
def explained(what: str, advice: str = "") -> Iterator[None]:
    """Puts `what` before the reason of a `wrong`. No tolerance would help with these."""
    try:
        yield
    except CaseError as error:
        if error.status == "wrong" and not isinstance(error, Unfinished):
            reason = f"{what}: {error.failure.reason}"
            if isinstance(error, Diagnosed) and not advice:
                advice = error.failure.advice
            error.failure = dataclasses.replace(error.failure, reason=reason, advice=advice)
        raise
