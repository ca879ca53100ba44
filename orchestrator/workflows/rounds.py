"""Measures pairs in rounds, buying more only for those that are still unclear."""

import dataclasses
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from orchestrator.judge.paired import LOOKS, PairedVerdict
from orchestrator.judge.picks import differing_picks
from orchestrator.judge.shifts import shift_of
from orchestrator.model.metrics import (
    COMPILE,
    FEWEST_COLD_COMPILES,
    LATENCY,
    MEAN,
    needs_cold_start,
)
from orchestrator.model.results import CaseResult, summarise
from orchestrator.model.verdicts import KERNEL_FAULTS, NO_ANSWER, Comparison
from orchestrator.plan.cases import PlannedCase
from orchestrator.report.text import counted
from orchestrator.run.executor import Executor
from orchestrator_backends.protocol import PAIRS_A_SERVER, Case, Outcome

_FEWEST_PAIRS, _MOST_PAIRS, _ROUGH_PAIRS = 5, 120, 3
# With no budget, a case starts no round after this long, or this many times its first round.
_CASE_LIMIT_S, _CASE_LIMIT_IN_ROUNDS = 60, 3


@dataclass(frozen=True)
class Focus:
    """The one metric that more pairs are bought for."""

    metric: str
    # The most that the error of its `Shift` may be.
    within: float = math.inf
    # Only its size is wanted, and no verdict.
    is_rough: bool = False

    def row_among(self, rows: list[Comparison]) -> Comparison | None:
        """Where calls are even, latency stands for their mean."""
        by_metric = {row.metric: row for row in rows}
        return by_metric.get(self.metric) or by_metric.get(LATENCY if self.metric == MEAN else "")

    def open_metrics(self, rows: list[Comparison]) -> set[str]:
        row = self.row_among(rows)
        if not row or row.base is None:
            return set()
        shift = shift_of(row)
        lacks_verdict = row.verdict == "unclear" and not self.is_rough
        return {row.metric} if lacks_verdict or not shift or shift.error > self.within else set()


@dataclass
class Pair:
    """One case on both sides. `base_case` is None where the base does not have it."""

    planned: PlannedCase
    base_case: Case | None
    focus: Focus | None = None
    # All its rounds so far.
    outcome: Outcome | None = None
    base: CaseResult | None = None
    head: CaseResult | None = None
    look: PairedVerdict = field(default_factory=lambda: PairedVerdict([], set()))
    rounds: int = 0
    first_round_s: float = 0.0

    @property
    def pair_s(self) -> float:
        """What one pair has taken so far, so that the longest round can start first."""
        if not self.outcome or not self.outcome.trials:
            return 0.0
        return self.outcome.duration_s / len(self.outcome.trials)

    def next_round(self) -> PlannedCase:
        case, earlier = self.planned.case, self.head.trials if self.head else []
        rotates_servers = any(trial.pair and trial.pair.unit is not None for trial in earlier)
        if earlier:
            trials = self._further_pairs(PAIRS_A_SERVER if rotates_servers else 1)
        elif self.focus and self.focus.is_rough:
            trials = _ROUGH_PAIRS
        else:
            trials = max(case.measure.trials, _FEWEST_PAIRS) if self.base_case else 1
        cold = max(case.measure.cold_compiles, FEWEST_COLD_COMPILES)
        if self.focus and not needs_cold_start(self.focus.metric):
            cold = 1
        elif self.rounds:
            cold = trials if needs_cold_start(*self.look.open_metrics) else 1
        measure = dataclasses.replace(
            case.measure,
            trials=trials,
            cold_compiles=cold,
            profile_compile=case.measure.profile_compile and not (self.rounds or self.focus),
        )
        replica = math.ceil(len(earlier) / PAIRS_A_SERVER) if rotates_servers else 0
        compiles = any(side.variant.compile is True for side in (case, self.base_case) if side)
        for_round = partial(
            dataclasses.replace,
            measure=measure,
            replica=replica,
            loads_compiler=compiles,
            was_audited=self.rounds > 0,
        )
        base = self.base_case and for_round(self.base_case)
        return dataclasses.replace(self.planned, case=for_round(case, base=base))

    def _further_pairs(self, step: int) -> int:
        """A round begins with a cold compile, so a case that compiles takes fewer, larger ones."""
        assert self.head
        done = len(self.head.trials)
        growth = 2 if COMPILE in self.head.metrics else self.look.growth
        wanted = min(round(done * growth), self._most_pairs()) - done
        return step * max(math.ceil(wanted / step), 1)

    def _most_pairs(self) -> int:
        return _MOST_PAIRS * max(self.planned.case.measure.trials, _FEWEST_PAIRS) // _FEWEST_PAIRS

    def add_round(self, outcome: Outcome) -> bool:
        """False for a later round that the machine or the budget spoilt. The earlier ones stand."""
        failures = [side.failure for side in (outcome, outcome.base) if side and side.failure]
        if self.rounds and failures and not any(f.status in KERNEL_FAULTS for f in failures):
            for row in self.look.rows:
                if row.metric in self.look.open_metrics and failures[0].status in NO_ANSWER:
                    row.status = failures[0].status
                    row.reason = f"it needed more pairs, which failed: {failures[0].reason}"
            return False
        self.outcome = _joined(self.outcome, outcome)
        self.rounds += 1
        self.first_round_s = self.first_round_s or outcome.duration_s
        blank = self.planned.as_result()
        self.head = summarise(blank, self.outcome)
        self.base = summarise(blank, self.outcome.base) if self.outcome.base else None
        self.head.findings += differing_picks(self.base, self.head)
        return True

    def progress(self) -> str:
        assert self.head
        if not self.head.trials:
            return f"{self.head.id}: {self.head.status}"
        verdicts: list[str] = [row.verdict for row in self.look.rows]
        verdict = "slower" if "slower" in verdicts else next(iter(verdicts), self.head.status)
        return f"{self.head.id}: {verdict} after {counted(len(self.head.trials), 'pair')}"

    def wants_more(self, deadline: float | None) -> bool:
        if not self.look.open_metrics or not self.outcome:
            return False
        if len(self.outcome.trials) >= self._most_pairs():
            return False
        if deadline is not None:
            return time.monotonic() < deadline
        limit_s = max(_CASE_LIMIT_S, _CASE_LIMIT_IN_ROUNDS * self.first_round_s)
        return self.outcome.duration_s < limit_s


def run_rounds(
    pairs: list[Pair],
    judge: Callable[[Pair], PairedVerdict],
    executor: Executor,
    deadline: float | None,
) -> Iterator[tuple[Pair, Outcome]]:
    """Yields a pair, with its latest round, each time that it has been judged. Ids must differ."""
    for _ in range(LOOKS):
        if not pairs:
            return
        by_id = {pair.planned.case.id: pair for pair in pairs}
        answered = []
        cases = [pair.next_round() for pair in pairs]
        expected_s = {
            planned.case.id: by_id[planned.case.id].pair_s * planned.case.measure.trials
            for planned in cases
            if by_id[planned.case.id].pair_s
        }
        for planned, outcome in executor.run(cases, deadline, expected_s):
            pair = by_id[planned.case.id]
            if pair.add_round(outcome):
                pair.look = judge(pair)
                if pair.focus:
                    pair.look.open_metrics = pair.focus.open_metrics(pair.look.rows)
                answered.append(pair)
                yield pair, outcome
        pairs = [pair for pair in answered if pair.wants_more(deadline)]


def _joined(earlier: Outcome | None, later: Outcome) -> Outcome:
    if earlier is None:
        return later
    setup = dataclasses.replace(
        later.setup,
        details=later.setup.details | earlier.setup.details,
        findings=earlier.setup.findings + later.setup.findings,
    )
    return dataclasses.replace(
        later,
        setup=setup,
        trials=earlier.trials + later.trials,
        retries=earlier.retries + later.retries,
        started_at=earlier.started_at,
        duration_s=earlier.duration_s + later.duration_s,
        base=later.base and _joined(earlier.base, later.base),
    )
