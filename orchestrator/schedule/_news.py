"""What a sweep has to tell, and which of that a webhook has not been told."""

import hashlib
import re
import statistics
from collections import Counter
from dataclasses import dataclass

from orchestrator._results import KERNEL_FAULTS, NO_ANSWER, Sweep
from orchestrator._summary import Acceptance, Reading, Summary
from orchestrator._verdicts import STATUS, Comparison
from orchestrator.report import _rows
from orchestrator.schedule._post import Post

NOTHING_RAN, BROKEN, SLOWER, NO_RESULT = "nothing ran", "broken", "slower", "without a result"
_RAN = ("ok", *KERNEL_FAULTS)
_COMMONEST_CAUSES = 3


@dataclass(frozen=True)
class Item:
    kind: str
    # A case's id, or for NOTHING_RAN the suite.
    subject: str
    text: str
    row: Comparison | None = None

    @property
    def metric(self) -> str:
        return self.row.metric if self.row and self.kind == SLOWER else STATUS

    @property
    def topic(self) -> str:
        key = f"{self.kind}\n{self.subject}\n{self.metric}".encode(errors="replace")
        return hashlib.sha256(key).hexdigest()[:16]


def suite_of(command: str) -> str:
    """Suites may share a webhook, and one that runs says nothing about one that does not."""
    return "".join(re.findall(r"(?<![\w.])suite=['\"]*([^\s'\"]+)", command)[-1:])


def could_not_run(command: str, error: str) -> Item:
    return Item(NOTHING_RAN, suite_of(command), error)


def items_of(sweep: Sweep) -> list[Item]:
    """Worst first."""
    if not any(case.status in _RAN for case in sweep.cases):
        causes = Counter(_with_cause(case.status, case.reason) for case in sweep.cases)
        lines = [f"{n} {cause}" for cause, n in causes.most_common(_COMMONEST_CAUSES)]
        return [could_not_run(sweep.command, "\n".join(lines))]
    rows = _rows.worst_first(sweep.judgement) if sweep.judgement else []
    gate = bool(sweep.judgement and sweep.judgement.gate)
    known = {row.id for row in rows if row.known_failure}
    # From the cases, since one that fails needs no baseline to be news.
    items = [
        Item(kind, case.id, f"{case.id}  {_with_cause(case.status, case.reason)}")
        for kind, statuses in ((BROKEN, KERNEL_FAULTS), (NO_RESULT, NO_ANSWER))
        for case in sweep.cases
        if case.status in statuses and case.id not in known
    ]
    for row in rows:
        if row.verdict == "slower":
            items.append(Item(SLOWER, row.id, _slowdown(row), row))
        elif row.verdict == "missing" and row.metric == STATUS and gate:
            items.append(Item(NO_RESULT, row.id, f"{row.id}  {_with_cause('missing', row.reason)}"))
    # A case may be slower against both baselines, or both lost and missing.
    first: dict[str, Item] = {}
    for item in items:
        first.setdefault(item.topic, item)
    return sorted(first.values(), key=lambda item: (BROKEN, SLOWER, NO_RESULT).index(item.kind))


class Memory:
    """What one webhook was told, and what has happened since."""

    def __init__(
        self, posts: list[Post], summaries: list[Summary], acceptances: list[Acceptance]
    ) -> None:
        self._told = {topic: post for post in posts for topic in post.topics}
        self._by_id = {summary.sweep_id: summary for summary in summaries}
        self._sweeps = [s for s in summaries if s.kind == "sweep" and not s.experiment]
        self._acceptances = acceptances

    def is_new(self, item: Item, sweep_id: str | None) -> bool:
        if not (post := self._told.get(item.topic)):
            return True
        if sweep_id and post.sweep_id == sweep_id:
            return False
        told = self._by_id.get(post.sweep_id or "")
        since = told.started_at if told else post.at
        later = [s for s in self._sweeps if s.started_at > since and s.sweep_id != sweep_id]
        if item.kind == NOTHING_RAN:
            return any(
                reading.status in _RAN
                for summary in later
                if suite_of(summary.command) == item.subject
                for reading in summary.readings.values()
            )
        if any(
            made.at > post.at and item.metric in made.cases.get(item.subject, ())
            for made in self._acceptances
        ):
            return True
        readings = [s.readings[item.subject] for s in later if item.subject in s.readings]
        if item.row is None:
            well = ("ok",) if item.kind == BROKEN else _RAN
            return any(reading.status in well for reading in readings)
        level = _level(told.readings.get(item.subject) if told else None, item.metric)
        return _has_doubled(item.row, level) or any(
            _recovered(reading, item.row, level) for reading in readings
        )


def _recovered(reading: Reading, row: Comparison, told: float | None) -> bool:
    """An unclear night raises no alarm either, so the number must also have come back."""
    level = _level(reading, row.metric)
    if level is None or row.metric in reading.alarms:
        return False
    return told is None or row.base is None or level <= (told + row.base) / 2


def _has_doubled(row: Comparison, told: float | None) -> bool:
    """A small slowdown that was told must not hide a large one on top of it."""
    if told is None or row.base is None or row.head is None:
        return False
    at_least = row.head if row.low is None else row.base * (1 + row.low)
    return at_least - row.base >= 2 * (told - row.base)


def _level(reading: Reading | None, metric: str) -> float | None:
    values = reading.values.get(metric) if reading and reading.status == "ok" else None
    return statistics.median(values) if values else None


def _slowdown(row: Comparison) -> str:
    numbers = f"{_rows.before(row)} -> {_rows.after(row)} {_rows.change(row)} {_rows.interval(row)}"
    against = " against the pinned baseline" if row.against == "baseline" else ""
    return f"{row.id}  {_rows.metric_name(row.metric)} {numbers.strip()}{against}"


def _with_cause(status: str, reason: str | None) -> str:
    word = "not started" if status == "planned" else status
    return f"{word}: {reason.strip().splitlines()[0]}" if reason and reason.strip() else word
