"""`history` on nights that were paired, or that crept."""

import numpy as np
import pytest

from orchestrator.model.summary import PastRow
from tests.judge.stored import reading, summary
from tests.judge.test_history import accepting, changes, nights, searched


def row(change, value, base=0, method="paired", verdict=None, why=None, margin=0.005):
    verdict = verdict or ("same" if abs(change) < 0.0125 else "slower" if change > 0 else "faster")
    figures = (value / (1 + change), value, change, change - margin, change + margin, 0.0125)
    return PastRow(
        "latency_us", "recent", verdict, method, f"night-{base:03}", why, False, *figures
    )


def paired(values, truth, **more):
    """The code differs every night, and is paired with that of the first."""
    sweeps = nights("latency_us", list(values))
    for night, sweep in enumerate(sweeps[1:], start=1):
        [case] = sweep.readings.values()
        case.rows = [row(truth[night], values[night], **more)]
    return sweeps


def unchanged(values, controls, timer="wall"):
    sweeps = nights("latency_us", values)
    for sweep, control in zip(sweeps, controls, strict=True):
        [case] = sweep.readings.values()
        case.dependencies, case.controls = {"code": "one"}, {"loop": control, "copy": 50.0}
        case.environment = case.environment | {"timer": timer}
    return sweeps


def said(sweeps):
    return [(c.until, round(c.change, 2), c.method) for c in changes(sweeps)]


def drifted(sweeps):
    return searched(sweeps)[0].drifts()


def wild(count):
    return 100 * np.exp(np.random.default_rng(0).normal(0, 0.15, count))


@pytest.mark.parametrize("rate", [1.02, 1.04])
@pytest.mark.parametrize(("flat", "noise"), [(1, 0.0), (3, 0.003), (60, 0.01)])
def test_twelve_nights_of_creep_are_reported_from_their_values(rate, flat, noise):
    truth = 100 * rate ** np.concatenate([np.zeros(flat), np.arange(1, 13)])
    values = truth * np.exp(np.random.default_rng(0).normal(0, noise, len(truth)))
    sweeps = nights("latency_us", values.tolist())
    found = changes(sweeps) + drifted(sweeps)
    assert {change.verdict for change in found} == {"slower"}
    assert np.prod([1 + change.change for change in found]) == pytest.approx(rate**12, rel=0.08)


@pytest.mark.parametrize("rate", [1.02, 1.04])
def test_twelve_nights_of_creep_are_twelve_steps_in_turns(rate):
    truth = rate ** np.arange(13)
    sweeps = paired(wild(13) * truth, truth - 1)
    assert said(sweeps) == [(f"night-{n:03}", round(rate - 1, 2), "paired") for n in range(1, 13)]


def test_a_step_and_its_mending_are_seen_through_the_noise():
    truth = [0.002, -0.002] * 3 + [0.031, 0.027, 0.033, 0.03] + [0.001] * 4
    sweeps = paired(wild(14), truth)
    assert said(sweeps) == [("night-006", 0.03, "paired"), ("night-010", -0.03, "paired")]
    marks = [bool(change.accepted) for change in changes(sweeps, [accepting("night-007")])]
    assert marks == [True, False]


def test_a_step_that_both_show_is_reported_once():
    sweeps = paired([100] * 8 + [125] * 8, [0] * 8 + [0.2] * 8)
    assert said(sweeps) == [("night-008", 0.2, "paired")]


def test_a_step_after_unclear_nights_may_lie_among_them():
    sweeps = paired(wild(8), [0] * 4 + [0.05] * 4)
    [case] = sweeps[4].readings.values()
    case.rows = [row(0.01, 100, verdict="unclear", margin=0.06)]
    [change] = changes(sweeps)
    assert (change.since, change.until) == ("night-003", "night-005")


def test_a_new_last_good_version_is_no_step():
    sweeps = paired(wild(10), [0] * 3 + [-0.1] * 7)
    for sweep in sweeps[4:]:
        [case] = sweep.readings.values()
        case.rows = [row(0.001, 90, base=3)]
    assert said(sweeps) == [("night-003", -0.1, "paired")]


def test_turns_that_were_the_same_rule_out_a_step_and_a_drift():
    assert said(paired([100] * 8 + [120] * 8, [0] * 16)) == []
    assert drifted(paired(np.linspace(100, 140, 16), [0] * 16)) == []


def test_turns_do_not_clear_what_they_could_not_restore():
    values, why = [100] * 8 + [150] * 8, "the SDK was replaced"
    assert said(paired(values, [0] * 16, why=why)) == [("night-008", 0.5, "stored")]
    assert said(paired(values, [0] * 8 + [0.03] * 8, why=why)) == [("night-008", 0.5, "stored")]


@pytest.mark.parametrize(
    ("control", "timer", "count"),
    [(13.0, "wall", 0), (10.2, "wall", 1), (7.0, "wall", 1), (13.0, "device", 1)],
)
def test_a_shift_of_unchanged_code_is_the_hosts_if_a_control_moved_too(control, timer, count):
    sweeps = unchanged([100] * 8 + [130] * 8, [10.0] * 8 + [control] * 8, timer)
    assert len(changes(sweeps)) == count


def test_sweeps_with_other_settings_are_another_series():
    sweeps = nights("latency_us", [100] * 8 + [50] * 4 + [100] * 8)
    for sweep in sweeps[8:12]:
        sweep.overrides = ["backend.env.FAST=1"]
    assert changes(sweeps) == []
    for night in range(20, 24):
        sweeps.append(summary(night, [reading(latency_us=70)]))
        sweeps[-1].overrides = ["backend.env.FAST=1"]
    [change] = changes(sweeps)
    assert (change.base, change.head, change.settings) == (50, 70, ["backend.env.FAST=1"])
