"""Tells steps from drift, which any splitting into flat levels turns into a staircase."""

import numpy as np

from orchestrator.judge._levels import NOISE_FLOOR, Floats

# Each model's spectrum is white noise plus strength / (roughness + pull) ** order.
_MODELS = [
    (0.0, 0.0, 1),  # no drift
    *((strength, 0.0, 1) for strength in (0.01, 0.04, 0.15, 0.6, 3, 30)),  # a random walk
    *((strength, 0.1, 1) for strength in (0.3, 1, 4, 30)),  # wandering that returns, slowly
    *((strength, 0.5, 1) for strength in (3, 30)),  # or quickly
    *((strength, 0.0, 2) for strength in (1e-5, 1e-4, 1e-3, 1e-2)),  # a smooth trend
]
_STRENGTH, _PULL, _ORDER = np.array(_MODELS).T[:, :, None]
# In log likelihood: what assuming drift costs, and what a step costs for each log(length).
_DRIFT_COST, _STEP_COST = 7.0, 1.7


def beyond_drift(values: Floats, starts: list[int], series_length: int) -> list[int]:
    """All of `starts`, unless drift explains the values better; then those that it cannot.

    Cosines make every model's noise independent, so each is a weighted least-squares fit. All
    models drop their weakest step in turn, and the best score met on the way decides.
    """
    from scipy.fft import dct  # late: it is slow to load

    count, steps = len(values), len(starts)
    roughness = 4 * np.sin(np.pi * np.arange(1, count) / (2 * count)) ** 2
    spectra = 1 + _STRENGTH / (roughness + _PULL) ** _ORDER
    costs = np.log(spectra).sum(axis=1) / 2 + _DRIFT_COST * (_STRENGTH[:, 0] > 0)
    stairs = np.arange(count) >= np.array(starts)[:, None]
    cosines = dct(np.vstack([stairs, values - values[0]]), norm="ortho")[:, 1:]
    gram = (cosines / spectra[:, None, :]) @ cosines.T
    inverse = np.linalg.inv(gram[:, :-1, :-1])
    sizes = (inverse @ gram[:, :-1, -1:])[:, :, 0]
    misfit = np.maximum(gram[:, -1, -1] - (sizes * gram[:, :-1, -1]).sum(axis=1), 0.0)
    misfit += count * NOISE_FLOOR**2 / 4

    models = np.arange(len(_MODELS))
    kept = np.ones((len(_MODELS), steps), dtype=bool)
    best_score, best = np.inf, starts
    for left in range(steps, -1, -1):
        scores = (count - 1) / 2 * np.log(misfit) + costs
        scores += _STEP_COST * np.log(series_length) * left
        if scores[winner := scores.argmin()] < best_score:
            best_score = scores[winner]
            best = np.array(starts)[kept[winner]].tolist() if winner else starts
        if left:
            variances = np.where(kept, np.diagonal(inverse, axis1=1, axis2=2), 1.0)
            gains = np.where(kept, sizes**2 / variances, np.inf)
            weakest = gains.argmin(axis=1)
            column = inverse[models, :, weakest]
            shares = column / variances[models, weakest, None]
            misfit += gains[models, weakest]
            sizes -= shares * sizes[models, weakest, None]
            inverse -= column[:, :, None] * shares[:, None, :]
            kept[models, weakest] = False
    return best
