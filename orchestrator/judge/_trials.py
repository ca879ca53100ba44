"""Compares two sets of trials. The process is the unit: pooled samples make false alarms."""

from collections.abc import Sequence


def trial_value(samples: Sequence[float]) -> float:
    """The lower quartile: interruptions only ever add time."""
    return sorted(samples)[(len(samples) - 1) // 4]
