"""The series behind the report's history charts, with their change points."""

from typing import Any

from orchestrator.judge.baselines import RECENT_NIGHTS, Baselines
from orchestrator.judge.differences import differences
from orchestrator.judge.history import Series, series_of
from orchestrator.judge.judged_levels import at_latest_verdict, judged_levels
from orchestrator.judge.rules import Rules
from orchestrator.model.metrics import METRICS
from orchestrator.model.summary import Point, Summary
from orchestrator.model.verdicts import Comparison
from orchestrator.report.text import rounded
from orchestrator.report.wording import first_line

_MOST_DIFFERENCES = 5


class History:
    """Gives series until its allowance is spent, so ask about the cases that matter most first."""

    def __init__(self, head: Summary, baselines: Baselines, most_cases: int) -> None:
        self._head, self._baselines, self._left = head, baselines, most_cases
        self._places: dict[str, int] = {}
        # Each one's id, start and commit. A point names its sweep by its place here.
        self.sweeps: list[tuple[str, float, str]] = []
        self.cases_left_out = 0

    def series(
        self, case_id: str, metrics: list[str], rows: list[Comparison]
    ) -> list[dict[str, Any]]:
        """`rows` are those that the page shows for the case, worst first."""
        reading = self._head.readings.get(case_id)
        if not reading or not reading.series:
            return []
        earlier = self._baselines.own_series(reading)
        if not earlier:
            return []
        if self._left <= 0:
            self.cases_left_out += 1
            return []
        self._left -= 1
        points = [*earlier[-RECENT_NIGHTS:], Point(self._head, reading)]
        judged = [metric for metric in metrics if metric in METRICS]
        afters = {row.metric: row.head for row in reversed(rows)}
        found = series_of(points, _rules_followed(points), judged)
        return [self._drawn(s, afters.get(s.metric)) for s in found if len(s.values) > 1]

    def _drawn(self, series: Series, after: float | None) -> dict[str, Any]:
        points = series.points
        levels = judged_levels(points, series.metric)
        levels = at_latest_verdict(levels, series.metric, after)
        steps = [
            {
                "at": step.index,
                "before": rounded(step.before),
                "after": rounded(step.after),
                # A noisy step may lie anywhere between these two.
                "from": max(step.plausible.start - 1, 0),
                "to": step.plausible[-1],
                "with": _what_changed(points[step.plausible.start - 1], points[step.plausible[-1]]),
                "culprits": series.culprits(step),
            }
            for step in series.steps
        ]
        return {
            "metric": series.metric,
            "sweeps": [self._place(point.sweep) for point in points],
            "values": [rounded(level.value) for level in levels],
            # By place among the values, each verdict but `same`, with its change.
            "verdicts": {
                str(index): (level.row.verdict, rounded(level.row.change))
                for index, level in enumerate(levels)
                if level.row and level.row.verdict != "same"
            },
            "steps": steps,
            "endsHere": points[-1].sweep.sweep_id == self._head.sweep_id,
        }

    def _place(self, sweep: Summary) -> int:
        place = self._places.setdefault(sweep.sweep_id, len(self.sweeps))
        if place == len(self.sweeps):
            commit = sweep.environment.get("git_commit", "")
            self.sweeps.append((sweep.sweep_id, round(sweep.started_at), commit[:10]))
        return place


def _rules_followed(points: list[Point]) -> Rules:
    """The minimum effects of the latest verdicts, wherever the user had set them."""
    rows = (row for point in points for row in point.reading.rows)
    minimums = {row.metric: row.minimum for row in rows if row.minimum is not None}
    return Rules(for_all={m: {"relative": share, "absolute": 0.0} for m, share in minimums.items()})


def _what_changed(before: Point, after: Point) -> list[str]:
    found = differences([(before, after)])
    named = [
        f"{d.key} {first_line(d.base, 60) or 'none'} → {first_line(d.head, 60) or 'none'}"
        for d in found[:_MOST_DIFFERENCES]
    ]
    if len(found) > len(named):
        named.append(f"{len(found) - len(named)} more")
    return named
