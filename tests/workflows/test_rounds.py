"""The rounds of `ab`, on a scripted executor."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from orchestrator.judge.paired import _what_would_settle
from orchestrator.workflows.rounds import Focus
from orchestrator_backends.protocol import Failure
from tests.report import made
from tests.scripted import write_project
from tests.workflows.repository import rows

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def project(tmp_path):
    write_project(tmp_path, changing=1000)


def pairs_by_round(executor):
    return [cases[0].measure.trials for cases in executor.rounds]


def test_a_clear_case_gets_one_round(nap, executor):
    result = nap("ab", "head.env.SLOWER_BY=1.1", "--json")
    assert (result.code, pairs_by_round(executor)) == (1, [5])
    assert rows(result)["changing"]["change"] == pytest.approx(0.1, abs=0.005)


def test_an_unclear_one_doubles_its_pairs_and_says_what_would_settle_it(nap, executor):
    executor.noise = 0.2
    row = rows(nap("ab", "--json"))["changing"]
    assert pairs_by_round(executor) == [5, 5, 10, 20, 40, 40]
    assert row["verdict"] == "unclear"
    assert "would settle it" in row["reason"]


@pytest.mark.parametrize(
    ("half_width", "advice"), [(0.02, "measure.trials=55"), (0.087, "less noise")]
)
def test_no_more_pairs_are_advised_than_anyone_would_run(half_width, advice):
    row = made.row("k", "unclear", high=half_width, minimum=0.0125)
    assert advice in _what_would_settle(row, 20)


def test_one_that_is_nearly_clear_gets_only_a_few_more(nap, executor):
    executor.noise = 0.006
    row = rows(nap("ab", "--json"))["changing"]
    assert row["verdict"] == "same"
    assert 0 < pairs_by_round(executor)[1] < 5


def test_latency_stands_for_the_mean_of_even_calls():
    """A search for what made calls uneven would otherwise skip every good commit."""
    latency, mean = (SimpleNamespace(metric=name) for name in ("latency_us", "mean_us"))
    assert Focus("mean_us").row_among([latency, mean]) is mean
    assert Focus("mean_us").row_among([latency]) is latency
    assert Focus("compile_s").row_among([latency]) is None


def test_with_no_difference_it_is_a_self_test(nap):
    result = nap("ab")
    assert result.code == 0
    assert "self-test" in result.out
    assert "The smallest change that this run would see: 1." in result.out


def test_a_lost_round_that_was_needed_leaves_no_full_answer(nap, executor):
    executor.noise = 0.2
    executor.before = lambda case: Failure("lost", "no disk") if executor.rounds[1:] else None
    result = nap("ab", "--json")
    row = rows(result)["changing"]
    assert (result.code, row["verdict"], row["status"]) == (3, "unclear", "lost")
    assert row["reason"] == "it needed more pairs, which failed: no disk"


def test_later_rounds_tell_the_scheduler_how_long_they_will_take(nap, executor, monkeypatch):
    told, run = [], executor.run

    def noting(cases, deadline=None, expected_s=None):
        told.append(list((expected_s or {}).values()))
        for planned, outcome in run(cases, deadline, expected_s):
            yield planned, replace(outcome, duration_s=0.25 * len(outcome.trials))

    monkeypatch.setattr(executor, "run", noting)
    executor.noise = 0.2
    nap("ab")
    assert told[:3] == [[], [1.25], [2.5]]
