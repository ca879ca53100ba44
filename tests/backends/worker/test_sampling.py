import dataclasses
import itertools
import random

import pytest

from orchestrator.config.load import load_config
from orchestrator_backends.protocol import CaseError, Measure
from orchestrator_backends.worker.sampling import MAX_SAMPLES, collect, median_uncertainty, warm_up

RULES = Measure(**load_config([], None).measures["cpu"].model_dump())


class Replay:
    """A kernel and a clock that follow a list of durations."""

    def __init__(self, durations_us):
        self.durations, self.now, self.calls = iter(durations_us), 0.0, 0

    def sample(self, count):
        taken = list(itertools.islice(self.durations, count))
        self.now += sum(taken) / 1e6
        self.calls += count
        return {"latency_us": taken}

    def run(self, rule, rules=RULES):
        return rule(self.sample, rules, lambda: self.now)


def noisy(centre, share):
    rng = random.Random(0)
    return (centre * rng.lognormvariate(0, share) for _ in itertools.count())


def test_warm_up_outlasts_a_kernel_that_is_still_speeding_up():
    replay = Replay(1000 + 2000 * 0.97**call for call in itertools.count())
    assert replay.run(warm_up)["warmup_settled"]
    assert next(replay.durations) < 1050


@pytest.mark.parametrize(("asked_s", "least_s", "most_s"), [(0.05, 0.01, 0.02), (0.4, 0.36, 0.4)])
def test_turns_take_over_the_end_of_a_warm_up(asked_s, least_s, most_s):
    replay, rules = Replay(noisy(1000, 0.005)), dataclasses.replace(RULES, min_warmup_s=asked_s)
    warm_up(replay.sample, rules, lambda: replay.now, before_turns=True)
    assert least_s <= replay.now < most_s


@pytest.mark.parametrize(("factor", "settles"), [(1.02, True), (0.98, False)])
def test_before_turns_only_falling_times_prolong_a_warm_up(factor, settles):
    replay = Replay(30_000 * factor**call for call in itertools.count())
    details = warm_up(replay.sample, RULES, lambda: replay.now, before_turns=True)
    assert details["warmup_settled"] is settles


def test_steady_calls_are_sampled_for_little_more_than_the_least_time():
    replay = Replay(noisy(1000, 0.005))
    assert replay.run(collect)[1] == "precise"
    assert RULES.min_sampling_s <= replay.now < 1.1 * RULES.min_sampling_s


def test_warm_up_gives_up_on_endless_drift_and_says_so():
    replay = Replay(1000 * 1.02**call for call in itertools.count())
    assert not replay.run(warm_up)["warmup_settled"]
    assert replay.now < 2 * RULES.max_warmup_s


@pytest.mark.parametrize(
    ("centre", "share", "reason"),
    [(1000, 0.005, "precise"), (10_000, 0.5, "out_of_time"), (2, 0.005, "sample_limit")],
)
def test_why_sampling_stops(centre, share, reason):
    replay = Replay(noisy(centre, share))
    samples, stopped = replay.run(collect)
    assert stopped == reason
    assert RULES.min_samples <= len(samples["latency_us"]) == replay.calls <= MAX_SAMPLES
    assert replay.now < 1.5 * RULES.max_sampling_s


def test_a_call_longer_than_the_limit_still_gets_three_samples():
    assert Replay(itertools.repeat(5e6)).run(collect) == ({"latency_us": [5e6] * 3}, "out_of_time")


def test_a_fixed_count_follows_one_warm_up_call():
    replay, rules = Replay(itertools.repeat(10.0)), dataclasses.replace(RULES, samples=20)
    replay.run(warm_up, rules)
    assert replay.run(collect, rules) == ({"latency_us": [10.0] * 20}, "fixed_count")
    assert replay.calls == 21


@pytest.mark.parametrize("value", [0.0, -1.0, float("nan")])
def test_an_impossible_time_is_an_error_and_never_a_number(value):
    with pytest.raises(CaseError) as raised:
        Replay(itertools.repeat(value)).run(collect)
    assert raised.value.status == "profiler_error"


def test_the_interval_of_the_median_covers_the_truth():
    values = noisy(100, 0.2)
    batches = [sorted(itertools.islice(values, 41)) for _ in range(400)]
    covered = sum(
        abs(batch[20] - 100) <= median_uncertainty(batch) * batch[20] for batch in batches
    )
    assert 0.92 <= covered / 400 < 1
