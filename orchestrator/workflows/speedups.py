"""Runs each variant in turns with its kernel's baseline variant, on one device."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from orchestrator.judge.baselines import Baselines
from orchestrator.judge.paired import LOOKS, PairedVerdict
from orchestrator.judge.speedups import is_narrow, misses_stalls, speedup_of
from orchestrator.model.metrics import LATENCY
from orchestrator.model.results import NO_SPEEDUP, CaseResult, Speedup, choose_baselines
from orchestrator.model.summary import Point, Summary
from orchestrator.model.verdicts import KERNEL_FAULTS
from orchestrator.plan.cases import PlannedCase
from orchestrator.report.text import counted
from orchestrator.run.executor import Executor
from orchestrator.store.journal import Journal
from orchestrator.store.records import validate
from orchestrator.workflows.request import Listener
from orchestrator.workflows.rounds import Pair, run_rounds
from orchestrator_backends.protocol import Finding, Outcome

# Two give an interval. Someone who asks for fewer trials than a first round gets no second one.
_FEWEST_PAIRS, _FIRST_PAIRS = 2, 3
# While its interval is wide, a case may take this long for each of `measure.trials`, or else as
# long as its first measurement did.
_TRIAL_S = 4.0

# Each case, with the one that it is to take turns with.
_Matches = list[tuple[CaseResult, CaseResult]]


@dataclass
class _Turns(Pair):
    limit_s: float = 0.0
    speedup: Speedup | None = None
    # Its base is the runner-up among the candidates, not the baseline.
    is_final: bool = False

    def next_round(self) -> PlannedCase:
        planned = super().next_round()
        case, pairs = planned.case, planned.case.measure.trials
        assert case.base
        if not self.rounds:
            pairs = min(max(self.planned.case.measure.trials, _FEWEST_PAIRS), _FIRST_PAIRS)
        measure = replace(case.measure, trials=pairs, cold_compiles=1, profile_compile=False)
        # Both sides are `ok` in this sweep.
        base = replace(case.base, measure=measure, was_audited=True)
        return replace(planned, case=replace(case, measure=measure, base=base, was_audited=True))

    def wants_more(self, deadline: float | None) -> bool:
        return self.is_open and not _has_passed(deadline)

    @property
    def is_open(self) -> bool:
        """Whether another round, which doubles the time, is needed and within its limit."""
        if not self.outcome or not self.look.open_metrics or self.rounds >= LOOKS:
            return False
        if not self.speedup and self.rounds == 1:
            return True
        is_thorough = self.planned.case.measure.trials >= _FIRST_PAIRS
        return is_thorough and 2 * self.outcome.duration_s <= self.limit_s


class Speedups:
    """`on_fault` is told of a kernel that fails only now, and puts that in `results`."""

    def __init__(
        self,
        results: dict[str, CaseResult],
        journal: Journal,
        on_fault: Callable[[PlannedCase, Outcome], None],
    ) -> None:
        self._results, self._journal, self._on_fault = results, journal, on_fault
        # By case, why its latest round gave no answer.
        self._reasons: dict[str, str] = {}

    def reuse(self, tonight: Summary, history: Baselines, but: Collection[str]) -> None:
        """Takes the figures of a night since which neither side has changed.

        Those in `but` read slower for a cause that may be recorded nowhere.
        """
        found = {}
        for case, baseline in self._lacking():
            if case.id not in but and baseline.id not in but:
                earlier = _earlier(case.id, baseline.id, tonight, history)
                if earlier and earlier.lead:
                    rival = earlier.lead.baseline_id or ""
                    if rival in but or not _is_as_then(rival, earlier.lead, tonight, history):
                        earlier = replace(earlier, lead=None)
                if earlier:
                    found[case.id] = earlier
        self._store(found)

    def measure(
        self,
        cases: list[PlannedCase],
        executor: Executor,
        deadline: float | None,
        listener: Listener,
    ) -> None:
        planned = {each.case.id: each for each in cases if not each.skip_reason}
        for is_final, wanted in ((False, self._lacking), (True, self._finals)):
            turns = self._turns(wanted(), planned, is_final)
            if turns and not executor.interrupts.received and not _has_passed(deadline):
                what = "margin" if is_final else "speed-up"
                listener.note(f"Measuring {counted(len(turns), what)} in turns.")
                pairs: list[Pair] = list(turns.values())
                for pair, outcome in run_rounds(pairs, self._judge, executor, deadline):
                    self._take(turns[pair.planned.case.id], outcome, planned)
        stopped = "the budget ran out" if _has_passed(deadline) else "the sweep was interrupted"
        self._report_absent(stopped)

    def _turns(
        self, wanted: _Matches, planned: dict[str, PlannedCase], is_final: bool
    ) -> dict[str, _Turns]:
        turns = {}
        for case, baseline in wanted:
            if case.id not in planned or baseline.id not in planned:
                self._reasons[case.id] = "its backend cannot run here now"
                continue
            own = planned[case.id]
            limit_s = max(_TRIAL_S * own.case.measure.trials, case.duration_s or 0)
            base = planned[baseline.id].case
            turns[case.id] = _Turns(own, base, limit_s=limit_s, is_final=is_final)
        return turns

    def _finals(self) -> _Matches:
        """Among candidates, the best with the runner-up, unless the two have taken turns."""
        ahead: dict[str | None, list[tuple[Speedup, CaseResult]]] = {}
        for case in self._results.values():
            found = case.against_baseline
            if found and case.can_have_speedup and found.value > 1:
                ahead.setdefault(case.baseline_id, []).append((found, case))
        finals = []
        for group in ahead.values():
            if len(group) > 1 and any(case.is_candidate for _, case in group):
                (found, best), (_, second) = sorted(group, key=lambda each: -each[0].value)[:2]
                if not found.lead or found.lead.baseline_id != second.id:
                    finals.append((best, second))
        return finals

    def _lacking(self) -> _Matches:
        """Each case that could have a speed-up and has none, with its baseline."""
        choose_baselines(self._results.values())
        standing = {case.id: case for case in self._results.values() if case.can_have_speedup}
        lacking = []
        for case in standing.values():
            baseline = standing.get(case.baseline_id or "")
            if baseline and baseline is not case and not case.against_baseline:
                lacking.append((case, baseline))
        return lacking

    def _judge(self, pair: Pair) -> PairedVerdict:
        assert isinstance(pair, _Turns)
        pair.speedup = None
        if not (pair.base and pair.head and pair.base.status == pair.head.status == "ok"):
            return PairedVerdict([], set())
        pair.speedup = speedup_of(pair.base, pair.head, self._journal.folder.name)
        case_id = pair.head.id
        if not pair.speedup:
            self._reasons[case_id] = "there was time for too few pairs"
        assert pair.base_case
        for first, again in (
            (self._results[pair.base_case.id], pair.base),
            (self._results[case_id], pair.head),
        ):
            if misses_stalls(first, again):
                pair.speedup = None
                self._reasons[case_id] = "its turns did not meet the rare slow calls seen before"
        is_settled = pair.speedup is not None and is_narrow(pair.speedup)
        return PairedVerdict([], set() if is_settled else {LATENCY})

    def _take(self, turns: _Turns, outcome: Outcome, planned: dict[str, PlannedCase]) -> None:
        assert turns.base_case
        case_id = turns.planned.case.id
        for side_id, side in ((case_id, outcome), (turns.base_case.id, outcome.base)):
            if not side or not side.failure:
                continue
            self._reasons[case_id] = side.failure.reason
            if side.failure.status in KERNEL_FAULTS and self._results[side_id].status == "ok":
                self._on_fault(planned[side_id], side)
        if turns.speedup:
            found = replace(turns.speedup, cut_short=turns.is_open, baseline_id=turns.base_case.id)
            own = self._results[case_id].against_baseline
            if not turns.is_final:
                self._store({case_id: found})
            elif own:
                self._store({case_id: replace(own, lead=found)})

    def _store(self, found: dict[str, Speedup]) -> None:
        for case_id, speedup in found.items():
            self._results[case_id].against_baseline = speedup
        self._journal.add_speedups(found)

    def _report_absent(self, stopped: str) -> None:
        by_reason: dict[str, list[str]] = {}
        for case, _ in self._lacking():
            by_reason.setdefault(self._reasons.get(case.id, stopped), []).append(case.id)
        step = "`resume` measures them. The verdict does not depend on them."
        findings = []
        for reason, ids in by_reason.items():
            message = f"{counted(len(ids), 'speed-up')} could not be measured in turns: {reason}"
            findings.append(Finding(NO_SPEEDUP, message, step, {"cases": ids}))
        self._journal.add_findings(findings)


def _earlier(
    case_id: str, baseline_id: str, tonight: Summary, history: Baselines
) -> Speedup | None:
    """The newest that tonight's turns would not be expected to better."""

    def identities(sweep: Summary) -> list[str]:
        readings = filter(None, map(sweep.readings.get, (case_id, baseline_id)))
        return [Point(sweep, each).identity for each in readings if each.dependencies]

    now, wanted = tonight.readings[case_id], identities(tonight)
    if len(wanted) < 2:
        return None
    for night in reversed(history.nights(now)):
        stored = night.reading.speedup
        if not stored or stored.get("baseline_id") != baseline_id:
            continue
        if identities(night.sweep) != wanted:
            continue
        try:
            speedup = validate(Speedup, stored)
        except ValueError:  # a damaged record only means taking turns again
            continue
        then_trials, trials = (len(each.values.get(LATENCY, [])) for each in (night.reading, now))
        if is_narrow(speedup) or (then_trials >= trials and not speedup.cut_short):
            return speedup
    return None


def _is_as_then(case_id: str, lead: Speedup, tonight: Summary, history: Baselines) -> bool:
    """Whether the runner-up is what it was when it took those turns."""
    now = tonight.readings.get(case_id)
    if not now or not now.dependencies or lead.cut_short:
        return False
    then = [night for night in history.nights(now) if night.sweep.sweep_id == lead.sweep_id]
    return bool(then) and then[0].identity == Point(tonight, now).identity


def _has_passed(deadline: float | None) -> bool:
    return deadline is not None and time.monotonic() >= deadline
