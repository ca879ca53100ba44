"""Which operator is named, and that noise never is."""

import random

import pytest

from orchestrator.judge.operators import compare_operators
from orchestrator.model.verdicts import Comparison
from orchestrator_backends.protocol import OperatorProfile


def row(base, head, metric="latency_us"):
    case = {"id": "k", "kernel": "k", "variant": "v", "shape": {}, "backend": "cpu", "target": None}
    return Comparison(**case, metric=metric, verdict="slower", base=base, head=head)


def profile(outside=0, kind="operator", unprofiled=0, **times):
    total = sum(times.values()) + outside
    return OperatorProfile(kind, times, dict.fromkeys(times, 1), total, outside, unprofiled)


def said(base, head):
    return compare_operators([[(base, head)]] * 3, row(base.total_us, head.total_us)).sentence


@pytest.mark.parametrize(
    ("head", "sentence"),
    [
        (profile(10, mm=507, sort=84), "`sort` is new, and takes 84.0 of the 91.0 us added"),
        (profile(10, mm=600), "`mm` grew, and takes all of the 100 us added"),
        (
            profile(10, mm=560, sort=40),
            "`mm` grew, and takes 60.0 of the 100 us added; `sort` is new, and takes 40.0 us",
        ),
        (profile(10, bmm=550), "`bmm` is new, and takes 550 us; `mm` is gone, which took 500 us"),
        (
            profile(100, mm=510),
            "Python, or code that is no torch operator, takes 90.0 of the 100 us added",
        ),
    ],
)
def test_the_sentence(head, sentence):
    assert said(profile(10, mm=500), head) == sentence


def further_calls(calls, times):
    base = OperatorProfile("operator", {"add": 1000}, {"add": 200}, 1000, 0, 0)
    heads = [OperatorProfile("operator", {"add": us}, {"add": calls}, us, 0, 0) for us in times]
    return compare_operators([[(base, head)] for head in heads], row(1000, 1020))


def test_further_calls_are_named_at_once_where_their_time_drowns_in_noise():
    growth = further_calls(204, [960, 1010, 1070])
    assert growth.sentence == "`add` runs 204 times, not 200, and takes all of the 20.0 us added"
    assert growth.is_settled


@pytest.mark.parametrize(("calls", "times"), [(400, [960, 1010, 1070]), (204, [999, 1000, 1001])])
def test_the_same_work_in_more_calls_is_not_named(calls, times):
    assert further_calls(calls, times).named is None


def test_growth_that_no_operator_leads_is_called_spread():
    base, head = (profile(**{f"op{i}": us for i in range(10)}) for us in (10, 12))
    assert said(base, head) == "the 20.0 us added is spread over many operators"


def test_a_kernels_long_name_is_shortened_only_in_the_sentence():
    name = f"void at::native::(anonymous namespace)::sort<{'int, ' * 200}>"
    pairs = [[(profile(kind="kernel", mm=5), profile(kind="kernel", mm=5, **{name: 5}))]]
    growth = compare_operators(pairs)
    assert growth.sentence.startswith("`sort<int, ") and len(growth.sentence) < 130
    assert growth.operators[0].name == name


def test_times_are_at_the_speed_that_the_host_had_for_the_verdict():
    pair = profile(unprofiled=200, mm=200), profile(unprofiled=300, mm=200, sort=100)
    growth = compare_operators([[pair]] * 3, row(100, 150))
    assert [vars(each) for each in growth.operators] == [
        {"name": "sort", "base": 0, "head": 50},
        {"name": "mm", "base": 100, "head": 100},
    ]


def test_what_the_profiler_adds_is_taken_off_what_grew():
    pair = profile(unprofiled=100, mm=100), profile(40, unprofiled=150, mm=100, tanh=60)
    growth = compare_operators([[pair]] * 3, row(100, 150))
    assert [(each.name, each.head) for each in growth.operators] == [("tanh", 30), ("mm", 100)]


def test_a_short_base_that_met_cold_caches_does_not_shrink_a_large_growth():
    pair = profile(unprofiled=50, mm=50), profile(unprofiled=850, mm=50, sort=800)
    growth = compare_operators([[pair]] * 3, row(35, 850))
    assert growth.sentence == "`sort` is new, and takes 800 of the 815 us added"


def test_a_rare_stall_is_seen_in_the_mean():
    bursts = [(profile(mm=100), profile(mm=100))] * 3 + [(profile(mm=100), profile(mm=100, gc=400))]
    assert compare_operators([bursts] * 3, row(100, 200, "mean_us")).named == "gc"


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("hit", ["mm", "arange"])
def test_a_burst_that_was_preempted_does_not_move_the_means_blame(side, hit):
    usual = [{"mm": 100}, {"mm": 100, "sort": 8, "arange": 1}]
    stalled = [*usual]
    stalled[side] = usual[side] | {hit: 400}
    quiet, burst = (tuple(profile(**times) for times in sides) for sides in (usual, stalled))
    pairs = [[quiet] * 8, [quiet] * 8, [*[quiet] * 7, burst]]
    sentence = compare_operators(pairs, row(100, 109, "mean_us")).sentence
    assert sentence == "`sort` is new, and takes 8.00 of the 9.00 us added"


def test_noise_in_a_large_operator_is_not_blamed_for_a_small_slowdown():
    noise = random.Random(0)

    def side(outside):
        return profile(outside + noise.gauss(0, 1), mm=1000 * noise.lognormvariate(0, 0.05))

    def named(pairs):
        profiles = [[(side(50), side(70))] for _ in range(pairs)]
        return compare_operators(profiles, row(1050, 1070)).named

    found = [named(pairs) for pairs in (3, 12) for _ in range(100)]
    assert "mm" not in found
    assert set(found[100:]) == {"(outside operators)"}


def test_a_large_operator_that_is_in_doubt_asks_for_more_pairs():
    pairs = [[(profile(10, mm=500), profile(70, mm=us))] for us in (510, 540, 570)]
    assert not compare_operators(pairs, row(510, 610)).is_settled
    assert compare_operators(pairs * 4, row(510, 610)).is_settled


def test_an_operator_that_triples_in_every_pair_needs_no_more():
    pairs = [[(profile(mm=100), profile(mm=us))] for us in (400, 600, 900)]
    growth = compare_operators(pairs, row(100, 600))
    assert (growth.named, growth.is_settled) == ("mm", True)


def test_a_graph_is_told_by_its_nodes():
    base = OperatorProfile("graph", counts={"dot f32[8]": 1, "add f32[8]": 1})
    head = OperatorProfile("graph", counts={"dot f32[8]": 3, "sort f32[8]": 1})
    expected = "its graph gains 2 x `dot f32[8]`, `sort f32[8]`; it loses `add f32[8]`"
    assert said(base, head) == expected
    assert said(base, base).startswith("its graph has the same operators")
