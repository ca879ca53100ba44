"""When to stop warming up, and when to stop sampling."""

import math
import time
from collections.abc import Callable
from statistics import median
from typing import Any

from ..protocol import CaseError, Measure

Samples = dict[str, list[float]]
Sampler = Callable[[int], Samples]

MAX_SAMPLES = 1000
_WINDOW_S = 0.01
# Bursts on the host go on warming both sides alike, and a pair's value ignores its first ones.
_WINDOW_IN_TURNS_S, _WARM_UP_LEFT_TO_TURNS_S = 0.002, 0.04
_SETTLED_WITHIN = 0.02
# Calls that outlast the whole time limit still get this many samples.
_FEWEST_SAMPLES = 3
# A batch aims this far past the least time, so that it seldom needs another.
_AIM = 1.05


def warm_up(
    sample: Sampler,
    rules: Measure,
    clock: Callable[[], float] = time.perf_counter,
    before_turns: bool = False,
) -> dict[str, Any]:
    """Calls in short windows until the windows' medians stop moving."""
    if rules.samples is not None:
        sample(1)
        return {"warmup_calls": 1}
    window_s = _WINDOW_IN_TURNS_S if before_turns else _WINDOW_S
    least_s = rules.min_warmup_s - (_WARM_UP_LEFT_TO_TURNS_S if before_turns else 0.0)
    started, calls, count, medians = clock(), 0, 1, list[float]()
    while True:
        window_started = clock()
        medians.append(median(primary(sample(count))))
        calls += count
        now = clock()
        settled = _is_settled(medians, may_rise=before_turns)
        if now - started >= (least_s if settled else rules.max_warmup_s):
            return {"warmup_calls": calls, "warmup_settled": settled}
        per_call = max(now - window_started, 1e-9) / count
        count = max(1, min(int(window_s / per_call), 10 * count, MAX_SAMPLES))


def collect(
    sample: Sampler, rules: Measure, clock: Callable[[], float] = time.perf_counter
) -> tuple[Samples, str]:
    """Samples in growing batches. Returns them, and why it stopped."""
    if rules.samples is not None:
        return validated(sample(rules.samples)), "fixed_count"
    started, count, samples = clock(), _FEWEST_SAMPLES, Samples()
    while True:
        for name, values in validated(sample(count)).items():
            samples.setdefault(name, []).extend(values)
        taken, elapsed = len(primary(samples)), clock() - started
        enough = taken >= rules.min_samples and elapsed >= rules.min_sampling_s
        if enough and median_uncertainty(primary(samples)) <= rules.precision:
            return samples, "precise"
        if taken >= max(MAX_SAMPLES, rules.min_samples):
            return samples, "sample_limit"
        if elapsed >= rules.max_sampling_s:
            return samples, "out_of_time"
        affordable = math.ceil((rules.max_sampling_s - elapsed) / (elapsed / taken))
        wanted = taken
        if elapsed < rules.min_sampling_s:  # doubling could run on for as long again
            wanted = min(taken, math.ceil(taken * (_AIM * rules.min_sampling_s / elapsed - 1)))
        wanted = max(wanted, rules.min_samples - taken)
        count = min(wanted, affordable, max(MAX_SAMPLES, rules.min_samples) - taken)


def primary(samples: Samples) -> list[float]:
    return samples.get("latency_us") or samples.get("wall_us") or []


def median_uncertainty(values: list[float]) -> float:
    """Half the width of the median's distribution-free 95% interval, over the median."""
    ordered, count = sorted(values), len(values)
    rank = math.floor((count - 1.96 * math.sqrt(count)) / 2)
    if rank < 1:
        return math.inf
    return (ordered[count - rank] - ordered[rank - 1]) / 2 / median(ordered)


def _is_settled(medians: list[float], may_rise: bool) -> bool:
    """Times may rise before turns, where a machine that slows down slows both sides."""
    recent = medians[-3:]
    if len(recent) == 3 and max(recent) <= min(recent) * (1 + _SETTLED_WITHIN):
        return True
    # On a noisy machine single windows never agree, but the trend still ends.
    earlier = medians[-6:-3]
    if len(earlier) < 3:
        return False
    now, before = median(recent), median(earlier)
    return math.isclose(now, before, rel_tol=_SETTLED_WITHIN) or (may_rise and now > before)


def validated(samples: Samples) -> Samples:
    if not primary(samples):
        raise CaseError("profiler_error", "the timer gave no samples")
    refuse_unreal_times(samples)
    return samples


def refuse_unreal_times(samples: Samples) -> None:
    for name, values in samples.items():
        for value in values:
            if not (math.isfinite(value) and value > 0):
                raise CaseError("profiler_error", f"the timer gave {value} for {name}")
