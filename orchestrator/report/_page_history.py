"""The series behind the report's history charts, with their change points."""

from statistics import median
from typing import Any

from orchestrator._summary import Reading, Summary
from orchestrator.judge._change_points import find_steps
from orchestrator.judge._differences import differences
from orchestrator.judge._metrics import MINIMUM_EFFECTS
from orchestrator.judge._past import Past, Point
from orchestrator.report._rows import first_line
from orchestrator.report._text import rounded

_MOST_POINTS = 60
_MOST_DIFFERENCES = 5


class History:
    """Gives series until its allowance is spent, so ask about the cases that matter most first."""

    def __init__(self, head: Summary, past: Past, most_series: int) -> None:
        self._head, self._past, self._left = head, past, most_series
        self._places: dict[str, int] = {}
        # Each one's id, start and commit. A point names its sweep by its place here.
        self.sweeps: list[tuple[str, float, str]] = []
        self.cases_left_out = 0

    def series(self, case_id: str, metrics: list[str]) -> list[dict[str, Any]]:
        reading = self._head.readings.get(case_id)
        earlier = self._past.series(reading) if reading and reading.series else []
        if not reading or not earlier:
            return []
        if self._left <= 0:
            self.cases_left_out += 1
            return []
        found = []
        for metric in filter(MINIMUM_EFFECTS.__contains__, metrics):
            points = [*earlier, Point(self._head, reading)]
            points = [point for point in points if point.reading.values.get(metric)]
            if len(points) > 1:
                found.append(self._one(points[-_MOST_POINTS:], metric, reading))
        self._left -= len(found)
        return found

    def _one(self, points: list[Point], metric: str, head: Reading) -> dict[str, Any]:
        values = [median(point.reading.values[metric]) for point in points]
        steps = [
            {
                "at": step.index,
                "before": rounded(step.before),
                "after": rounded(step.after),
                "with": _what_changed(points[step.index - 1], points[step.index]),
            }
            for step in find_steps(values, MINIMUM_EFFECTS[metric])
        ]
        return {
            "metric": metric,
            "sweeps": [self._place(point.sweep) for point in points],
            "values": [rounded(value) for value in values],
            "steps": steps,
            "endsHere": points[-1].reading is head,
        }

    def _place(self, sweep: Summary) -> int:
        place = self._places.setdefault(sweep.sweep_id, len(self.sweeps))
        if place == len(self.sweeps):
            commit = sweep.environment.get("git_commit", "")
            self.sweeps.append((sweep.sweep_id, round(sweep.started_at), commit[:10]))
        return place


def _what_changed(before: Point, after: Point) -> list[str]:
    found = differences([(before, after)])
    named = [
        f"{d.key} {first_line(d.base, 60) or 'none'} → {first_line(d.head, 60) or 'none'}"
        for d in found[:_MOST_DIFFERENCES]
    ]
    return named + ([f"{len(found) - len(named)} more"] if len(found) > len(named) else [])
