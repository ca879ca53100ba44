"""Judges a sweep: each case against its last good version, and against the pinned one."""

from collections import Counter
from collections.abc import Iterator, Mapping
from statistics import median

from orchestrator.judge import comparisons
from orchestrator.judge.baselines import Baselines, Reference
from orchestrator.judge.checks import Check, CheckJudge, is_suspect
from orchestrator.judge.conclusion import conclude
from orchestrator.judge.differences import differences, side_of
from orchestrator.judge.rules import Rules
from orchestrator.judge.unchanged import standing_rows
from orchestrator.model.summary import Point, Reading, Summary
from orchestrator.model.verdicts import (
    KERNEL_FAULTS,
    PINNED,
    RECENT,
    STATUS,
    Comparison,
    Judgement,
    Side,
)
from orchestrator_backends.protocol import Finding

_MOST_REASONS = 5


class SweepJudge:
    """Fill in the `checks` that are not settled, measure the `suspects` again, then `judge`."""

    def __init__(
        self, head: Summary, baselines: Baselines, pinned: Summary | None, rules: Rules
    ) -> None:
        self._head, self._baselines, self._pinned, self._rules = head, baselines, pinned, rules
        self._checker = CheckJudge(head, baselines, rules)
        self.checks = [
            self._check(case, reference)
            for case in head.readings.values()
            if case.status == "ok"
            for reference in baselines.references(case, pinned)
        ]

    def suspicion(self, check: Check) -> float:
        """How much slower it read than its version did. One that was red comes first."""
        metric, case = check.reference.metrics[0], check.case
        level = self._checker.level(check, metric)
        if self.was_red(case):
            return float("inf")
        before = median(level[0].values[metric]) if level else 0.0
        return median(case.values[metric]) / before if before > 0 else 1.0

    def was_red(self, case: Reading) -> bool:
        nights = self._baselines.nights(case)
        return bool(nights) and any(row.verdict == "slower" for row in nights[-1].reading.rows)

    def take_failure(self, failed: Reading) -> None:
        """For a case that passed at first, and failed when it was run again."""
        self._head.readings[failed.id] = failed
        self.checks = [check for check in self.checks if check.case.id != failed.id]

    def suspects(self) -> dict[str, set[str]]:
        """By case, the metrics that stored numbers call slower."""
        found: dict[str, set[str]] = {}
        for check in self.checks:
            for row in self._checker.rows(check, None):
                if is_suspect(row):
                    found.setdefault(row.id, set()).add(row.metric)
        return found

    def judge(self, again: Mapping[str, Reading]) -> Judgement:
        """`again` holds the suspects' second measurements."""
        head = self._head
        self._checker.shifts.clear()
        by_case: dict[str, list[Comparison]] = {}
        bases: dict[str, Point] = {}
        for check in self.checks:
            own = self._checker.rows(check, again)
            earlier = by_case.setdefault(check.case.id, [])
            if not earlier or (_has_alarm(own) and not _has_alarm(earlier)):
                bases[check.case.id] = check.reference.version
            earlier += own
        rows, pairs = [], []
        for case in head.readings.values():
            last = self._last_answer(case)
            rows += self._with_status(case, last, by_case.get(case.id, []))
            base = bases.get(case.id, last)
            if base and case.environment:
                pairs.append((base, Point(head, case)))
        rows += _vanished(head, self._baselines)
        for row in rows:
            row.against = RECENT if row.against == "base" else row.against
        has_baseline = any(row.base is not None or row.verdict == "broken" for row in rows)
        notes = [*_method_notes(rows), *_notes(head, self._baselines, has_baseline)]
        sides = self._base_side(rows, pairs), side_of(head)
        gate = self._rules.gate
        return conclude(
            Judgement("sweep", *sides, rows, differences(pairs), notes, has_baseline, gate)
        )

    def findings(self) -> list[Finding]:
        """Of the latest judgement."""
        found = []
        for node, changes in sorted(self._checker.shifts.items()):
            message = (
                f"{len(changes)} of the cases on node {node} read {median(changes.values()):+.0%} "
                "against their stored numbers, and the machine explains that"
            )
            step = "Check its load, clocks and cooling. No kernel is blamed."
            evidence = {"node": node, "cases": sorted(changes)}
            found.append(Finding("machine_shift", message, step, evidence))
        return found

    def _check(self, case: Reading, reference: Reference) -> Check:
        """Settled already, if nothing has changed since the version, or since a clear night."""
        nights = self._baselines.nights(case)
        rows = standing_rows(Point(self._head, case), reference, nights, self._rules)
        return Check(case, reference, rows, rows[0].why_stored) if rows else Check(case, reference)

    def _last_answer(self, case: Reading) -> Point | None:
        if case.status in KERNEL_FAULTS and (usual := self._baselines.usual_failure(case.id)):
            return usual
        if last := self._baselines.last_answer(case.id):
            return last
        pinned = self._pinned
        reading = pinned.readings.get(case.id) if pinned and case.status != "skipped" else None
        if pinned and reading and reading.status in ("ok", *KERNEL_FAULTS):
            return Point(pinned, reading)
        return None

    def _with_status(
        self, case: Reading, last: Point | None, rows: list[Comparison]
    ) -> list[Comparison]:
        if status := comparisons.status_row(last.reading if last else None, case, self._rules):
            return [status, *rows]
        if not last or case.status != "ok" or rows:
            return rows
        why = comparisons.why_incomparable(last.reading, case)
        if not why and last.sweep.settings != self._head.settings:
            why = f"the earlier sweeps had other settings ({' '.join(last.sweep.settings)})"
        why = why or "it has no metric in common with the last"
        if self._rules.gate:  # it may be any amount slower
            return [comparisons.refused_row(case, f"{why}, so it starts a new series")]
        return [comparisons.blank_row(case, STATUS, "new", f"a new series: {why}")]

    def _base_side(self, rows: list[Comparison], pairs: list[tuple[Point, Point]]) -> Side:
        slower = {row.id for row in rows if row.verdict == "slower"}
        telling = [pair for pair in pairs if pair[1].reading.id in slower] or pairs
        latest = max((base.sweep for base, _ in telling), key=lambda s: s.order, default=None)
        label = "each case's last good version"
        if any(row.against == PINNED for row in rows):
            label += " and the pinned baseline"
        return side_of(latest, label) if latest else Side("no baseline")


def _has_alarm(rows: list[Comparison]) -> bool:
    return any(row.verdict == "slower" for row in rows)


def _vanished(head: Summary, baselines: Baselines) -> Iterator[Comparison]:
    """Only a sweep that asked for the same cases, of the same machines, can show one to be gone."""
    planned = {case_id for sweep in baselines.sweeps_like(head) for case_id in sweep.readings}
    for case_id in sorted(planned - head.readings.keys()):
        if (last := baselines.last_answer(case_id)) and last.reading.status == "ok":
            reason = (
                f"it last ran in {last.sweep.sweep_id}. If it is meant to be gone, `accept` that"
            )
            yield comparisons.missing_row(last.reading, reason)


def _method_notes(rows: list[Comparison]) -> Iterator[str]:
    cases: dict[str, dict[str, None]] = {}
    for row in rows:
        if row.why_stored:
            cases.setdefault(row.why_stored, {})[row.id] = None
    for why, ids in list(cases.items())[:_MOST_REASONS]:
        others = f" and {len(ids) - 1} more" if len(ids) > 1 else ""
        yield f"Stored numbers were judged for {next(iter(ids))}{others}: {why}."


def _notes(head: Summary, baselines: Baselines, has_baseline: bool) -> Iterator[str]:
    if not has_baseline:
        yield "This sweep has no baseline: no earlier one measured these cases in the same way."
        for why, count in Counter(baselines.left_out).most_common(3):
            yield f"Left out of the history ({count}): {why}."
    if head.finished_at and (reason := head.why_no_baseline):
        yield f"Later sweeps will not be judged against this one: {reason}."
