"""Measures two sides in rounds, buying more pairs only for the cases that are still unclear."""

import dataclasses
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from orchestrator._errors import UsageError
from orchestrator._results import KERNEL_FAULTS, CaseResult
from orchestrator._summary import reading_of
from orchestrator._verdicts import STATUS, Comparison
from orchestrator.judge import _rows
from orchestrator.judge._paired import LOOKS, Look, look_at
from orchestrator.judge._rules import Rules
from orchestrator.plan._cases import Plan, PlannedCase
from orchestrator.run._execute import Cluster
from orchestrator.run._side import OpenSide
from orchestrator.run._summarise import summarise
from orchestrator_backends._wire import Case, Outcome

_FEWEST_PAIRS, _FEWEST_COLD_COMPILES = 5, 3
_NEED_A_COLD_START = {"compile_s", "startup_gap_us"}
# With no budget, a case starts no round after this long, or this many times its first round.
_CASE_LIMIT_S, _CASE_LIMIT_IN_ROUNDS = 60, 3


@dataclass
class Pair:
    """One case on both sides. `base` is None where the base does not have it."""

    planned: PlannedCase
    base_case: Case | None
    outcome: Outcome | None = None
    base: CaseResult | None = None
    head: CaseResult | None = None
    look: Look = field(default_factory=lambda: Look([], set()))
    rounds: int = 0
    first_round_s: float = 0.0
    # Why the base counts as not having it, although its config does.
    absent_because: str | None = None


class Pairing:
    def __init__(
        self, base: OpenSide, head: OpenSide, base_plan: Plan, head_plan: Plan, rules: Rules
    ) -> None:
        self.base, self.head, self.rules = base, head, rules
        self.left_out = base_plan.left_out | head_plan.left_out
        before = {p.case.id: p for p in base_plan.cases if p.case.backend.name not in self.left_out}
        self.pairs = {
            planned.case.id: _pair(before.get(planned.case.id), planned)
            for planned in head_plan.cases
            if planned.case.backend.name not in self.left_out
        }
        self._gone = [p for id, p in before.items() if id not in self.pairs and not p.skip_reason]
        if not before.keys() & self.pairs.keys():
            why = "".join(f"\n  {name}: {reason}" for name, reason in self.left_out.items())
            raise UsageError(f"the two sides have no case in common. `plan` lists a side's.{why}")
        self._cases = sum(not pair.planned.skip_reason for pair in self.pairs.values())
        # The one metric that more pairs are bought for, if not all.
        self.focus: str | None = None

    def narrow_to(self, case_id: str, metric: str) -> None:
        self.pairs, self._gone, self._cases = {case_id: self.pairs[case_id]}, [], 1
        self.focus = metric

    def first_round(self) -> list[PlannedCase]:
        return [self._next(pair) for pair in self.pairs.values()]

    def run(
        self,
        cluster: Cluster,
        deadline: float | None = None,
    ) -> Iterator[tuple[Pair, Outcome]]:
        """Yields a pair, with its latest round's outcome, each time that it has been looked at."""
        cases = self.first_round()
        for _ in range(LOOKS):
            answered = []
            for planned, outcome in cluster.run(cases, deadline):
                pair = self.pairs[planned.case.id]
                if self._take(pair, outcome):
                    answered.append(pair)
                    yield pair, outcome
            cases = [self._next(pair) for pair in answered if _wants_more(pair, deadline)]
            if not cases:
                break
        self._refuse_if_base_has_nothing()

    def rows(self) -> list[Comparison]:
        rows = []
        for pair in self.pairs.values():
            look = (
                pair.look if pair.head else look_at(None, pair.planned.as_result(), self.rules, 1)
            )
            rows += look.rows
        gone = (reading_of(planned.as_result()) for planned in self._gone)
        return rows + [_rows.missing_row(case, "only the base has it") for case in gone]

    def _next(self, pair: Pair) -> PlannedCase:
        """Each round doubles the pairs."""
        case, done = pair.planned.case, len(pair.head.trials) if pair.head else 0
        trials = done or (max(case.measure.trials, _FEWEST_PAIRS) if pair.base_case else 1)
        cold = max(case.measure.cold_compiles, _FEWEST_COLD_COMPILES)
        if self.focus and self.focus not in _NEED_A_COLD_START:
            cold = 1
        elif pair.rounds:
            cold = trials if pair.look.open_metrics & _NEED_A_COLD_START else 1
        measure = dataclasses.replace(
            case.measure,
            trials=trials,
            cold_compiles=cold,
            profile_compile=case.measure.profile_compile and not pair.rounds,
        )
        units = {trial.details["unit"] for trial in pair.head.trials} if pair.head else set()
        replica = sum(unit.startswith("server") for unit in units)
        for_round = partial(
            dataclasses.replace, measure=measure, replica=replica, traces_sources=True
        )
        base = pair.base_case and for_round(pair.base_case)
        return dataclasses.replace(pair.planned, case=for_round(case, base=base))

    def _take(self, pair: Pair, outcome: Outcome) -> bool:
        """A later round that the machine or the budget spoilt leaves the earlier ones standing."""
        sides = [outcome, *([outcome.base] if outcome.base else [])]
        statuses = {side.failure.status for side in sides if side.failure}
        if pair.rounds and statuses and not statuses & set(KERNEL_FAULTS):
            return False
        for trial in (trial for side in sides for trial in side.trials):
            if trial.details.get("unit", "").startswith("pair"):
                trial.details["unit"] += f" of round {pair.rounds + 1}"
        pair.outcome = _joined(pair.outcome, outcome)
        pair.rounds += 1
        pair.first_round_s = pair.first_round_s or outcome.duration_s
        blank = pair.planned.as_result()
        pair.head = summarise(blank, pair.outcome)
        pair.base = summarise(blank, pair.outcome.base) if pair.outcome.base else None
        self.head.refuse_foreign_code(pair.head, self.base)
        if pair.base:
            self.base.refuse_foreign_code(pair.base, self.head)
            if self.base.names_its_code and _cannot_be_loaded(pair.base):
                pair.absent_because = pair.base.reason
        pair.look = look_at(
            None if pair.absent_because else pair.base, pair.head, self.rules, self._cases
        )
        if self.focus:
            unclear = {row.metric for row in pair.look.rows if row.verdict == "unclear"}
            pair.look.open_metrics = unclear & {self.focus} - {STATUS}
        for row in pair.look.rows if pair.absent_because else []:
            row.reason = row.reason or f"the base cannot load it: {pair.absent_because}"
        return True

    def _refuse_if_base_has_nothing(self) -> None:
        tried = [
            pair for pair in self.pairs.values() if pair.base and pair.base.status != "skipped"
        ]
        if tried and all(pair.absent_because for pair in tried):
            key = "rev" if self.base.spec.rev else "dir"
            raise UsageError(
                f"base.{key}={self.base.spec.settings[key]} does not supply the kernel: "
                f"{tried[0].absent_because}\nName one that holds it, with all that it imports."
            )


def _pair(base: PlannedCase | None, head: PlannedCase) -> Pair:
    return Pair(head, base.case if base and not base.skip_reason else None)


def _cannot_be_loaded(result: CaseResult) -> bool:
    absent = (
        "LookupError: there is no module",
        "LookupError: module",
        "ModuleNotFoundError",
        "ImportError",
    )
    return result.status == "crashed" and (result.reason or "").startswith(absent)


def _wants_more(pair: Pair, deadline: float | None) -> bool:
    if not pair.look.open_metrics or not pair.outcome:
        return False
    if deadline is not None:
        return time.monotonic() < deadline
    return pair.outcome.duration_s < max(_CASE_LIMIT_S, _CASE_LIMIT_IN_ROUNDS * pair.first_round_s)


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
