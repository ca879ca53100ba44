"""Stored sweeps as series, each with the steps in it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median, median_low

from orchestrator._summary import Acceptance, Reading, Summary
from orchestrator.judge._change_points import FEWEST_VALUES, Step, find_steps, matters, rank_score
from orchestrator.judge._metrics import COUNTS, MINIMUM_EFFECTS, Effect
from orchestrator.judge._past import Point
from orchestrator.judge._rows import Scale
from orchestrator.judge._rules import Rules

# Drift is read from the thirds at either end of a level, each of at most this many sweeps.
_DRIFT_ENDS = 15
_DRIFT_SCORE, _DRIFT_IN_MINIMUMS = 3.6, 2


@dataclass(frozen=True)
class Series:
    """One metric of one case, in the sweeps that measured it in the same way. Oldest first."""

    metric: str
    minimum: Effect
    points: list[Point]
    # For each point, the median of its trials.
    values: list[float]
    steps: list[Step]

    @property
    def case(self) -> Reading:
        return self.points[-1].reading

    @property
    def is_long_enough(self) -> bool:
        return len(self.values) >= (2 if self.metric in COUNTS else FEWEST_VALUES)

    @property
    def levels(self) -> list[range]:
        edges = [0, *(step.index for step in self.steps), len(self.values)]
        return [range(start, end) for start, end in pairwise(edges)]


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
    sweeps: Sequence[Summary], rules: Rules, metrics: Collection[str] = tuple(MINIMUM_EFFECTS)
) -> Iterator[Series]:
    """`sweeps` are oldest first. A case that failed or was absent leaves a gap."""
    by_series: dict[tuple[str, str | None], list[Point]] = defaultdict(list)
    for sweep in sweeps:
        for reading in sweep.readings.values():
            if reading.status == "ok":
                by_series[reading.id, reading.series].append(Point(sweep, reading))
    for every_point in by_series.values():
        for metric in metrics:
            if points := [point for point in every_point if point.reading.values.get(metric)]:
                yield _series(metric, points, rules)


def _series(metric: str, points: list[Point], rules: Rules) -> Series:
    case = points[-1].reading
    effect = rules.effect(case, metric)
    # What a verdict asks even of a value near zero.
    minimum = Effect(effect.relative, Scale.of(metric, [0.0], case, effect).least)
    trials = [point.reading.values[metric] for point in points]
    values = [median(each) for each in trials]
    steps = _count_steps(trials, minimum) if metric in COUNTS else find_steps(values, minimum)
    return Series(metric, minimum, points, values, steps)


def _count_steps(trials: list[list[float]], minimum: Effect) -> list[Step]:
    """A level lasts while some count is within every sweep's range: an autotuner may waver."""
    steps = []
    low, high = min(trials[0]), max(trials[0])
    for index, counts in enumerate(trials):
        if min(counts) <= high and max(counts) >= low:
            low, high = max(low, min(counts)), min(high, max(counts))
        elif matters(before := median_low(trials[index - 1]), median(counts), minimum):
            steps.append(Step(index, before, median(counts), range(index, index + 1)))
            low, high = min(counts), max(counts)
    return steps


def drifts(series: Series) -> Iterator[tuple[range, float, float]]:
    """The levels that crept without a step, each with its value at either end."""
    relative, absolute = series.minimum.relative, series.minimum.absolute
    minimum = Effect(_DRIFT_IN_MINIMUMS * relative, _DRIFT_IN_MINIMUMS * absolute)
    for level in series.levels if series.metric not in COUNTS else []:
        values = series.values[level.start : level.stop]
        if count := min(len(values) // 3, _DRIFT_ENDS):
            first, last = values[:count], values[-count:]
            before, after = median(first), median(last)
            if matters(before, after, minimum) and rank_score(first, last) >= _DRIFT_SCORE:
                yield level, before, after


def has_fresh_alarm(series: Series) -> bool:
    """Its last sweep found it slower, and it has not stayed there long enough to be a level."""
    level, last = median(series.values[series.levels[-1].start :]), series.values[-1]
    is_above = last > level and matters(level, last, series.minimum)
    return is_above and series.metric in series.case.alarms


def acceptance_of(
    series: Series, step: Step, acceptances: Sequence[Acceptance], sweeps: dict[str, Summary]
) -> Acceptance | None:
    """The newest one of the level that `step` leads to. `sweeps` are all there are, by id."""
    starts = [series.points[other.index].sweep.started_at for other in series.steps]
    number = series.steps.index(step)
    previous, _, following = [float("-inf"), *starts, float("inf")][number : number + 3]
    earlier = {point.sweep.sweep_id for point in series.points[: step.plausible.start]}
    for acceptance in reversed(acceptances):
        if series.metric not in acceptance.cases.get(series.case.id, ()):
            continue
        sweep = sweeps.get(acceptance.sweep_id)
        reading = sweep.readings.get(series.case.id) if sweep else None
        if not sweep or not reading or reading.series != series.case.series:
            continue
        # A pull request's sweep is accepted before its change reaches the history.
        is_timely = previous <= sweep.started_at < following and sweep.sweep_id not in earlier
        if is_timely and (values := reading.values.get(series.metric)):
            value = median(values)
            if abs(value - step.after) < abs(value - step.before):
                return acceptance
    return None
