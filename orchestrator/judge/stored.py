"""Judges a reading against readings from other days, where the two cannot be run in turns."""

import math
from dataclasses import dataclass, replace
from itertools import chain
from statistics import median

from orchestrator.judge import comparisons
from orchestrator.judge.baselines import RECENT_NIGHTS, Baselines
from orchestrator.judge.conclusion import conclude
from orchestrator.judge.differences import differences, side_of
from orchestrator.judge.last_good import LEVEL_NIGHTS
from orchestrator.judge.noise import (
    DayNoise,
    across_sweeps,
    assumed_variance,
    day_noise,
    trial_noise,
    usual_nights,
)
from orchestrator.judge.rules import Rules
from orchestrator.judge.two_sample import Estimate, decide
from orchestrator.model.metrics import LATENCY, MEAN, METRICS, Effect, needs_cold_start
from orchestrator.model.summary import Point, Reading, Summary
from orchestrator.model.verdicts import Comparison, Judgement

# A slowdown that one night cannot show may be plain over the last so many.
_POOLED_NIGHTS = (3, 5, 10)
# Sharing a core or a GPU with one other job can double a time.
_MOST_FROM_DISTURBANCE = 1.0
# A kernel may feel a slow host this much more than the controls do.
_SENSITIVITY = 1.5
# The control that follows a host's speed best, how much more a kernel may feel that speed, the
# deviation between nights that it leaves, and a slowdown that is well clear of that.
_PACE, _PACE_SENSITIVITY, _LEFT_OVER, _PLAIN = "interpreter", 1.15, 0.12, 0.4
# Nights whose control read no more than this many times tonight's met a host that was as fast.
_SAME_PACE = 1.15
# Two gains are alike if they differ by less than this share of their size.
_AS_FAST = 0.25


@dataclass
class StoredVerdict:
    row: Comparison
    # The change that the controls leave unexplained.
    unexplained: float = 0.0
    # It read slower or faster, and this is how the machine explains that.
    machine: str | None = None


class StoredJudge:
    def __init__(self, head: Summary, baselines: Baselines, rules: Rules) -> None:
        self._baselines, self._rules = baselines, rules
        self._cases = sum(reading.status == "ok" for reading in head.readings.values())
        recent = [head, *baselines.sweeps[-1:]]
        self._machine = trial_noise(chain(*(sweep.readings.values() for sweep in recent)))

    def judge(
        self,
        head: Reading,
        metric: str,
        level: list[Reading],
        since: list[Reading] | None = None,
        confirming: bool = False,
        has_changed: bool = False,
    ) -> StoredVerdict:
        """`level` holds the normal readings, and `since` those after them that left it open."""
        effect = self._rules.effect(head, metric)
        if METRICS[metric].is_count:
            return StoredVerdict(comparisons.count_row(level[0], head, metric, effect))
        normal, level = level, usual_nights(level, metric)
        pooled = [value for reading in level for value in reading.values[metric]]
        scale = comparisons.Scale.of(metric, pooled, level[0], effect)
        before = [scale.shifted(reading.values[metric]) for reading in level]
        after = scale.shifted(head.values[metric])
        machine = self._machine.get((head.backend, head.target), 0.0)
        unchanged = [
            [scale.shifted(reading.values[metric]) for reading in group]
            for group in self._unchanged_nights(head, metric)
        ]
        noise = day_noise(unchanged, assumed_variance(head, metric, [*before, after], machine))
        # The first measurement has already paid for being one of many.
        alpha = comparisons.alarm_alpha(self._cases, metric, head)
        own_alpha = comparisons.INTERVAL_ALPHA if confirming else alpha
        estimate, nights = across_sweeps(before, [after], noise), [head]
        row = comparisons.measured_row(head, metric, scale, estimate, own_alpha)
        for count in _POOLED_NIGHTS:
            earlier = (since or [])[-(count - 1) :]
            if row.verdict != "unclear" or not estimate or len(earlier) < count - 1:
                break
            trials = [*(scale.shifted(reading.values[metric]) for reading in earlier), after]
            together = across_sweeps(before, trials, noise)
            wider = comparisons.measured_row(head, metric, scale, together, alpha / 2)
            if together and wider.verdict == "slower" and estimate.change > together.change / 2:
                row, estimate, nights, own_alpha = wider, together, [*earlier, head], alpha / 2
                row.head_trials = sum(map(len, trials))
            elif not wider.admits_large and estimate.change < comparisons.large(scale):
                row.admits_large = False
        if has_changed and noise.learned < LEVEL_NIGHTS and estimate:
            for usual in (level, _at_tonights_pace([*level, *(since or [])], head, metric)):
                plain = _plainly_slower(usual, head, metric, effect)
                if plain and not _disturbance(normal, head, plain.unexplained):
                    return plain
        row.base_trials = len(pooled)
        verdict = StoredVerdict(row, estimate.change if estimate else 0.0)
        if row.verdict == "unclear":
            row.reason = _what_would_settle(metric, estimate is not None, noise)
        elif row.verdict != "same" and estimate and METRICS[metric].kind != "size":
            own = _less_the_host(estimate, _host_shift(level, nights, metric, estimate))
            verdict.unexplained = own.change
            _doubt(verdict, decide(own, scale.minimum, own_alpha), normal, head)
        return verdict

    def _unchanged_nights(self, head: Reading, metric: str) -> list[list[Reading]]:
        """Only between such nights is a difference noise. A red one may hide a change."""
        groups: dict[object, list[Reading]] = {}
        for night in self._baselines.series(head)[-RECENT_NIGHTS:]:
            if night.reading.values.get(metric):
                disturbed = frozenset(comparisons.DISTURBANCES.keys() & night.reading.findings)
                key = night.identity, metric in night.reading.alarms, disturbed
                groups.setdefault(key, []).append(night.reading)
        return [usual_nights(group, metric) for group in groups.values()]


def _at_tonights_pace(nights: list[Reading], head: Reading, metric: str) -> list[Reading]:
    """A level that was measured in a slow spell would hide a slowdown. Later nights show it."""
    limit = _SAME_PACE * head.controls.get(_PACE, 0.0)
    passed = [night for night in nights if metric not in night.alarms]
    return [night for night in passed if night.controls.get(_PACE, math.inf) <= limit]


def _plainly_slower(
    level: list[Reading], head: Reading, metric: str, effect: Effect
) -> StoredVerdict | None:
    """On a host with two speeds the trials spread too widely to show even a doubling.

    The interpreter's control follows those speeds, and what it leaves over is far steadier.
    """
    usual = [r.controls[_PACE] for r in level if _PACE in r.controls and _one_python(r, head)]
    is_on_host = metric == LATENCY and head.environment.get("timer") == "wall"
    if not (is_on_host and usual and _PACE in head.controls):
        return None
    pooled = [value for reading in level for value in reading.values[metric]]
    scale = comparisons.Scale.of(metric, pooled, level[0], effect)
    change = math.log(median(head.values[metric]) / scale.base)
    explained = _PACE_SENSITIVITY * max(math.log(head.controls[_PACE] / median(usual)), 0.0)
    least = min(change - explained, math.log(min(head.values[metric]) / scale.base))
    if least < math.log1p(max(scale.minimum, _PLAIN)):
        return None
    estimate = Estimate(change, _LEFT_OVER, df=30)
    row = comparisons.measured_row(head, metric, scale, estimate, comparisons.INTERVAL_ALPHA)
    row.base_trials = len(pooled)
    return StoredVerdict(row, estimate.change)


def _host_shift(
    level: list[Reading], nights: list[Reading], metric: str, estimate: Estimate
) -> float:
    """The log of the largest move of a control in the direction of the estimate."""
    head = nights[-1]
    if metric in (LATENCY, MEAN) and head.environment.get("timer") != "wall":
        return 0.0
    shifts = [0.0]
    for name in head.controls:
        before = [r.controls[name] for r in level if name in r.controls and _one_python(r, head)]
        after = [r.controls[name] for r in nights if name in r.controls]
        if before:
            shifts.append(math.log(median(after) / median(before)))
    return max(shifts) if estimate.log_change > 0 else min(shifts)


def _one_python(one: Reading, other: Reading) -> bool:
    """Another version of Python moves the controls, and is no fault of the machine's."""
    return one.environment.get("python") == other.environment.get("python")


def _less_the_host(estimate: Estimate, shift: float) -> Estimate:
    explained = min(_SENSITIVITY * abs(shift), abs(estimate.log_change))
    return replace(estimate, log_change=estimate.log_change - math.copysign(explained, shift))


def _doubt(verdict: StoredVerdict, without_host: str, level: list[Reading], head: Reading) -> None:
    """Makes a `slower` or `faster` row unclear if the machine or luck can explain it."""
    row = verdict.row
    direction, is_slower = row.verdict, row.verdict == "slower"
    if without_host != direction:
        verdict.machine = f"fixed work ran {direction} on {head.node} too"
    elif is_slower and (text := _disturbance(level, head, row.change or 0)):
        verdict.machine = f"{text} on {head.node}"
    why = verdict.machine
    if not why and not is_slower and _has_been_as_fast(row.metric, level, head):
        why = "it has read as fast before, and gone back"
    if why:
        row.verdict, row.reason = "unclear", f"it read {direction}, but {why}"
        row.admits_large = is_slower


def _disturbance(level: list[Reading], head: Reading, change: float) -> str | None:
    """One that is new, and could make a slowdown of this size."""
    for kind, text in comparisons.DISTURBANCES.items():
        is_usual = 2 * sum(kind in night.findings for night in level) > len(level)
        if kind in head.findings and not is_usual and change < _MOST_FROM_DISTURBANCE:
            return text
    return None


def _has_been_as_fast(metric: str, level: list[Reading], head: Reading) -> bool:
    today = median(head.values[metric])
    earlier = [median(reading.values[metric]) for reading in level]
    return abs(today - min(earlier)) < _AS_FAST * (median(earlier) - today)


def _what_would_settle(metric: str, has_interval: bool, noise: DayNoise) -> str:
    if not has_interval:
        more = "cold_compiles=3" if needs_cold_start(metric) else "trials=5"
        return f"one sample and too little history: measure.{more}, or more sweeps, would settle it"
    if noise.learned < LEVEL_NIGHTS:
        return "its day-to-day noise is not known well yet: more sweeps, or `ab`, would settle it"
    return "within its day-to-day noise: `ab` would settle it"


def compare_sweeps(base: Summary, head: Summary, baselines: Baselines, rules: Rules) -> Judgement:
    judge, rows, pairs = StoredJudge(head, baselines, rules), list[Comparison](), []
    compared = False
    for case in head.readings.values():
        before = base.readings.get(case.id)
        if row := comparisons.status_row(before, case, rules):
            rows.append(row)
            compared |= before is not None and row.verdict in ("broken", "fixed", "same")
        if not before or not before.environment or not case.environment:
            continue
        pairs.append((Point(base, before), Point(head, case)))
        if before.status != "ok" or case.status != "ok":
            continue
        if why := comparisons.why_incomparable(before, case):
            rows.append(comparisons.refused_row(case, why))
            continue
        compared = True
        for metric in comparisons.shared_metrics(before, case):
            if not comparisons.repeats_latency(metric, before, case):
                rows.append(judge.judge(case, metric, [before]).row)
    for before in base.readings.values():
        if before.status == "ok" and before.id not in head.readings:
            rows.append(comparisons.missing_row(before, "the second sweep does not have it"))
    notes = [] if compared else ["The sweeps share no case that was measured in the same way."]
    return conclude(
        Judgement(
            "compare",
            side_of(base),
            side_of(head),
            rows,
            differences(pairs),
            notes,
            compared,
            rules.gate,
        )
    )
