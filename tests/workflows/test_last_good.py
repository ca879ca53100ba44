"""Nights in a row, on a scripted executor: what is paired, and what becomes normal."""

import json
import math
import shutil
import sys
from pathlib import Path

import pytest

from orchestrator.config.library import BUNDLED
from orchestrator.config.schema import ShipConfig
from orchestrator.judge.abridgement import Abridgement
from orchestrator.paths import home
from orchestrator.run.ray.shipping import shipping_notes
from orchestrator.store.archive import Archive
from orchestrator.tracking.remote import MlflowArchive
from orchestrator_backends.protocol import Failure
from tests.judge.test_abridgement import shorten
from tests.scripted import OPTIONAL, SPEEDS, write_project
from tests.workflows.repository import commit, git

pytestmark = pytest.mark.slow


@pytest.fixture
def night(nap, tmp_path):
    """Commits a speed, sweeps, and gives the exit code with the verdict and method of each row."""

    def run(speed, *words, committed=True, **project):
        write_project(tmp_path, changing=speed, **project)
        if committed:
            commit(tmp_path)
        run.result = nap("sweep", *words, "--json")
        run.rows = run.result.json["judgement"]["comparisons"]
        said = [
            f"{row['verdict']} {row['method']}" for row in run.rows if row["metric"] != "status"
        ]
        return run.result.code, *said

    return run


@pytest.fixture
def accept(verb):
    return lambda *words: verb("accept", "--why", "meant", "tracking=off", *words)


def interpreter(path):
    path.write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    path.chmod(0o755)
    return str(path)


def test_a_regression_is_red_until_it_is_fixed_and_is_paired_only_once(night, executor):
    assert night(1000) == (0,)
    assert night(1000) == (0, "same unchanged")
    assert len(executor.rounds) == 1
    assert night(1000, comment="reworded") == (0, "same paired")
    assert night(1030) == (1, "slower paired")
    change = night.rows[0]["change"]
    assert night(1030) == (1, "slower unchanged")
    assert (night.rows[0]["change"], len(executor.rounds)) == (change, 1)
    assert night(1030, "minimum_effect.latency_us=5%") == (0, "same paired")
    assert night(1000, comment="mended") == (0, "same paired")


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_verdict_that_the_abridged_history_left_out_stands_or_is_missed(
    night, executor, monkeypatch, is_damaged
):
    shorten(monkeypatch, recent=1, level=1, unabridged=1)
    assert [night(speed)[0] for speed in (1000, 1005, 1030)] == [0, 0, 1]
    red = night.result.json["sweep_id"]
    assert [night(1005)[0] for _ in range(3)] == [0, 0, 0]
    assert red in MlflowArchive(home(), None).for_judging(math.inf)[1].readings

    def damage(_):
        (home() / "sweeps" / red / "journal.jsonl").write_text("{]\n")

    if is_damaged:  # once the sweep has begun
        executor.before = damage
    assert night(1030) == (1, "slower paired" if is_damaged else "slower unchanged")
    assert night.result.json["judgement"]["lacks_history"] == is_damaged


def test_an_uncommitted_edit_is_paired_and_never_becomes_normal(night):
    night(1000)
    assert night(1100, committed=False) == (1, "slower paired")
    assert night(500, committed=False) == (0, "faster paired")
    assert f"it used uncommitted changes to {SPEEDS}" in night.result.err
    assert night(1000) == (0, "same unchanged")


def test_creep_adds_up_until_it_is_seen(night):
    codes = [night(1000 * 1.005**count)[0] for count in range(5)]
    assert codes == [0, 0, 0, 1, 1]


def test_a_gain_is_defended_and_an_accepted_loss_is_normal(night, accept):
    night(1000)
    assert night(900) == (0, "faster paired")
    assert night(1000) == (1, "slower paired")
    assert accept().code == 0
    assert night(1000) == (0, "same unchanged")


def test_a_pin_is_a_second_version(night, verb):
    night(1000)
    verb("baseline", "tracking=off")
    assert night(900) == (0, "faster paired")
    assert night(950) == (1, "slower paired", "faster paired")
    assert [row["against"] for row in night.rows] == ["recent", "baseline"]


def test_a_version_that_no_longer_runs_falls_to_the_newest_that_was_the_same(night, executor):
    night(1000)
    night(1005)
    second = night.result.json["sweep_id"]
    executor.no_longer_runs = 1000
    assert night(1100) == (1, "slower paired")
    assert night.rows[0]["base_sweep"] == second
    night(1005, comment="mended")
    assert len(executor.rounds) == 2  # the first is not tried again


def test_reworded_inputs_hide_no_regression(night, verb):
    night(1000)
    verb("baseline", "tracking=off")
    for method in ("paired", "unchanged"):
        assert night(3000, "gate=true", inputs=("n: int", 1)) == (1, f"slower {method}")


def test_the_old_code_is_run_on_new_inputs_or_the_row_stays_until_accepted(night, accept):
    night(1000)
    assert night(3000, inputs=("other", 2)) == (1, "slower paired")
    for _ in range(2):
        assert night(3000, "gate=true", inputs=("two", None)) == (3, "unclear stored")
        assert "does not run on the new inputs" in night.rows[0]["reason"]
    assert accept().code == 0
    assert night(3000, "gate=true", inputs=("two", None)) == (0, "same unchanged")


@pytest.mark.parametrize("nights_before", [0, 1])
def test_sweeps_by_hand_are_not_the_nightlys_history(night, nights_before):
    for _ in range(nights_before):
        night(1000)
    for _ in range(2):
        night(1000, "backend.env.SLOWER_BY=0.5")
    assert night(1000)[0] == 0


def test_a_new_flag_is_paired_with_the_version_without_it(night):
    night(1000)
    assert night(1000, "backend.env.SLOWER_BY=1.03") == (1, "slower paired")
    assert night(1000) == (0, "same unchanged")


def test_a_new_sdk_is_paired_while_the_old_interpreter_is_there(night, executor, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdks")
    old, new = interpreter(folder / "old"), interpreter(folder / "new")
    executor.slowness = {new: 1.03}
    night(1000, f"backend.python={old}")
    assert night(1000, f"backend.python={new}", "experiment=true") == (1, "slower paired")
    (folder / "old").unlink()
    assert night(1000, f"backend.python={new}")[1] == "unclear stored"
    assert f"its interpreter, {old}, is gone" in night.rows[0]["reason"]


def test_a_paired_same_does_not_clear_an_sdk_that_was_replaced_in_place(night, executor, accept):
    night(1000)
    executor.slowness = {sys.executable: 2}
    for comment in (None, "reworded", "reworded"):
        assert night(1000, comment=comment) == (1, "slower stored")
        assert "the installed libraries changed in place" in night.rows[0]["reason"]
    assert night(500) == (1, "slower stored")  # nor does a gain in the code
    assert accept().code == 0
    executor.slowness = {sys.executable: 2.001}
    assert night(500) == (0, "unclear stored")
    assert (accept().code, accept("case=*").code) == (2, 0)
    assert night(500) == (0, "same unchanged")


def test_a_slow_machine_is_named_and_a_slowdown_that_it_does_not_explain_is_red(night, executor):
    night(1000)
    for factor in (2, 0.5):
        executor.machine = factor
        assert night(1000) == (0, "same unchanged")
        (finding,) = night.result.json["findings"]
        assert (finding["kind"], finding["evidence"]["node"]) == ("machine_shift", "node")
    executor.machine, executor.unrecorded = 1, 2
    for comment in (None, None, "reworded"):
        assert night(1000, comment=comment) == (1, "slower stored")
        assert "nothing that is recorded explains it" in night.rows[0]["reason"]


def test_a_shallow_clone_says_what_would_allow_pairing(night, nap, tmp_path, monkeypatch):
    night(1000)
    write_project(tmp_path, changing=2000)
    commit(tmp_path)
    git(tmp_path, "clone", "--quiet", "--depth=1", f"file://{tmp_path}", "shallow")
    monkeypatch.setenv("ORCHESTRATOR_HOME", str(tmp_path / ".orchestrator"))
    monkeypatch.chdir(tmp_path / "shallow")
    (row,) = nap("sweep", "--json").json["judgement"]["comparisons"]
    assert (row["verdict"], row["method"]) == ("slower", "stored")
    assert "git fetch --unshallow" in row["reason"]


def test_a_branch_is_not_held_to_a_gain_that_main_made_after_it_forked(night, tmp_path):
    night(1000)
    git(tmp_path, "branch", "idea")
    night(800)
    git(tmp_path, "checkout", "--quiet", "idea")
    assert night(1000, comment="an idea") == (0, "same paired")


def test_a_commit_that_is_not_in_this_history_is_never_run(night, executor, tmp_path):
    write_project(tmp_path, changing=5)
    start = commit(tmp_path)
    night(1000)
    git(tmp_path, "update-ref", "refs/remotes/pull/1", "HEAD")
    git(tmp_path, "reset", "--quiet", "--hard", start)
    assert night(2000, "bisect=false") == (1, "slower stored")
    assert "is not in this checkout's history" in night.rows[0]["reason"]
    assert not any(case.base for cases in executor.rounds for case in cases)

    # The search for the cause starts from where the two histories forked.
    speeds = set()

    def note(case):
        for side in filter(None, (case, case.base)):
            speeds.add(json.loads(Path(side.project_dir, SPEEDS).read_text())["changing"])

    executor.before = note
    assert night(2000) == (1, "slower stored")
    assert speeds == {5, 2000}


def test_a_shared_store_cannot_choose_an_interpreter_or_a_variable(
    night, executor, tmp_path, tmp_path_factory, monkeypatch
):
    folder = tmp_path_factory.mktemp("sdks")
    theirs, ours = interpreter(folder / "theirs"), interpreter(folder / "ours")
    night(1000, f"backend.python={theirs}", "backend.env.LD_PRELOAD=theirs.so")
    shared = Archive(tmp_path / ".orchestrator").summaries()
    shutil.rmtree(tmp_path / ".orchestrator")
    monkeypatch.setattr(MlflowArchive, "for_judging", lambda *_: (shared, Abridgement()))
    assert night(1100, f"backend.python={ours}", "backend.env.LD_PRELOAD=") == (1, "slower paired")
    backends = [case.base.backend for cases in executor.rounds for case in cases if case.base]
    assert {(b.python, b.env["LD_PRELOAD"]) for b in backends} == {(ours, "")}


def test_a_file_that_no_case_reads_makes_no_tree_dirty(night, tmp_path):
    write_project(tmp_path, changing=1000)
    commit(tmp_path)
    for name in ("notes.yaml", "scratch.py"):
        (tmp_path / name).write_text("later: more")
    night(1000, committed=False)
    write_project(tmp_path, changing=10_000)
    git(tmp_path, "commit", "--quiet", "--all", "-m", "slower")
    assert night(10_000, committed=False) == (1, "slower paired")


def test_under_a_budget_the_likeliest_suspects_are_paired_first(nap, executor, tmp_path):
    speeds = {f"v{index}": 1000 for index in range(6)}
    for changed in ({}, {"v4": 1100, "v2": 1050}):
        write_project(tmp_path, comment=str(changed), **speeds | changed)
        commit(tmp_path)
        nap("sweep", "budget=1h")
    first_pairs = next(cases for cases in executor.rounds if cases[0].base)
    assert [case.variant.fn for case in first_pairs] == ["nap:v4", "nap:v2"]


def test_a_sweep_of_an_older_commit_does_not_undo_an_acceptance(night, nap, accept, tmp_path):
    night(1000)
    night(1100)
    accept()
    git(tmp_path, "checkout", "--quiet", "HEAD~")
    assert night(1000, committed=False) == (0, "faster paired")
    git(tmp_path, "checkout", "--quiet", "main")
    assert night(1100) == (0, "same unchanged")


def test_settings_that_no_commit_restores_are_not_cleared_by_turns(night, tmp_path):
    backend = tmp_path / "conf" / "backend" / "cpu.yaml"
    backend.parent.mkdir(parents=True)
    (tmp_path / ".gitignore").write_text("conf/backend\n")
    bundled = (BUNDLED / "backend" / "cpu.yaml").read_text()
    backend.write_text(f"{bundled}\noptions: {{tile: 1}}\n")
    night(1000)
    assert night(1000, comment="reworded") == (0, "same paired")
    assert not night.rows[0]["why_stored"]
    backend.write_text(f"{bundled}\noptions: {{tile: 2}}\n")
    night(1000, comment="again")
    assert "its configs changed" in night.rows[0]["why_stored"]


def test_a_deleted_file_that_the_last_good_version_read_is_uncommitted(night, tmp_path):
    (tmp_path / OPTIONAL).write_text("2")
    night(1000)
    (tmp_path / OPTIONAL).unlink()
    assert night(1000, committed=False) == (0, "faster paired")
    assert f"it used uncommitted changes to {OPTIONAL}" in night.result.err
    git(tmp_path, "checkout", OPTIONAL)
    assert night(1000) == (0, "same unchanged")


def test_a_project_in_a_subfolder_of_a_worktree_resumes_a_lost_pairing(
    nap, verb, executor, tmp_path, monkeypatch
):
    write_project(tmp_path / "first/a project", changing=1000)
    commit(tmp_path / "first")
    git(tmp_path / "first", "worktree", "add", "--quiet", "--detach", "../second")
    monkeypatch.chdir(tmp_path / "second/a project")
    assert nap("sweep").code == 0
    write_project(tmp_path / "second/a project", changing=1030)
    executor.before = lambda case: case.base and Failure("lost", "its node died")
    assert nap("sweep").code == 3
    executor.before = lambda case: None
    resumed = verb("resume", "--json")
    (row,) = resumed.json["judgement"]["comparisons"]
    assert (resumed.code, row["verdict"], row["method"]) == (1, "slower", "paired")
    assert f"it used uncommitted changes to {SPEEDS}" in resumed.err


def test_an_old_commit_too_large_for_the_cluster_does_not_stop_the_sweep(night, executor, tmp_path):
    (tmp_path / "dump.txt").write_text("0" * 20_000)
    night(1000)
    (tmp_path / "dump.txt").unlink()
    limit = ShipConfig(limit_mb=0.01, include=[], exclude=[])
    executor.check_shipping = lambda cases: shipping_notes(cases, limit)
    assert night(2000, "bisect=false") == (1, "slower stored")
    assert "raise cluster.ship.limit_mb" in night.rows[0]["why_stored"]


def test_history_reports_what_the_nights_found_in_turns(night, verb):
    for speed in (1000, 1040, 1082, 1082, 1000):
        night(speed)
    done = verb("history", "tracking=off", "--metric", "latency_us", "--json")
    found = [change for event in done.json["events"] for change in event["changes"]]
    assert [change["change"] for change in found] == pytest.approx([0.04, 0.04, -0.076], abs=0.01)
    assert "slower in turns" in done.err


def test_a_measurement_that_a_recheck_rejected_is_not_the_one_published(night, executor):
    night(1000)

    def slow_at_first(case):
        executor.unrecorded = 1 if case.replica else 2

    executor.before = slow_at_first
    assert night(1000) == (0, "same unchanged")
    [case] = night.result.json["cases"]
    assert case["trials"][0]["samples"]["latency_us"][0] == pytest.approx(2000, rel=0.01)
    assert case["metrics"]["latency_us"] == pytest.approx(1000, rel=0.01)
    assert night.rows[0]["head"] == pytest.approx(1000, rel=0.01)
