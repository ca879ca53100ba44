"""Stored sweeps as series, the steps in each, and those steps grouped by sweep."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from statistics import median, median_low
from typing import Literal

import numpy as np

from orchestrator.judge.change_points import (
    FEWEST_VALUES,
    ChangePoint,
    find_steps,
    matters,
    rank_score,
)
from orchestrator.judge.comparisons import Scale, repeats_latency
from orchestrator.judge.differences import differences, side_of
from orchestrator.judge.rules import Rules
from orchestrator.judge.turns import Turns
from orchestrator.model.case_id import CaseId
from orchestrator.model.metrics import METRICS, Effect
from orchestrator.model.notes import Acceptance
from orchestrator.model.summary import Point, Reading, Summary
from orchestrator.model.verdicts import Difference

# Drift is read from the thirds at either end of a level, each of at most this many sweeps.
_DRIFT_ENDS = 15
_DRIFT_SCORE, _DRIFT_IN_MINIMUMS = 3.6, 2
# A steep one shows in so many sweeps, if nearly every pair of them is in order (Kendall's tau).
_CREEP_SWEEPS, _CREEP_ORDER, _CREEP_IN_MINIMUMS = 10, 0.9, 4

# Its sweeps, and the value at either end.
_Drift = tuple[range, float, float]


@dataclass(frozen=True)
class Series:
    """One metric of one case, in the sweeps that ran it in the same way. Oldest first."""

    metric: str
    minimum: Effect
    points: list[Point]
    # For each point, the median of its trials.
    values: list[float]
    steps: list[ChangePoint]

    @property
    def case(self) -> Reading:
        return self.points[-1].reading

    @property
    def settings(self) -> tuple[str, ...]:
        return self.points[-1].sweep.settings

    @property
    def is_long_enough(self) -> bool:
        fewest = 2 if METRICS[self.metric].is_count else FEWEST_VALUES
        return len(self.values) >= fewest or bool(self.steps)

    @property
    def levels(self) -> list[range]:
        edges = [0, *(step.index for step in self.steps), len(self.values)]
        return [range(start, end) for start, end in pairwise(edges)]

    def culprits(self, step: ChangePoint) -> list[str]:
        """The labels of the commits that its sweep was the first to blame."""
        nights = self.points[step.index - 1 : step.index + 1]
        known, blamed = (night.reading.culprits.get(self.metric, []) for night in nights)
        return [label for label in blamed if label not in known and step.after > step.before]


def usable_sweeps(
    summaries: Sequence[Summary], main_branches: Collection[str]
) -> tuple[list[Summary], Counter[str]]:
    """Those that make up the history, and how many were left out for each reason."""
    branches = [s.environment.get("git_branch") for s in summaries if not s.why_no_baseline]
    # Where no main branch has a sweep, the project's has another name.
    stand_in = branches[-1:] if set(branches).isdisjoint(main_branches) else []
    followed = {None, *main_branches, *stand_in}
    usable, left_out = [], Counter[str]()
    for sweep in summaries:
        is_followed = sweep.environment.get("git_branch") in followed
        if why := sweep.why_no_baseline or (not is_followed and "it ran on another branch"):
            left_out[why] += 1
        else:
            usable.append(sweep)
    return usable, left_out


def series_of(
    nights: Iterable[Point], rules: Rules, metrics: Collection[str] = tuple(METRICS)
) -> Iterator[Series]:
    """`nights` are one case's, oldest first. One on which it failed leaves a gap."""
    by_series: dict[object, list[Point]] = defaultdict(list)
    for night in nights:
        if night.reading.status == "ok":
            by_series[night.reading.series, night.sweep.settings].append(night)
    for every_point in by_series.values():
        for metric in metrics:
            if len(metrics) > 1 and repeats_latency(metric, *(p.reading for p in every_point)):
                continue
            if points := [point for point in every_point if point.reading.values.get(metric)]:
                yield _series(metric, points, rules)


def _series(metric: str, points: list[Point], rules: Rules) -> Series:
    case = points[-1].reading
    effect = rules.effect(case, metric)
    # What a verdict asks even of a value near zero.
    minimum = Effect(effect.relative, Scale.of(metric, [0.0], case, effect).least)
    trials = [point.reading.values[metric] for point in points]
    values = [median(each) if len(each) > 1 else each[0] for each in trials]
    if METRICS[metric].is_count:
        steps = _count_steps(trials, minimum)
    else:
        steps = Turns(points, metric).steps(find_steps(values, minimum), minimum)
    series = Series(metric, minimum, points, values, steps)
    if METRICS[metric].is_count:
        return series
    sides = zip(steps, pairwise(series.levels), strict=True)
    return replace(series, steps=[_less_the_creep(series, step, *pair) for step, pair in sides])


def _less_the_creep(series: Series, step: ChangePoint, old: range, new: range) -> ChangePoint:
    """A creep that touches a step is reported by itself, so it is no part of the step's size."""
    if step.is_paired:
        return step
    before, after = step.before, step.after
    if (creep := _creep(series, old)) and creep[0].stop == step.index:
        before = creep[2]
    if (creep := _creep(series, new)) and creep[0].start == step.index:
        after = creep[1]
    is_same_way = (after - before) * (step.after - step.before) > 0
    return replace(step, before=before, after=after) if is_same_way else step


def _count_steps(trials: list[list[float]], minimum: Effect) -> list[ChangePoint]:
    """A level lasts while some count is within every sweep's range: an autotuner may waver."""
    steps = []
    low, high = min(trials[0]), max(trials[0])
    for index, counts in enumerate(trials):
        if min(counts) <= high and max(counts) >= low:
            low, high = max(low, min(counts)), min(high, max(counts))
        elif matters(before := median_low(trials[index - 1]), median(counts), minimum):
            steps.append(ChangePoint(index, before, median(counts), range(index, index + 1)))
            low, high = min(counts), max(counts)
    return steps


def drifts(series: Series) -> Iterator[_Drift]:
    """Where a level crept without a step."""
    if METRICS[series.metric].is_count:
        return
    for level in series.levels:
        found = filter(None, [_creep(series, level), _drift_between_ends(series, level)])
        if drift := max(found, key=lambda each: abs(each[2] - each[1]), default=None):
            span, before, after = drift
            if not Turns(series.points, series.metric).rules_out(span[0], span[-1], before, after):
                yield drift


def _drift_between_ends(series: Series, level: range) -> _Drift | None:
    values = series.values[level.start : level.stop]
    if count := min(len(values) // 3, _DRIFT_ENDS):
        first, last = values[:count], values[-count:]
        before, after = median(first), median(last)
        is_large = matters(before, after, _times(series.minimum, _DRIFT_IN_MINIMUMS))
        if is_large and rank_score(first, last) >= _DRIFT_SCORE:
            return level, before, after
    return None


def _creep(series: Series, level: range) -> _Drift | None:
    """Spans the runs of sweeps that went steadily one way: that of the newest such run."""
    values = series.values[level.start : level.stop]
    minimum = _times(series.minimum, _CREEP_IN_MINIMUMS)
    if len(values) < _CREEP_SWEEPS or not matters(min(values), max(values), minimum):
        return None
    runs = np.lib.stride_tricks.sliding_window_view(values, _CREEP_SWEEPS)
    earlier, later = np.triu_indices(_CREEP_SWEEPS, 1)
    orders = np.sign(runs[:, later] - runs[:, earlier]).mean(axis=1)
    steady = np.flatnonzero(np.abs(orders) >= _CREEP_ORDER)
    if not len(steady):
        return None
    steady = steady[orders[steady] * orders[steady[-1]] > 0]
    first, last = int(steady[0]), int(steady[-1]) + _CREEP_SWEEPS - 1
    if not matters(values[first], values[last], minimum):
        return None
    return level[first : last + 1], values[first], values[last]


def _times(effect: Effect, factor: float) -> Effect:
    return Effect(factor * effect.relative, factor * effect.absolute)


def has_fresh_alarm(series: Series) -> bool:
    """Its last sweep found it slower, and it has not stayed there long enough to be a level."""
    if series.metric not in series.case.alarms:
        return False
    level, last = median(series.values[series.levels[-1].start :]), series.values[-1]
    return last > level and matters(level, last, series.minimum)


def acceptance_of(
    series: Series, step: ChangePoint, acceptances: Sequence[Acceptance], nights: dict[str, Point]
) -> Acceptance | None:
    """The newest one of the level that `step` leads to. `nights` are all its case's, by sweep."""
    starts = [series.points[other.index].sweep.order for other in series.steps]
    number = series.steps.index(step)
    previous, _, following = [float("-inf"), *starts, float("inf")][number : number + 3]
    earlier = {point.sweep.sweep_id for point in series.points[: step.plausible.start]}
    later = {point.sweep.sweep_id for point in series.points[step.index :]}
    for acceptance in reversed(acceptances):
        if series.metric not in acceptance.cases.get(series.case.id, ()):
            continue
        night = nights.get(acceptance.sweep_id)
        if not night or night.reading.series != series.case.series:
            continue
        sweep, reading = night.sweep, night.reading
        if sweep.settings != series.settings:
            continue
        # A pull request's sweep is accepted before its change reaches the history.
        is_timely = previous <= sweep.order < following and sweep.sweep_id not in earlier
        if is_timely and step.is_paired and sweep.sweep_id in later:
            return acceptance
        if is_timely and (values := reading.values.get(series.metric)):
            value = median(values)
            if abs(value - step.after) < abs(value - step.before):
                return acceptance
    return None


@dataclass
class Accepted:
    who: str
    why: str
    at: float


@dataclass
class Change(CaseId):
    """One metric of one case. It moved after the sweep `since`, and by the sweep `until`."""

    series: str | None
    metric: str
    verdict: Literal["slower", "faster"]
    base: float
    head: float
    # Head over base, minus 1. None where base is not positive.
    change: float | None
    since: str
    until: str
    accepted: Accepted | None = None
    method: Literal["paired", "stored"] = "stored"
    # The overrides that set its sweeps apart from others.
    settings: list[str] = field(default_factory=list)
    # Each guilty commit's id, subject and author, as one text.
    culprits: list[str] = field(default_factory=list)


@dataclass
class Moment:
    sweep_id: str
    started_at: float
    # Any of commit and branch.
    origin: dict[str, str]


@dataclass
class Event:
    """`head` is the first sweep at the new levels, and `base` the last with all at the old."""

    base: Moment
    head: Moment
    changes: list[Change]
    differences: list[Difference]


@dataclass(frozen=True)
class Searched:
    """What is still known of a series once its nights have been let go."""

    case_id: str
    series: str | None
    metric: str
    length: int
    is_long_enough: bool
    last_sweep: str
    has_fresh_alarm: bool


@dataclass(frozen=True)
class _Step:
    change: Change
    # The nights on either side of each plausible place, and of the likeliest.
    places: list[tuple[Point, Point]]
    likeliest: tuple[Point, Point]


class Search:
    """Takes one case at a time, and keeps only the nights beside its steps."""

    def __init__(
        self,
        sweeps: Iterable[Summary],
        rules: Rules,
        acceptances: Sequence[Acceptance],
        metrics: Collection[str] = tuple(METRICS),
    ) -> None:
        """`sweeps` are those that make up the history."""
        self._usable = {sweep.sweep_id for sweep in sweeps}
        self._rules, self._acceptances, self._metrics = rules, acceptances, metrics
        self.searched: list[Searched] = []
        self._steps: list[_Step] = []
        self._drifts: list[Change] = []

    def series(self, nights: list[Point]) -> list[Series]:
        """`nights` are all of one case's, oldest first."""
        usable = [night for night in nights if night.sweep.sweep_id in self._usable]
        return list(series_of(usable, self._rules, self._metrics))

    def add(self, nights: list[Point]) -> None:
        by_sweep = {night.sweep.sweep_id: night for night in nights}
        for series in self.series(nights):
            case, last = series.case, series.points[-1].sweep.sweep_id
            size = len(series.values), series.is_long_enough
            self.searched.append(
                Searched(case.id, case.series, series.metric, *size, last, has_fresh_alarm(series))
            )
            self._steps += [self._step(series, step, by_sweep) for step in series.steps]
            self._drifts += [_change(series, *drift) for drift in drifts(series)]

    def join(self, other: "Search") -> None:
        """Takes over what another found, among other cases of the same sweeps."""
        self.searched += other.searched
        self._steps += other._steps
        self._drifts += other._drifts

    def events(self) -> list[Event]:
        """Oldest first."""
        votes = Counter(step.likeliest[1].sweep.sweep_id for step in self._steps)
        groups: dict[tuple[float, str], list[tuple[Point, Point, Change]]] = defaultdict(list)
        for step in self._steps:
            base, head = _shared_place(step, votes)
            groups[head.sweep.order, head.sweep.sweep_id].append((base, head, step.change))
        return [
            Event(
                _moment(min((base.sweep for base, _, _ in group), key=lambda sweep: sweep.order)),
                _moment(group[0][1].sweep),
                _worst_first([change for _, _, change in group]),
                differences({head.reading.id: (base, head) for base, head, _ in group}.values()),
            )
            for _, group in sorted(groups.items())
        ]

    def drifts(self) -> list[Change]:
        return _worst_first(self._drifts)

    def _step(self, series: Series, step: ChangePoint, nights: dict[str, Point]) -> _Step:
        unsure = range(step.plausible.start - 1, step.plausible.stop)
        change = _change(series, unsure, step.before, step.after)
        change.method = "paired" if step.is_paired else "stored"
        change.culprits = series.culprits(step)
        if found := acceptance_of(series, step, self._acceptances, nights):
            change.accepted = Accepted(found.who, found.why, found.at)
        points = series.points
        places = [(points[index - 1], points[index]) for index in step.plausible]
        return _Step(change, places, (points[step.index - 1], points[step.index]))


def _shared_place(step: _Step, votes: Counter[str]) -> tuple[Point, Point]:
    """Where noise leaves a choice, the sweep in which most others changed."""
    return max(
        step.places,
        key=lambda place: (votes[place[1].sweep.sweep_id], place[1] is step.likeliest[1]),
    )


def _change(series: Series, span: range, before: float, after: float) -> Change:
    case = series.case
    return Change(
        **case.id_fields(),
        series=case.series,
        metric=series.metric,
        verdict="slower" if after > before else "faster",
        base=before,
        head=after,
        change=after / before - 1 if before > 0 else None,
        since=series.points[span[0]].sweep.sweep_id,
        until=series.points[span[-1]].sweep.sweep_id,
        settings=list(series.settings),
    )


def _moment(sweep: Summary) -> Moment:
    origin = {key: value for key, value in side_of(sweep).origin.items() if key != "dirty"}
    return Moment(sweep.sweep_id, sweep.started_at, origin)


def _worst_first(changes: list[Change]) -> list[Change]:
    def rank(row: Change) -> tuple[bool, bool, bool, float]:
        size = float("inf") if row.change is None else abs(row.change)
        return row.verdict != "slower", bool(row.accepted), row.metric != "latency_us", -size

    return sorted(changes, key=rank)
