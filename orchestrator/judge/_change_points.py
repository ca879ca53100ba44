"""Finds the places where a series of results moved to a new level."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

import numpy as np
from numpy.typing import ArrayLike

from orchestrator.judge._drift import beyond_drift
from orchestrator.judge._levels import SHORTEST_LEVEL, Floats, noise_scale, split
from orchestrator.judge._metrics import MINIMUM_EFFECTS, Effect

FEWEST_VALUES = 2 * SHORTEST_LEVEL
_DEFAULT = MINIMUM_EFFECTS["latency_us"]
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
    """`index` is that of the first value of the new level. Noise may leave others `plausible`."""

    index: int
    before: float
    after: float
    plausible: range


def change_points(values: Iterable[float | None]) -> list[int]:
    """The index of the first value of each new level, for results in the order of their time.

    None, NaN and infinity are gaps: they are passed over, and keep their place in the numbering.
    A level needs three values. Steps under 1.25%, outliers and gradual drift are not reported.
    """
    return [step.index for step in find_steps(values, _DEFAULT)]


def find_steps(values: Iterable[float | None], minimum: Effect) -> list[Step]:
    given = _as_array(values)
    places = np.flatnonzero(np.isfinite(given))
    known = given[places]
    if len(known) < FEWEST_VALUES:
        return []
    # Most series never leave one level, even for two values out of three.
    smooth = np.sort([known[:-2], known[1:-1], known[2:]], axis=0)[1]
    if not matters(smooth.min(), smooth.max(), minimum):
        return []
    listed, steps = known.tolist(), []
    # The noise floor suits latency's minimum. Whoever asks for less has a steadier device.
    zoom = _DEFAULT.relative / min(max(minimum.relative, 1e-4), _DEFAULT.relative)
    starts = _starts(_relative(known) * zoom)
    edges = [0, *starts, len(known)]
    for (first, start), (_, end) in pairwise(pairwise(edges)):
        before = median(listed[max(first, start - _BESIDE) : start])
        after = median(listed[start : min(end, start + _BESIDE)])
        if matters(before, after, minimum):
            plausible = range(places[starts[start][0]], places[starts[start][-1]] + 1)
            steps.append(Step(int(places[start]), before, after, plausible))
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


def _starts(values: Floats) -> dict[int, range]:
    found: dict[int, range] = {}
    last = -_STRETCH
    for offset, own in _stretches(len(values)):
        # Two stretches may place one change on either side of their border.
        earliest = last + _BORDER if last >= own.start - _BORDER else own.start - _BORDER
        for start, near in _starts_in(values[offset : offset + _STRETCH], len(values)).items():
            if max(earliest, last + SHORTEST_LEVEL) <= offset + start < own.stop:
                last = offset + start
                found[last] = range(offset + near.start, offset + near.stop)
    return found


def _stretches(count: int) -> Iterator[tuple[int, range]]:
    """Where each begins, and the places that it answers for."""
    done = 0
    while done < count:
        offset = max(min(done - _MARGIN, count - _STRETCH), 0)
        end = count if offset + _STRETCH >= count else offset + _STRETCH - _MARGIN
        yield offset, range(done, end)
        done = end


def _starts_in(values: Floats, series_length: int) -> dict[int, range]:
    found, levels = split(values)
    if not found:
        return {}
    residuals, noise = values - levels, noise_scale(values)
    reach = _CLIP * max(noise, 1.48 * float(np.median(np.abs(residuals))))
    starts = beyond_drift(levels + np.clip(residuals, -reach, reach), list(found), series_length)
    while starts:
        parts = np.split(values / noise, starts)
        margins = [_separation(before, after) for before, after in pairwise(parts)]
        if min(margins) >= 1:
            break
        del starts[margins.index(min(margins))]
    return {start: found[start] for start in starts}


def _separation(before: Floats, after: Floats) -> float:
    """The rank score over what is asked of it. Both sides are in units of noise.

    Where only the amount of noise changed, neither side lies above the other. More is asked
    where a side has no clear level, or often visits the other's: that may be a second mode.
    """
    n, score = len(before), rank_score(before, after)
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


def rank_score(before: ArrayLike, after: ArrayLike) -> float:
    """How far one side lies above the other: Mann and Whitney's statistic, in deviations."""
    signs = np.sign(np.subtract.outer(np.asarray(before), np.asarray(after)))
    return abs(float(signs.sum())) / math.sqrt(signs.size * (sum(signs.shape) + 1) / 3)
