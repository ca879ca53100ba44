"""Compares two sets of trials. The process is the unit: pooled samples make false alarms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, variance

from orchestrator._verdicts import Verdict


@dataclass(frozen=True)
class Estimate:
    """log(head / base), with its standard error and that error's degrees of freedom."""

    log_change: float
    se: float
    df: float

    @property
    def change(self) -> float:
        return math.expm1(self.log_change)

    def interval(self, alpha: float) -> tuple[float, float]:
        """Two-sided, at confidence 1 - alpha, as head over base minus 1."""
        from scipy.special import stdtrit

        margin = -float(stdtrit(self.df, alpha / 2)) * self.se
        return math.expm1(self.log_change - margin), math.expm1(min(self.log_change + margin, 700))


def trial_value(samples: Sequence[float]) -> float:
    """The lower quartile: interruptions only ever add time."""
    return sorted(samples)[(len(samples) - 1) // 4]


def estimate(base: Sequence[float], head: Sequence[float]) -> Estimate | None:
    """From one value a trial. None unless each side has two, all positive and finite."""
    if min(len(base), len(head)) < 2 or not all(0 < v < math.inf for v in (*base, *head)):
        return None
    sides = [[math.log(value) for value in side] for side in (base, head)]
    errors = [variance(side) / len(side) + 1e-18 for side in sides]
    df = sum(errors) ** 2 / sum(e**2 / (len(s) - 1) for e, s in zip(errors, sides, strict=True))
    return Estimate(fmean(sides[1]) - fmean(sides[0]), math.sqrt(sum(errors)), df)


def decide(estimate: Estimate | None, minimum: float, alpha: float) -> Verdict:
    """`minimum` is the smallest change that matters, as a share of the faster side."""
    if estimate is None:
        return "unclear"
    low, high = estimate.interval(alpha)
    lowest = 1 / (1 + minimum) - 1
    if low > 0 and estimate.change >= minimum:
        return "slower"
    if high < 0 and estimate.change <= lowest:
        return "faster"
    return "same" if lowest <= low and high <= minimum else "unclear"
