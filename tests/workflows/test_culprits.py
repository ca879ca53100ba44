"""A red sweep names its cause, on a scripted executor and once live."""

import errno
import itertools
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from orchestrator.cli.main import main
from orchestrator.store.archive import Archive
from orchestrator.store.journal import Journal
from orchestrator.tracking.location import Tracking
from orchestrator_backends.protocol import Failure
from tests.scripted import SPEEDS, write_project
from tests.tracking import stored
from tests.workflows.repository import commit, git, rows, run, write

pytestmark = pytest.mark.slow

CRASHED = ["crashed", "ImportError: no module"]
WRONG = ["wrong", "output 0 differs"]
POSTING = "notify.webhook_env=ALERTS"
JUNIT = ".orchestrator/junit.xml"


@pytest.fixture
def commits(nap, tmp_path):
    """Sweeps the first of these versions, and commits the others."""

    def make(*versions):
        made = []
        for index, speeds in enumerate(versions):
            write_project(tmp_path, comment=index, **speeds)
            made.append(commit(tmp_path, f"step {index} <!here>"))
            if not index:
                nap("sweep")
        return made

    return make


def red(result):
    assert result.code == 1, result.err
    every = result.json["judgement"]["comparisons"]
    return {row["variant"]: row for row in every if row["culprits"] or row["cause"]}


def guilty(row):
    return [culprit["commit"] for culprit in row["culprits"]]


def test_two_guilty_commits_are_found_once_and_posted_apart(commits, nap, executor, webhook):
    speeds = [1000, 1000, 1000, 1050, 1050, CRASHED, 1050, 1050, 1155, 1155]
    made = commits(*({"a": s, "b": 1000 if i < 8 else 1100} for i, s in enumerate(speeds)))
    executor.noise = 0.005
    result = nap("sweep", POSTING, "--junit", JUNIT, "--json")
    found = red(result)
    assert f"commit: {made[3][:10]}" in ElementTree.parse(JUNIT).findtext(".//failure")
    assert (guilty(found["a"]), found["a"]["first_bad"]) == ([made[3], made[8]], made[3])
    assert guilty(found["b"]) == [made[8]]
    searched = [cases for cases in executor.rounds if [c.variant.fn for c in cases] == ["nap:b"]]
    assert len({cases[0].project_dir for cases in searched}) == 2  # only a's culprits
    assert f'Commit {made[3][:10]} "step 3 <!here>" by A made nap/a/n=4/cpu slower by' in result.err

    posts = webhook.take()
    assert [(made[3][:10] in post, made[8][:10] in post) for post in posts] == [
        (True, False),
        (False, True),
    ]
    assert "<!here>" not in "".join(posts)

    assert guilty(red(nap("sweep", POSTING, "--json"))["a"]) == [made[3], made[8]]
    assert (len(executor.rounds), webhook.take()) == (1, [])


def test_each_red_metric_has_its_own_culprit(commits, nap, executor, monkeypatch, webhook):
    side = executor._side

    def compiling(case, is_paired):
        outcome = side(case, is_paired)
        index = json.loads(Path(case.project_dir, SPEEDS).read_text())["comment"]
        for number, trial in enumerate(outcome.trials[: case.measure.cold_compiles]):
            trial.metrics["compile_s"] = (4.0 if index >= 3 else 2.0) + number / 1000
        return outcome

    monkeypatch.setattr(executor, "_side", compiling)
    made = commits(*({"a": speed} for speed in (1000, 1100, 1100, 1100)))
    result = nap("sweep", POSTING, "--json")
    found = [rows(result, metric)["a"]["first_bad"] for metric in ("latency_us", "compile_s")]
    assert found == [made[1], made[3]]
    posts = [(made[3][:10] in post, "cpu  compile" in post) for post in webhook.take()]
    assert posts == [(False, False), (True, True)]


@pytest.mark.parametrize("new_stall", [False, True])
def test_a_mean_is_searched_only_if_it_outgrew_latency(
    new_stall, commits, nap, executor, monkeypatch
):
    side = executor._side

    def uneven(case, is_paired):
        outcome = side(case, is_paired)
        index = json.loads(Path(case.project_dir, SPEEDS).read_text())["comment"]
        stalls = 3 if new_stall and index >= 3 else 2
        for trial in outcome.trials:
            if times := trial.samples.get("latency_us"):
                trial.metrics["mean_us"] = stalls * times[0]
        return outcome

    monkeypatch.setattr(executor, "_side", uneven)
    made = commits(*({"a": speed} for speed in (1000, 1200, 1200, 1200)))
    mean = rows(nap("sweep", "--json"), "mean_us")["a"]
    assert guilty(mean) == ([made[1], made[3]] if new_stall else [made[1]])
    assert bool(mean["steps"]) == new_stall


def test_a_breakage_keeps_its_commit_until_it_fails_in_another_way(
    commits, nap, executor, tmp_path
):
    made = commits(*({"a": speed} for speed in (1000, CRASHED, 1000, WRONG, WRONG)))
    for _ in range(2):
        assert red(nap("sweep", "--json"))["a"]["first_bad"] == made[3]
    assert len(executor.rounds) == 1
    for speed in (1000, ["wrong", "output 0 has shape [3]"]):
        write_project(tmp_path, a=speed)
        last = commit(tmp_path)
    assert red(nap("sweep", "--json"))["a"]["first_bad"] == last


def test_a_failure_that_comes_and_goes_names_nobody(commits, nap, executor, monkeypatch):
    commits({"a": 1000}, {"a": 1000})
    fails, side = itertools.cycle([True, True, True, False]), executor._side

    def flaky(case, is_paired):
        outcome = side(case, is_paired)
        if (case.base or not is_paired) and next(fails):
            outcome.failure, outcome.trials = Failure(*WRONG), []
        return outcome

    monkeypatch.setattr(executor, "_side", flaky)
    row = red(nap("sweep", "--json"))["a"]
    assert (row["first_bad"], row["culprits"]) == (None, [])


def test_a_reverted_culprit_gives_way_to_the_next(commits, nap, tmp_path):
    made = commits({"a": 1000}, {"a": 1100})
    assert red(nap("sweep", "--json"))["a"]["first_bad"] == made[1]
    git(tmp_path, "revert", "--no-edit", made[1])
    write_project(tmp_path, a=1100)
    last = commit(tmp_path)
    assert guilty(red(nap("sweep", "--json"))["a"]) == [last]


def test_a_branch_is_searched_from_where_it_forked(commits, nap, tmp_path):
    made = commits({"a": 1000}, {"a": 1000})
    nap("sweep")
    git(tmp_path, "checkout", "--quiet", "-b", "feature", made[0])
    write_project(tmp_path, a=WRONG)
    last = commit(tmp_path)
    assert red(nap("sweep", "--json"))["a"]["first_bad"] == last


def test_a_culprit_whose_parent_does_not_run_is_not_told_from_it(commits, nap):
    made = commits(*({"a": speed} for speed in (1000, 1000, CRASHED, 1100, 1100)))
    row = red(nap("sweep", "--json"))["a"]
    assert row["first_bad"] is None
    assert row["cause"] == f"one of {made[2][:10]}, {made[3][:10]}, which could not be told apart"


@pytest.mark.parametrize("cut", ["budget", "Ctrl-C"])
def test_a_search_that_is_cut_short_goes_on_and_its_culprit_is_posted(
    commits, nap, executor, webhook, cut
):
    made = commits(*({"a": 1000 if index < 3 else WRONG} for index in range(5)))
    dropped = Failure("skipped", "the budget ran out", code="out_of_budget")

    def stop(case):
        if len(executor.rounds) <= 3:
            return None
        executor.interrupts.received = cut == "Ctrl-C"
        return dropped

    executor.before = stop
    first = red(nap("sweep", POSTING, "--json"))["a"]
    assert (first["first_bad"], "The next sweep goes on" in first["cause"]) == (None, True)
    assert len(webhook.take()) == 1
    executor.before = lambda case: None
    second = red(nap("sweep", POSTING, "--json"))["a"]
    assert (second["first_bad"], second["cause"]) == (made[3], None)
    assert second["steps"][:2] == first["steps"]
    assert [step["kind"] for step in second["steps"]] == ["ends", "probe", "probe", "check"]
    assert [made[3][:10] in post for post in webhook.take()] == [True]


def test_creep_is_called_that_with_its_range(commits, nap, webhook):
    made = commits(*({"a": 1000 + 5 * step} for step in range(7)))
    row = red(nap("sweep", POSTING, "--junit", JUNIT, "--json"))["a"]
    assert [f"Cause: `{row['cause']}`" in post for post in webhook.take()] == [True]
    assert f"cause: {row['cause']}" in ElementTree.parse(JUNIT).findtext(".//failure")
    assert row["first_bad"] is None
    assert row["cause"] == f"creep, with no one culprit, in {made[0][:10]}..{made[-1][:10]}"


def test_innocent_commits_are_not_blamed(commits, nap, executor, tmp_path):
    commits({"a": 1000}, {"a": 1000})
    flag = red(nap("sweep", "backend.env.SLOWER_BY=1.1", "--json"))["a"]
    assert (flag["first_bad"], "env.SLOWER_BY: (none) -> 1.1" in flag["cause"]) == (None, True)
    write_project(tmp_path, a=1100)
    edit = red(nap("sweep", "--json"))["a"]
    assert edit["first_bad"] is None
    assert "speeds.json, which is not committed" in edit["cause"]


def test_a_search_that_is_off_or_lost_changes_no_exit_code_and_is_made_later(
    commits, nap, executor
):
    made = commits({"a": 1000}, {"a": 1100}, {"a": 1100})
    assert red(nap("sweep", "bisect=false", "--json")) == {}
    executor.before = lambda case: Failure("lost", "the node died") if case.base else None
    assert "the node died" in red(nap("sweep", "--json"))["a"]["cause"]
    executor.before = lambda case: None
    assert red(nap("sweep", "--json"))["a"]["first_bad"] == made[1]


class Killed(BaseException):
    pass


def test_a_night_that_is_killed_in_its_search_is_whole(commits, nap, executor, tmp_path):
    made = commits({"a": 1000}, {"a": 1100}, {"a": 1100})
    tracking = Tracking.locate(f"sqlite:///{tmp_path}/.orchestrator/mlflow.db", "nights", tmp_path)
    words = ["+kernel=nap", "backend=cpu", f"tracking.uri={tracking.uri}"]
    words += ["tracking.experiment=nights", "--junit", JUNIT]
    seen = []

    def kill(case):
        if executor.profiled:
            seen.append(stored.parent(tracking).info.status)
            raise Killed

    executor.before = kill
    with pytest.raises(Killed):
        main(["sweep", *words])
    night = Archive(tmp_path / ".orchestrator").resolve("latest")
    assert (night.exit_code, night.why_no_baseline, seen) == (1, None, ["FAILED"])
    assert stored.cases_once(tracking)["nap/a/n=4/cpu"].data.tags["verdict"] == "slower"
    assert "slower" in ElementTree.parse(JUNIT).findtext(".//failure")
    executor.before = lambda case: None
    assert red(nap("sweep", "--json"))["a"]["first_bad"] == made[1]


def test_a_disk_that_fills_in_the_search_leaves_the_exit_code(commits, nap, executor, monkeypatch):
    commits({"a": 1000}, {"a": 1100}, {"a": 1100})
    add = Journal.add_judgement

    def add_until_full(journal, judgement):
        if executor.profiled:
            raise OSError(errno.ENOSPC, "No space left on device")
        add(journal, judgement)

    monkeypatch.setattr(Journal, "add_judgement", add_until_full)
    result = nap("sweep", "--json")
    assert (result.code, rows(result)["a"]["verdict"]) == (1, "slower")


def test_a_sole_culprit_keeps_its_own_figure_if_a_gain_hides_part_of_it(commits, nap):
    commits(*({"a": speed} for speed in (1000, 1000, 1500, 1500, 1200, 1200)))
    said = nap("sweep", "--json").err
    (share,) = re.findall(r"made nap/a/n=4/cpu slower by (\d+\.\d)%", said)
    assert float(share) == pytest.approx(50, abs=1)


def test_a_real_kernels_slowdown_is_named_by_its_sweep(tmp_path):
    made = []
    for sleep_s in (0.002, 0.002, 0.025):
        write(tmp_path, sleep_s, more=f"# {len(made)}")
        made.append(commit(tmp_path))
        if len(made) == 1:
            run(tmp_path, "sweep", "measure.trials=1")
    result = run(tmp_path, "sweep", "measure.trials=1", "--json")
    assert (result.code, rows(result)["changing"]["first_bad"]) == (1, made[2]), result.err
