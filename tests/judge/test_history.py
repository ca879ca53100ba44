import json

import numpy as np
import pytest

from orchestrator.cli.main import main
from orchestrator.judge.history import Search, usable_sweeps
from orchestrator.judge.rules import Rules
from orchestrator.model.notes import Acceptance
from orchestrator.model.summary import Point
from orchestrator.store import by_case
from orchestrator.store.archive import Archive
from orchestrator.workflows import stored
from tests.judge.stored import reading, store_summary, summary
from tests.support import Result

LORA = "lora/merged/n=1/cuda"


def nights(metric, values, **more):
    return [summary(n, [reading(**{metric: value}, **more)]) for n, value in enumerate(values)]


def searched(sweeps, acceptances=(), others=()):
    """Also gives every series."""
    search, cases = Search(sweeps, Rules(), acceptances), {}
    for sweep in [*sweeps, *others]:
        for case in sweep.readings.values():
            cases.setdefault(case.id, []).append(Point(sweep, case))
    for own in cases.values():
        search.add(own)
    return search, [series for own in cases.values() for series in search.series(own)]


def changes(sweeps, acceptances=(), others=()):
    events = searched(sweeps, acceptances, others)[0].events()
    return [change for event in events for change in event.changes]


def accepting(sweep_id, metric="latency_us"):
    return Acceptance(sweep_id, {LORA: [metric]}, "Ada", "safer [bold]rounding\x1b[2J", 1.0)


@pytest.mark.parametrize(
    ("metric", "before", "after", "count"),
    [
        ("latency_us", 100, 105, 1),
        ("compile_s", 10, 10.5, 0),  # under its relative minimum
        ("compile_s", 0.1, 0.15, 0),  # under its absolute one
        ("compile_s", 10, 12, 1),
        ("startup_us", -20, 300, 0),
        ("startup_us", -20, 30_000, 1),
    ],
)
def test_each_metric_has_its_own_minimum(metric, before, after, count):
    assert len(changes(nights(metric, [before] * 6 + [after] * 6))) == count


def test_counts_are_exact_from_the_second_sweep():
    found = changes(nights("spill_bytes", [0, 4, 4, 5, 0]))
    assert [(c.base, c.head, c.change) for c in found] == [(0, 4, None), (4, 5, 0.25), (5, 0, -1)]


def test_a_count_that_wavers_within_sweeps_is_no_change_until_it_settles_elsewhere():
    assert changes(nights("spill_bytes", [[0, 0, 8], [0, 8, 8], [0, 0, 8]])) == []
    assert len(changes(nights("spill_bytes", [[0, 0], [0, 8], [8, 8]]))) == 1


def test_unlike_results_are_not_compared():
    sweeps = nights("latency_us", [100] * 8)
    sweeps += [summary(n, [reading(series="second", latency_us=200)]) for n in range(8, 16)]
    assert changes(sweeps) == []


def test_a_step_across_failed_nights_names_the_whole_gap():
    sweeps = nights("latency_us", [100] * 8 + [120] * 8)
    sweeps[7:9] = [summary(n, [reading(status="crashed")]) for n in (7, 8)]
    [change] = changes(sweeps)
    assert (change.since, change.until) == ("night-006", "night-009")


def test_noisy_cases_join_the_sweep_that_the_others_share():
    rng = np.random.default_rng(0)
    sweeps = [
        summary(
            night,
            [
                reading(n, latency_us=rng.normal(104 if night >= 20 else 100, 1.2))
                for n in range(30)
            ],
        )
        for night in range(40)
    ]
    search, all_series = searched(sweeps)
    alone = sum(step.index == 20 for series in all_series for step in series.steps)
    event = max(search.events(), key=lambda found: len(found.changes))
    assert event.head.sweep_id == "night-020"
    assert len(event.changes) > alone


def test_an_acceptance_marks_only_its_own_level_and_metric():
    sweeps = nights("latency_us", [100] * 8 + [110] * 8 + [130] * 8)

    def marks(*acceptances):
        return [bool(change.accepted) for change in changes(sweeps, acceptances)]

    assert marks(accepting("night-010")) == [True, False]
    assert marks(accepting("night-016")) == [False, True]
    assert marks(accepting("night-003"), accepting("gone")) == [False, False]
    assert marks(accepting("night-010", "compile_s")) == [False, False]


def test_a_change_accepted_on_its_branch_is_marked_when_it_lands():
    sweeps = nights("latency_us", [100] * 8 + [110] * 8)
    branch = summary(5.5, [reading(latency_us=110.2)], git_branch="rounding")
    [change] = changes(sweeps, [accepting(branch.sweep_id)], [branch])
    assert change.accepted.who == "Ada"


def test_creep_is_one_drift_and_no_staircase():
    values = np.linspace(100, 120, 60) + np.random.default_rng(0).normal(0, 0.5, 60)
    sweeps = nights("latency_us", values.tolist())
    [drift] = searched(sweeps)[0].drifts()
    assert changes(sweeps) == []
    assert (drift.verdict, drift.since, drift.until) == ("slower", "night-000", "night-059")


def test_a_project_whose_main_branch_has_another_name_has_a_history():
    sweeps = [summary(n, [], git_branch=name) for n, name in enumerate(["trunk", "fix", "trunk"])]
    assert usable_sweeps(sweeps, ["main"])[0] == sweeps[::2]


@pytest.fixture
def history(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORCHESTRATOR_HOME", str(tmp_path))

    def run(*words, sweeps=()):
        for sweep in sweeps:
            store_summary(tmp_path, sweep)
        code = main(["history", "tracking=off", *words])
        return Result(code, *capsys.readouterr())

    return run


def upgrade():
    """A new Triton on night 8 slows two cases on cuda, and one of them spills."""
    sweeps = []
    for night in range(16):
        is_new, wobble = night >= 8, 1 + night % 3 / 1000
        cases = [
            reading(1, latency_us=(115 if is_new else 100) * wobble, spill_bytes=64 * is_new),
            reading(2, kernel="retired", latency_us=(210 if is_new else 200) * wobble),
            reading(1, backend="cpu", latency_us=900 * wobble),
        ]
        sweeps.append(summary(night, cases, triton="3.5.0" if is_new else "3.4.0"))
    wild = [reading(1, latency_us=500, spill_bytes=999)]
    return [
        *sweeps,
        summary(3.1, wild, experiment=True),
        summary(3.2, wild, git_dirty="true"),
        summary(3.3, wild, git_branch="idea"),
    ]


@pytest.mark.slow
def test_it_names_what_changed_on_either_side(history, tmp_path):
    Archive(tmp_path, None).add(accepting("night-008"))
    done = history("--json", sweeps=upgrade())
    assert (done.code, done.json["sweeps"], done.json["left_out"]) == (0, 16, 3)
    [event] = done.json["events"]
    assert (event["base"]["sweep_id"], event["head"]["sweep_id"]) == ("night-007", "night-008")
    assert event["differences"] == [{"key": "triton", "base": "3.4.0", "head": "3.5.0", "cases": 2}]
    rows = {(row["kernel"], row["metric"]): row for row in event["changes"]}
    assert len(rows) == 3 and rows["retired", "latency_us"]["accepted"] is None
    assert rows["lora", "latency_us"]["change"] == pytest.approx(0.15, abs=0.002)
    for text in (
        "commit: 007c007c00 -> 008c008c00",
        "triton: 3.4.0 -> 3.5.0",
        "accepted by Ada: safer [bold]rounding\n",
        "1 sweep left out: it is an experiment.",
        "3 change points (3 slower, 1 of them accepted) in 4 series over 16 sweeps.",
    ):
        assert text in done.err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "count"),
    [
        (["kernel=retired"], 1),
        (["+kernel=lora", "variant=merged"], 2),
        (["backend=cpu"], 0),
        ([f"case={LORA}", "--metric", "spill_bytes"], 1),
        (["minimum_effect.latency_us=10%", "--metric", "latency_us,compile_s"], 1),
    ],
)
def test_choosing(history, words, count):
    events = json.loads(history(*words, "--json", sweeps=upgrade()).out)["events"]
    assert sum(len(event["changes"]) for event in events) == count


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--metric", "latency"], "Did you mean 'latency_us'?"),
        (["lora"], "write kernel=lora"),
        (["kernel=nope"], "no stored case matches kernel=nope"),
    ],
)
def test_bad_usage(history, words, message):
    done = history(*words, sweeps=nights("latency_us", [1]))
    assert done.code == 2 and message in done.err


@pytest.mark.slow
def test_too_little_history_is_not_called_steady(history):
    done = history()
    assert done.code == 2 and "Run `sweep` first" in done.err
    dirty = summary(9, [reading(latency_us=1)], git_dirty="true")
    assert "uncommitted changes.\nNo history yet" in history(sweeps=[dirty]).out
    done = history(sweeps=nights("latency_us", [100, 100, 200]))
    assert done.code == 0 and "the longest series has 3 sweeps" in done.out
    assert "no chosen case has a value" in history("--metric", "compile_s").out


@pytest.mark.slow
def test_an_alarm_too_fresh_to_be_a_level_is_mentioned(history):
    sweeps = nights("latency_us", [100] * 10 + [150])
    sweeps[-1].readings[LORA].alarms = ["latency_us"]
    out = history(sweeps=sweeps).out
    assert f"too recently to be a new level here: {LORA}." in out and "No change points" in out


def test_a_summary_is_parsed_once_for_all_later_searches(history, tmp_path, monkeypatch):
    monkeypatch.setattr(by_case, "_BLOCK_SWEEPS", 4)
    sweeps = nights("latency_us", [[99, 100, 140]] * 7 + [[109, 110, 111]] * 7)
    first = history("--json", sweeps=sweeps[:-1]).out
    assert [(c["base"], c["head"]) for c in json.loads(first)["events"][0]["changes"]] == [
        (100, 110)
    ]
    turned, slim = [], by_case._slim
    monkeypatch.setattr(by_case, "_slim", lambda case: turned.append(case) or slim(case))
    assert history("--json").out == first and not turned
    for start, end in ((40, 50), (-30, -20)):  # in a case's member, and in the list of them
        (file,) = tmp_path.glob("cache/*-4.zip")
        content = file.read_bytes()
        file.write_bytes(content[:start] + b"0" * 10 + content[end:])
        assert history("--json").out == first
    assert len(turned) == 2 * 4
    assert json.loads(history("--json", sweeps=sweeps[-1:]).out)["sweeps"] == 14
    assert len(turned) == 2 * 4 + 2


@pytest.mark.slow
def test_cases_that_are_searched_in_several_processes_give_the_same_answer(history, monkeypatch):
    def night(number):
        steps = {n: 100 + 10 * n * (number >= 5 + n % 2) for n in range(5)}
        return summary(number, [reading(n=n, latency_us=value) for n, value in steps.items()])

    together = history("--json", sweeps=list(map(night, range(12))))
    assert [len(event["changes"]) for event in together.json["events"]] == [2, 2]
    monkeypatch.setattr(stored, "_CASES_A_SHARE", 2)
    assert history("--json") == together
