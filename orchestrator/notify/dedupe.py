"""Which of a sweep's news a webhook has not been told."""

import statistics

from orchestrator.model.notes import Acceptance, Post, order_of
from orchestrator.model.summary import Reading, Summary
from orchestrator.model.verdicts import Comparison
from orchestrator.notify.message import (
    BROKEN,
    KILLED,
    NO_HISTORY,
    NO_RESULT,
    NOTHING_RAN,
    RAN,
    Item,
    suite_of,
)


class PostHistory:
    """What one webhook was told, and what has happened since."""

    def __init__(
        self, posts: list[Post], summaries: list[Summary], acceptances: list[Acceptance]
    ) -> None:
        self._told = {topic: post for post in posts for topic in post.topics}
        self._by_id = {summary.sweep_id: summary for summary in summaries}
        self._sweeps = list(filter(shows_recoveries, summaries))
        self._acceptances = acceptances

    def is_new(self, item: Item, sweep_id: str | None) -> bool:
        post = self._told.get(item.topic)
        if not post or item.kind == KILLED:  # each is found only once
            return True
        if sweep_id and post.sweep_id == sweep_id:
            return False
        told = self._by_id.get(post.sweep_id or "")
        since = told.order if told else order_of(post)
        later = [s for s in self._sweeps if s.order > since and s.sweep_id != sweep_id]
        if item.kind == NO_HISTORY:
            return any(s.finished_at and not s.lacked_history for s in later)
        if item.kind == NOTHING_RAN:
            return any(
                reading.status in RAN
                for summary in later
                if suite_of(summary.overrides) == item.subject
                for reading in summary.readings.values()
            )
        if any(
            order_of(made) > order_of(post) and item.metric in made.cases.get(item.subject, ())
            for made in self._acceptances
        ):
            return True
        readings = [s.readings[item.subject] for s in later if item.subject in s.readings]
        if item.row is None:
            well = ("ok",) if item.kind == BROKEN else RAN
            return any(reading.status in well for reading in readings)
        if item.kind == NO_RESULT:  # its case ran each time, and was a suspect
            return any(r.status in RAN and item.row.metric not in r.alarms for r in readings)
        level = _level(told.readings.get(item.subject) if told else None, item.metric)
        return _has_doubled(item.row, level) or any(
            _recovered(reading, item.row, level) for reading in readings
        )


def shows_recoveries(sweep: Summary) -> bool:
    return sweep.kind == "sweep" and not sweep.experiment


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
