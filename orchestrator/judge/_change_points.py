"""Finds the places where a series of results moved to a new level."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

import numpy as np

from orchestrator.judge._drift import beyond_drift
from orchestrator.judge._levels import SHORTEST_LEVEL, Floats, noise_scale, split
from orchestrator.judge._metrics import MINIMUM_EFFECTS, Effect

FEWEST_VALUES = 2 * SHORTEST_LEVEL
# A long series is read in overlapping stretches, because its noise changes over the years.
_STRETCH, _MARGIN, _BORDER = 200, 40, 5
# A step's size is taken from at most this many values on either side.
_BESIDE = 20
# Outliers are pulled in to this many deviations before the test for drift, which squares them.
_CLIP = 3.0
# How far one side must lie above the other by rank, in deviations: usually, and when in doubt.
_USUAL_SCORE, _DOUBTFUL_SCORE = 1.4, 3.5


@dataclass(frozen=True)
class Step:
    """`index` is that of the first value of the new level."""

    index: int
    before: float
    after: float


def change_points(values: Iterable[float | None]) -> list[int]:
    """The index of the first value of each new level, for results in the order of their time.

    None, NaN and infinity are gaps: they are passed over, and keep their place in the numbering.
    A level needs three values. Steps under 1.25%, outliers and gradual drift are not reported.
    """
    return [step.index for step in find_steps(values, MINIMUM_EFFECTS["latency_us"])]


def find_steps(values: Iterable[float | None], minimum: Effect) -> list[Step]:
    given = _as_array(values)
    places = np.flatnonzero(np.isfinite(given))
    known = given[places]
    if len(known) < FEWEST_VALUES or not matters(known.min(), known.max(), minimum):
        return []
    listed, steps = known.tolist(), []
    edges = [0, *_starts(_relative(known)), len(known)]
    for (first, start), (_, end) in pairwise(pairwise(edges)):
        before = median(listed[max(first, start - _BESIDE) : start])
        after = median(listed[start : min(end, start + _BESIDE)])
        if matters(before, after, minimum):
            steps.append(Step(int(places[start]), before, after))
    return steps


def matters(before: float, after: float, minimum: Effect) -> bool:
    size = abs(float(after) - float(before))
    smaller = min(abs(before), abs(after))
    return size > 0 and size >= max(minimum.absolute, minimum.relative * smaller)


def _as_array(values: Iterable[float | None]) -> Floats:
    try:
        if isinstance(values, str | bytes | dict | set):
            raise TypeError(f"got {type(values).__name__}")
        return np.array([math.nan if value is None else float(value) for value in values])
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"values must be one flat list of numbers, in order: {error}") from None


def _relative(values: Floats) -> Floats:
    """On a scale where 0.01 is about 1%."""
    if values.min() > 0:
        return np.log(values)
    sizes = np.abs(values[values != 0])
    unit = max(np.sort(sizes)[len(sizes) // 2], sizes.max() / 1e6)
    # Like a logarithm among the usual values, but defined at and below zero.
    scaled: Floats = np.arcsinh(values / unit * 2)
    return scaled


def _starts(values: Floats) -> list[int]:
    found: list[int] = []
    for offset, own in _stretches(len(values)):
        # Two stretches may place one change on either side of their border.
        is_taken = found and found[-1] >= own.start - _BORDER
        earliest = found[-1] + _BORDER if is_taken else own.start - _BORDER
        starts = _starts_in(values[offset : offset + _STRETCH], len(values))
        fresh = [offset + start for start in starts if earliest <= offset + start < own.stop]
        found += [place for place in fresh if not found or place - found[-1] >= SHORTEST_LEVEL]
    return found


def _stretches(count: int) -> Iterator[tuple[int, range]]:
    """Where each begins, and the places that it answers for."""
    done = 0
    while done < count:
        offset = max(min(done - _MARGIN, count - _STRETCH), 0)
        end = count if offset + _STRETCH >= count else offset + _STRETCH - _MARGIN
        yield offset, range(done, end)
        done = end


def _starts_in(values: Floats, series_length: int) -> list[int]:
    starts, levels = split(values)
    if not starts:
        return []
    residuals, noise = values - levels, noise_scale(values)
    reach = _CLIP * max(noise, 1.48 * float(np.median(np.abs(residuals))))
    starts = beyond_drift(levels + np.clip(residuals, -reach, reach), starts, series_length)
    while starts:
        parts = np.split(values / noise, starts)
        margins = [_separation(before, after) for before, after in pairwise(parts)]
        if min(margins) >= 1:
            break
        del starts[margins.index(min(margins))]
    return starts


def _separation(before: Floats, after: Floats) -> float:
    """Mann and Whitney's statistic over what is asked of it. Both sides are in units of noise.

    Where only the amount of noise changed, neither side lies above the other. More is asked
    where a side has no clear level, or often visits the other's: that may be a second mode.
    """
    n, m = len(before), len(after)
    score = abs(float(np.sign(before[:, None] - after).sum())) / math.sqrt(n * m * (n + m + 1) / 3)
    if score >= _DOUBTFUL_SCORE:
        return score / _DOUBTFUL_SCORE
    both = np.concatenate([before, after])
    near = np.abs(both[:, None] - both) < 2
    # For each side, the share of it that lies near each value. The largest marks its level.
    shares = np.array([near[:n].mean(axis=0), near[n:].mean(axis=0)])
    first, second = shares.argmax(axis=1)
    is_vague = shares.max(axis=1).min() < 0.5
    is_shared = max(shares[0, second], shares[1, first]) > 0.15
    # Close levels overlap by nature. Distant ones do not, and equal ones are no change.
    is_doubtful = is_vague or (is_shared and not 0.5 < abs(both[first] - both[second]) <= 4)
    return score / (_DOUBTFUL_SCORE if is_doubtful else _USUAL_SCORE)
