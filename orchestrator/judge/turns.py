"""What the sweeps' own pairings and controls say about a series of nights.

Turns of two versions on one device are far sharper than the values of two nights.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from statistics import median

from orchestrator.judge.change_points import ChangePoint
from orchestrator.model.metrics import LATENCY, MEAN, METRICS, Effect
from orchestrator.model.summary import PastRow, Point
from orchestrator.model.verdicts import RECENT

# Two pairings differ if they are this many times their joint margin of error apart.
_APART = 1.5
# The nights on either side of a shift that speak for it.
_NEAR = 3
# The host explains a shift if a control moved by this share of it.
_EXPLAINED = 1 / 3


@dataclass(frozen=True)
class _Pairing:
    """One night against a version. The shift and its margin of error are logarithms."""

    row: PastRow
    version: str
    shift: float
    margin: float


class Turns:
    """For one metric that is not a count."""

    def __init__(self, points: list[Point], metric: str) -> None:
        self._points, self._metric = points, metric
        self._pairings: list[_Pairing | None] = []
        for _, run in groupby(points, key=attrgetter("reading.rows")):  # most nights repeat theirs
            first, *others = run
            self._pairings += [_pairing(first, metric)] * (1 + len(others))
        # Nights with one root are tied to each other by turns that covered all that differed.
        roots: dict[str, str] = {}
        for point, pairing in zip(points, self._pairings, strict=True):
            if pairing and pairing.row.verdict != "unclear" and not pairing.row.why_stored:
                roots[point.sweep.sweep_id] = roots.get(pairing.version, pairing.version)
        self._roots = [roots.get(p.sweep.sweep_id, p.sweep.sweep_id) for p in points]

    def steps(self, raw: list[ChangePoint], minimum: Effect) -> list[ChangePoint]:
        """Those that turns confirmed, and those of the `raw` values that nothing rules out."""
        found = {step.index: step for step in self._confirmed(minimum)}
        confirmed = list(found.values())
        for step in raw:
            last_before, first_after = step.plausible.start - 1, step.plausible[-1]
            if self.rules_out(last_before, first_after, step.before, step.after):
                continue
            twins = [other for other in confirmed if _is_one_step(step, other)]
            # Turns saw only the code, where an SDK was replaced on the same night.
            is_partial = self._roots[last_before] != self._roots[first_after]
            if not twins or (is_partial and _size(step) > 2 * sum(map(_size, twins))):
                for twin in twins:
                    found.pop(twin.index, None)
                found.setdefault(step.index, step)
        return [found[index] for index in sorted(found)]

    def rules_out(self, first: int, last: int, before: float, after: float) -> bool:
        """Whether the values' shift between two nights is the machine's, or is known from turns."""
        rows = (row for point in self._points[first + 1 : last + 1] for row in point.reading.rows)
        if any((r.metric, r.method, r.verdict) == (self._metric, "stored", "slower") for r in rows):
            return False
        earlier, later = slice(max(first + 1 - _NEAR, 0), first + 1), slice(last, last + _NEAR)
        is_tied = not set(self._roots[earlier]).isdisjoint(self._roots[later])
        has_controls = bool(self._points[last].reading.controls)
        if not (is_tied or has_controls):
            return False
        if self._points[first].identity != self._points[last].identity:
            return is_tied
        return self._host_explains(first, last, before, after)

    def _host_explains(self, first: int, last: int, before: float, after: float) -> bool:
        case = self._points[last].reading
        is_by_device = self._metric in (LATENCY, MEAN) and case.environment.get("timer") != "wall"
        if is_by_device or METRICS[self._metric].kind == "size" or min(before, after) <= 0:
            return False
        earlier, later = self._points[: first + 1][-_NEAR:], self._points[last : last + _NEAR]
        for name in case.controls:
            sides = [
                [p.reading.controls[name] for p in side if p.reading.controls.get(name)]
                for side in (earlier, later)
            ]
            if all(sides):
                shift = math.log(median(sides[1]) / median(sides[0]))
                if shift / math.log(after / before) >= _EXPLAINED:
                    return True
        return False

    def _confirmed(self, minimum: Effect) -> Iterator[ChangePoint]:
        start = 0
        # The sweeps of the present level, and by older version, its pairings with that.
        members: set[str] = set()
        known: dict[str, list[_Pairing]] = {}
        for index, (point, pairing) in enumerate(zip(self._points, self._pairings, strict=True)):
            if pairing and pairing.row.verdict != "unclear":
                if pairing.version in members:
                    level = None
                    has_moved = pairing.row.verdict != "same" and _is_a_step(pairing.row, minimum)
                else:
                    level = _middle(known.get(pairing.version, []))
                    has_moved = level is not None and _differ(level, pairing, minimum)
                if has_moved:
                    yield self._step(start, index, level, pairing)
                    start, members, known = index, set(), {}
                known.setdefault(pairing.version, []).append(pairing)
            members.add(point.sweep.sweep_id)

    def _step(self, start: int, index: int, level: _Pairing | None, now: _Pairing) -> ChangePoint:
        origin = level.shift if level else 0.0
        shift, after = now.shift - origin, now.row.head or 0.0
        before = after / math.exp(shift)
        if METRICS[self._metric].kind == "excess":  # its changes are not shares of its own value
            excess = (level.row.head or 0.0) - (level.row.base or 0.0) if level else 0.0
            before = (now.row.base or 0.0) + excess
        # It may have begun on nights that could not tell, or crept up on them.
        earliest = index
        while earliest > start + 1:
            other = self._pairings[earliest - 1]
            is_clear = other is not None and other.row.verdict != "unclear"
            gone = other.shift - origin if other and other.version == now.version else 0.0
            if is_clear and gone / shift < 0.5:
                break
            earliest -= 1
        return ChangePoint(index, before, after, range(earliest, index + 1), is_paired=True)


def _pairing(point: Point, metric: str) -> _Pairing | None:
    rows = [row for row in point.reading.rows if row.metric == metric and row.method != "stored"]
    row = min(rows, key=lambda row: row.against != RECENT, default=None)
    if row is None or row.base_sweep is None:
        return None
    if row.change is None:  # it is the version itself, run again
        return _Pairing(row, row.base_sweep, 0.0, 0.0) if row.verdict == "same" else None
    if row.low is None or row.high is None or min(row.low, row.change) <= -1:
        return None
    if row.verdict != "same" and not row.change:
        return None
    margin = (math.log1p(row.high) - math.log1p(row.low)) / 2
    return _Pairing(row, row.base_sweep, math.log1p(row.change), margin)


def _middle(pairings: list[_Pairing]) -> _Pairing | None:
    """Of the first few, so that the level cannot creep along with the later ones."""
    first = sorted(pairings[:_NEAR], key=lambda pairing: pairing.shift)
    return first[(len(first) - 1) // 2] if first else None


def _is_a_step(row: PastRow, minimum: Effect) -> bool:
    """Its own sweep may have judged it under a smaller minimum effect than today's."""
    return max(abs(row.change or 0.0), (row.minimum or 0.0) + 1e-6) >= minimum.relative


def _differ(level: _Pairing, now: _Pairing, minimum: Effect) -> bool:
    distance = abs(now.shift - level.shift)
    least = max(math.log1p(max(minimum.relative, now.row.minimum or 0.0)), 1e-9)
    is_mended = now.row.verdict == "same" and level.row.verdict != "same"
    margin = (1.0 if is_mended else _APART) * math.hypot(level.margin, now.margin)
    return distance >= max(least, margin)


def _size(step: ChangePoint) -> float:
    return abs(step.after - step.before)


def _is_one_step(raw: ChangePoint, paired: ChangePoint) -> bool:
    gap = max(raw.plausible.start - paired.index, paired.plausible.start - raw.plausible[-1])
    return gap < _NEAR and (raw.after > raw.before) == (paired.after > paired.before)
