"""The order of cases that have no history, on a fake clock."""

import math
import random
from statistics import fmean

import pytest

from orchestrator.run import scheduler
from tests.run.simulation import Simulation, kernel_grid, planned_case, stated_lengths


def in_plan_order(simulation):
    return [planned.case.id for planned in simulation.cases]


def started(simulation, part):
    return [case_id.split("/")[part] for case_id in simulation.started]


@pytest.mark.parametrize("kind", [stated_lengths, kernel_grid])
def test_a_first_sweep_comes_near_the_ideal_time(kind):
    simulations = [Simulation(kind(random.Random(seed), 64)) for seed in range(10)]
    unordered = fmean(each.run(dict.fromkeys(each.seconds, 1)) for each in simulations)
    assert fmean(each.run() for each in simulations) < 0.2 < unordered


def test_a_variant_that_proves_slow_goes_before_the_rest_on_any_backend():
    timed = [
        (planned_case("k", variant, {"layout": layout}, backend), seconds)
        for variant, backend, seconds in [("a", "one", 1), ("b", "one", 1), ("c", "two", 50)]
        for layout in "stuvwxyz"
    ]
    simulation = Simulation(timed, nodes=1)
    simulation.run()
    assert set(started(simulation, 1)[:4]) == {"a", "b", "c"}
    assert "c" not in started(simulation, 1)[-8:]


def test_a_number_that_makes_cases_shorter_is_learnt_too():
    timed = [(planned_case("k", "v", {"block": n}), 1000 / n) for n in range(100, 9, -1)]
    assert Simulation(timed, nodes=1).run() < 0.03


@pytest.mark.parametrize(("devices", "deadline"), [(1, None), (4, 1e6)])
def test_one_device_or_a_budget_keeps_the_order_given(devices, deadline):
    simulation = Simulation(kernel_grid(random.Random(0), 32), 1, devices)
    simulation.run(deadline=deadline)
    assert simulation.started == in_plan_order(simulation)


def test_only_the_end_of_a_long_queue_is_reordered(monkeypatch):
    monkeypatch.setattr(scheduler, "_MOST_GUESSED", 16)
    simulation = Simulation(kernel_grid(random.Random(0), 48), nodes=1)
    simulation.run()
    assert simulation.started[:32] == in_plan_order(simulation)[:32]
    assert simulation.started[32:] != in_plan_order(simulation)[32:]


def test_wide_cases_go_first_and_those_with_a_history_last():
    timed = [
        (planned_case("k", variant, {"n": n}, devices=devices), n)
        for n in (1, 30, 900)
        for variant, devices in [("known", 1), ("narrow", 1), ("wide", 2)]
    ]
    simulation = Simulation(timed, nodes=1)
    simulation.run({i: s for i, s in simulation.seconds.items() if "known" in i})
    assert started(simulation, 1) == ["wide"] * 3 + ["narrow"] * 3 + ["known"] * 3
    assert started(simulation, 2)[-3:] == ["n=900", "n=30", "n=1"]


def test_any_value_of_a_shape_can_be_guessed_at():
    values = [0, -1, 1e-300, 10**400, math.inf, math.nan, None, True, "text", 3]
    timed = [(planned_case("k", "v", {"n": value}), n) for n, value in enumerate(values)]
    simulation = Simulation(timed, 1, 2)
    simulation.run()
    assert sorted(simulation.started) == sorted(simulation.seconds)
