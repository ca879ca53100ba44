"""Guesses which cases with no history are the longest, from those of this sweep that have run.

The logarithm of a duration is a sum of effects: of the kernel, of the variant, and of each value
in the shape. Each effect is a normal belief that every finished case narrows, as in a Kalman
filter that keeps no covariances. A guess only orders the queue, so a wrong one only costs time.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import fmean

from orchestrator.model.case_id import without_axes
from orchestrator.plan.cases import PlannedCase

# An effect's mean and variance.
_Belief = tuple[float, float]
# The number of each effect on a case, and how much of it the case has.
_Terms = list[tuple[int, float]]

# Before anything has run. A case takes seconds, more if it compiles or if a size is larger.
_ANY_CASE, _COMPILING, _SIZE = (2.0, 4.0), (1.0, 0.5), (0.2, 0.2)
_NAME, _CHOICE = (0.0, 0.3), (0.0, 0.05)
# The variance of what no effect explains.
_NOISE = 0.1
# A case is taken to be this far above its mean: a long one that starts late costs far more than a
# short one that starts early.
_DEVIATIONS = 2


class Forecast:
    def __init__(self, cases: list[PlannedCase]) -> None:
        self._beliefs: list[_Belief] = []
        self._terms: dict[str, _Terms] = {}
        numbers: dict[object, int] = {}
        typical = _typical_sizes(cases)
        for planned in cases:
            terms = self._terms[planned.case.id] = []
            for effect, prior, amount in _effects(planned, typical):
                if effect not in numbers:
                    numbers[effect] = len(self._beliefs)
                    self._beliefs.append(prior)
                terms.append((numbers[effect], amount))

    def learn(self, case_id: str, seconds: float) -> None:
        if seconds > 0:
            _update(self._beliefs, self._terms[case_id], math.log(seconds))

    def guesses(self, waiting: Iterable[str], running_s: Mapping[str, float]) -> dict[str, float]:
        """The logarithm of how long each may take. `running_s` is how long others have run."""
        beliefs = self._beliefs.copy()
        # The first to finish are the shortest, so those that run count too: as half done, or as
        # expected. That also sends the next device to a kind of case that none is trying.
        for case_id, seconds in running_s.items():
            expected, _ = _predict(beliefs, self._terms[case_id])
            at_least = math.log(2 * seconds) if seconds > 0 else expected
            _update(beliefs, self._terms[case_id], max(expected, at_least))
        bounds = {}
        for case_id in waiting:
            mean, variance = _predict(beliefs, self._terms[case_id])
            bounds[case_id] = mean + _DEVIATIONS * math.sqrt(variance)
        return bounds


def _predict(beliefs: list[_Belief], terms: _Terms) -> _Belief:
    total, spread = 0.0, _NOISE
    for number, amount in terms:
        mean, variance = beliefs[number]
        total += amount * mean
        spread += amount * amount * variance
    return total, spread


def _update(beliefs: list[_Belief], terms: _Terms, seen: float) -> None:
    """The least certain effects take the most of the error."""
    expected, spread = _predict(beliefs, terms)
    for number, amount in terms:
        mean, variance = beliefs[number]
        gain = amount * variance / spread
        beliefs[number] = mean + gain * (seen - expected), variance * (1 - gain * amount)


def _effects(
    planned: PlannedCase, typical: Mapping[tuple[str, str], float]
) -> list[tuple[object, _Belief, float]]:
    """Each with a name, what is believed of it at first, and the amount."""
    case_id = planned.case_id
    kernel, variant, backend = case_id.kernel, without_axes(case_id.variant), case_id.backend
    effects: list[tuple[object, _Belief, float]] = [
        ("any case", _ANY_CASE, 1),
        (("backend", backend), _NAME, 1),
        (("kernel", kernel), _NAME, 1),
        (("variant", variant, backend), _NAME, 1),
        (("all three", kernel, variant, backend), _NAME, 1),
    ]
    if planned.case.variant.compile:
        effects.append(("compiling", _COMPILING, 1))
    sizes = _log_sizes(planned)
    for key, value in case_id.shape.items():
        if key in sizes:
            effects.append((("size", kernel, key), _SIZE, sizes[key] - typical[kernel, key]))
        else:
            effects.append((("choice", kernel, key, value), _CHOICE, 1))
    return effects


def _log_sizes(planned: PlannedCase) -> dict[str, float]:
    return {
        key: math.log(value)
        for key, value in planned.case_id.shape.items()
        if isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < math.inf
    }


def _typical_sizes(cases: list[PlannedCase]) -> dict[tuple[str, str], float]:
    """By kernel and key."""
    found = defaultdict(list)
    for planned in cases:
        for key, size in _log_sizes(planned).items():
            found[planned.case_id.kernel, key].append(size)
    return {key: fmean(sizes) for key, sizes in found.items()}
