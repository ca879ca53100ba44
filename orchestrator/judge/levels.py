"""Splits a stretch of a series into flat levels, under noise whose shape is learned from it.

Timings have a sharp floor, a long tail and often two modes. A fixed loss either misses a small
move of that floor or takes a run in the other mode for a change.
"""

import functools
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

SHORTEST_LEVEL = 3
# Less noise than this is treated as this much, so that ties do not make everything certain.
NOISE_FLOOR = 0.001
# A change is kept if this much of its probability lies within so many values of one place.
_CERTAINTY, _NEARBY = 0.55, 4
# The prior odds of a change at any one place: generous in the draft, which only shapes the noise.
_DRAFT_ODDS, _FINAL_ODDS = 0.1, 0.01
# Levels shorter than this are less likely, by this power of their length: outliers come in runs.
_USUAL_LEVEL, _SHORTNESS = 10, 4.0
# The likelihood of a value that fits nothing, where 1 is a perfect fit, in clean and wild noise.
_STRAY = (0.008, 0.03)
# Another place for a change is plausible with this share of the best one's probability.
_PLAUSIBLE = 0.08
# A plain step is this many deviations high, and this many times the spread on either side.
_PLAIN, _PLAIN_IN_SPREADS = 4.0, 2.5
_ENOUGH_FOR_MODES, _FINER = 30, 2.0
# In deviations; and the offsets, in bandwidths, at which the noise's density is worked out.
_BANDWIDTH = 0.6
_GRID = np.arange(-100, 101) / 2
# A bell is as good as zero this many bandwidths away.
_TAIL = 5.0
# Candidate levels lie about this many deviations apart. The cost grows with their number.
_RESOLUTION = 0.125
# BLAS gives a larger product to threads, which on a busy machine takes five times as long.
_ONE_THREAD = 2**18


def noise_scale(values: Floats) -> float:
    """The width of the noise's sharpest part; for normal noise, its standard deviation."""
    moves = np.sort(np.abs(np.diff(values)))
    width = float(moves[int(0.3 * len(moves))]) / 0.545
    # With three modes or more, fewer moves than that stay within one.
    if len(moves) >= _ENOUGH_FOR_MODES and (finer := float(moves[int(0.15 * len(moves))]) / 0.267):
        width = min(width, _FINER * finer)
    return max(width, NOISE_FLOOR)


def plain_steps(values: Floats) -> list[int]:
    """Where flat values give way at once to other flat ones, whatever lies further off."""
    runs = np.lib.stride_tricks.sliding_window_view(values, SHORTEST_LEVEL)
    means, spreads = runs.mean(axis=1), np.ptp(runs, axis=1)
    sizes = np.abs(means[SHORTEST_LEVEL:] - means[:-SHORTEST_LEVEL])
    spreads = np.maximum(spreads[SHORTEST_LEVEL:], spreads[:-SHORTEST_LEVEL])
    is_plain = (sizes > _PLAIN_IN_SPREADS * spreads) & (sizes > _PLAIN * noise_scale(values))
    return [int(place) + SHORTEST_LEVEL for place in np.flatnonzero(is_plain)]


def split(values: Floats) -> tuple[dict[int, range], Floats]:
    """Where each new level starts and where else it might, and the level under each value.

    For up to about 200 values.
    """
    scaled = values / noise_scale(values)
    # The values are also the candidate levels, one for each run of near equals.
    candidates = np.unique(np.round((scaled - scaled[0]) / _RESOLUTION), return_index=True)[1]
    levels = scaled[candidates]
    # Rows are values, and columns levels.
    offsets = (scaled[:, None] - levels) / _BANDWIDTH
    weights = 1 / _bell(levels[:, None] - levels).sum(axis=0)

    # Before any level is known, the moves between neighbours show the noise. Plain steps and the
    # largest other move are left out, or real steps would explain themselves away.
    plain = np.array(plain_steps(values), dtype=int)
    moves = np.sort(np.abs(np.delete(np.diff(scaled) / _BANDWIDTH, plain - 1)))[:-1]
    fits = _likelihoods(offsets, np.concatenate([moves, -moves, [0.0]]))
    chances = _chances(fits, weights, _DRAFT_ODDS)
    if chances.sum() < _CERTAINTY / 2:  # most series end here
        return {}, values[candidates[_best_levels(fits, [])]]

    residuals = offsets[np.arange(len(values)), _best_levels(fits, _peaks(chances))]
    fits = _likelihoods(offsets, residuals)
    chances = _chances(fits, weights, _FINAL_ODDS)
    starts = _peaks(chances)
    return _plausible(chances, starts), values[candidates[_best_levels(fits, starts)]]


def _bell(offsets: Floats) -> Floats:
    heights: Floats = np.exp(-0.5 * np.minimum(offsets * offsets, 50.0))
    return heights


def _likelihoods(offsets: Floats, noise: Floats) -> Floats:
    """Of each offset, under a kernel density estimate of `noise`."""
    density, within = np.zeros(len(_GRID)), np.abs(_GRID) < np.abs(noise).max() + _TAIL
    density[within] = _bell(_GRID[within, None] - noise).sum(axis=1)
    density /= density.max()
    density[[0, -1]] = 0.0
    stray = np.interp(np.mean(np.abs(noise) > 3 / _BANDWIDTH), (0.0, 0.25), _STRAY)
    # Centred on 1, so that a product over the whole stretch stays within a float's range.
    fits: Floats = np.interp(offsets, _GRID, (density + stray) / np.sqrt(stray))
    return fits


def _chances(fits: Floats, weights: Floats, odds: float) -> Floats:
    """The probability that a level starts at each value, summed over all ways to split."""
    from scipy.linalg.blas import dtrsv  # late: it is slow to load

    count = len(fits)
    products = np.ones((count + 1, len(weights)))
    np.cumprod(fits, axis=0, out=products[1:])
    # [s, t]: the evidence that values[s:t] are one level, whichever it is.
    evidence, starting = np.zeros((count + 1, count + 1)), weights / products
    rows = max(_ONE_THREAD // products.size, 1)
    for row in range(0, count, rows):
        evidence[row : row + rows, row:] = starting[row : row + rows] @ products[row:].T
    evidence *= -odds * _length_prior(count)
    # The forward and backward sums are each one triangular system.
    first = np.zeros(count + 1)
    first[0] = 1.0
    before = dtrsv(evidence.T, first, lower=True, diag=True)
    after = dtrsv(evidence.T, first[::-1], lower=True, diag=True, trans=True)
    chances: Floats = (before * after / before[-1])[:-1]
    chances[0] = 0.0
    return chances


@functools.lru_cache(maxsize=16)
def _length_prior(count: int) -> Floats:
    lengths = np.arange(count + 1) - np.arange(count + 1)[:, None]
    prior = np.clip(lengths / _USUAL_LEVEL, 0.0, 1.0) ** _SHORTNESS * (lengths >= SHORTEST_LEVEL)
    # The first and last levels may go on beyond the series, so their shortness says less.
    prior[0] **= 0.5
    prior[1:, -1] **= 0.5
    return prior


def _peaks(chances: Floats) -> list[int]:
    left, found = chances.copy(), list[int]()
    while True:
        nearby = np.convolve(left, np.ones(2 * _NEARBY + 1))[_NEARBY:-_NEARBY]
        centre = int((np.minimum(nearby, 1.0) + 0.2 * left).argmax())
        if nearby[centre] < _CERTAINTY:
            return sorted(found)
        low, high = max(centre - _NEARBY, 0), centre + _NEARBY + 1
        peak = low + int(left[low:high].argmax())
        if all(abs(peak - other) >= SHORTEST_LEVEL for other in found):
            found.append(peak)
        if nearby[centre] > 1.5:  # there is a second change in here
            low, high = max(peak - SHORTEST_LEVEL + 1, 0), peak + SHORTEST_LEVEL
        left[low:high] = 0.0


def _plausible(chances: Floats, starts: list[int]) -> dict[int, range]:
    """Around each start, the places that are not much less likely than it."""
    borders = [0, *((a + b + 1) // 2 for a, b in pairwise(starts)), len(chances)]
    found = {}
    for start, (low, high) in zip(starts, pairwise(borders), strict=False):
        low, high = max(low, start - _USUAL_LEVEL), min(high, start + _USUAL_LEVEL + 1)
        likely = low + np.flatnonzero(chances[low:high] >= _PLAUSIBLE * chances[start])
        found[start] = range(likely[0], likely[-1] + 1)
    return found


def _best_levels(fits: Floats, starts: list[int]) -> NDArray[np.intp]:
    """For each value, the candidate that best stands for its level."""
    best = np.multiply.reduceat(fits, [0, *starts]).argmax(axis=1)
    return np.repeat(best, np.diff([0, *starts, len(fits)]))
