"""`prune` removes old logs, profiles and reports, and nothing that is still needed."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

from orchestrator.model.notes import Acceptance, Pin
from orchestrator.model.summary import REPOSITORY
from orchestrator.store.abridged import ABRIDGED
from orchestrator.store.archive import Archive
from orchestrator.store.folders import case_folder, sweep_folders
from orchestrator.store.journal import Journal
from orchestrator.store.reading import read_sweep
from orchestrator.tracking import pruning
from orchestrator.tracking.client import local_folder
from orchestrator.tracking.location import Tracking
from orchestrator.tracking.mlflow_store import MlflowStore
from orchestrator.tracking.outbox import Outbox
from orchestrator.tracking.remote import MlflowRemote
from orchestrator_backends.common.redact import Redactor
from tests.ports import free_port
from tests.scripted import write_project
from tests.store import made
from tests.store.test_release import unpack
from tests.tracking import stored
from tests.tracking.children import InThisProcess
from tests.workflows.repository import commit, git

ALL = ("prune", "--older-than", "0d", "--yes")
OFF = "tracking=off"
PRUNABLE = {"log.txt", "trace.json", "report.html"}


@pytest.fixture
def home(tmp_path):
    return tmp_path / ".orchestrator"


@pytest.fixture
def store(home, migrated_database, no_children, monkeypatch):
    """The default one."""
    monkeypatch.setattr(pruning, "ChildProcess", InThisProcess)
    home.mkdir()
    shutil.copy(migrated_database, home / "mlflow.db")
    return Tracking.locate(None, "kernels", home)


def night(home, day, *cases, rows=(), to=None, finished=True, **fields):
    """Each case leaves a log of 1 KiB and a profile of 2, and the report takes 3."""
    cases = cases or [made.case()]
    journal = made.begin(home, day, cases, **fields)
    made.add(journal, *cases, log="l" * 1024, artifacts={"trace.json": b"t" * 2048})
    if rows:
        journal.add_judgement(made.judgement(*rows))
    (journal.folder / "report.html").write_text("r" * 3072)
    journal.finish() if finished else journal.close()
    if to:
        MlflowStore(to).upload(journal.folder)
    return journal.folder


def left(*folders):
    """For each, how many of the files that `prune` may remove it still has."""
    return [sum(file.name in PRUNABLE for file in folder.rglob("*")) for folder in folders]


def files_in(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def in_mlflow(tracking, folder):
    runs = [
        *stored.cases_once(tracking, folder.name).values(),
        stored.parent(tracking, folder.name),
    ]
    client = stored.client_of(tracking.uri)
    return {file.path for run in runs for file in client.list_artifacts(run.info.run_id)}


def test_it_only_says_what_it_would_remove_until_told_to(verb, home):
    old, last = night(home, 0), night(home, 1)
    sweep = read_sweep(old)
    assert "Nothing older than 90 days" in verb("prune", "--yes", OFF).out
    before = files_in(home)
    said = verb("prune", "--older-than", "0", OFF)
    assert f"{old.name}: 3 files (6.00 KiB) here" in said.out
    assert "Would remove 3 files (6.00 KiB). Add --yes" in said.out and files_in(home) == before

    assert "Removed 3 files (6.00 KiB)." in verb(*ALL, OFF).out
    assert left(old, last) == [0, 3] and read_sweep(old) == sweep
    assert {file.name for file in before.keys() - files_in(home).keys()} == PRUNABLE
    assert "Nothing older" in verb(*ALL, OFF).out


@pytest.mark.parametrize(
    "words", [["latest"], ["kernel=k"], ["--older-than=-1"], ["--older-than=3h"]]
)
def test_what_it_cannot_honour_is_refused(verb, home, words):
    old, _ = night(home, 0), night(home, 1)
    assert verb(*ALL, OFF, *words).code == 2 and left(old) == [3]


def test_pinned_unfinished_and_running_sweeps_stay(verb, home):
    pinned, stopped = night(home, 0), night(home, 1, finished=False)
    running, plain, last = (night(home, day) for day in (2, 3, 4))
    Archive(home).add(Pin("v1", pinned.name, "ada", 1.0))
    journal = Journal.reopen(running, Redactor())
    journal.mark_finished()  # and it is looking for a cause
    assert verb(*ALL, OFF).code == 0
    journal.close()
    assert left(pinned, stopped, running, plain, last) == [3, 3, 3, 0, 3]


def test_only_the_case_that_is_still_broken_keeps_its_nights(verb, home):
    statuses = ["ok", "ok", "ok", "wrong", "lost", "wrong", "wrong"]
    nights = [
        night(home, day, made.case(), made.case("fused", status=status))
        for day, status in enumerate(statuses)
    ]
    assert "keeping the report and 1 case" in verb(*ALL, OFF).out
    assert left(*nights) == [0, 0, 3, 3, 3, 3, 5]
    assert case_folder(nights[3], made.case("fused").id).exists()


@pytest.mark.parametrize("blind", ["another device", "no history"])
def test_a_night_that_could_not_see_a_regression_does_not_close_it(verb, home, blind):
    slower, case = [made.row(made.case(), "slower", 0.2)], made.case()
    nights = [night(home, 0), night(home, 1), *(night(home, day, rows=slower) for day in (2, 3))]
    if blind == "another device":
        case.environment["device"] = "Epyc"
    journal = made.begin(home, 4, [case])
    made.add(journal, case)
    judgement = made.judgement(made.row(case, "same", 0.0))
    journal.add_judgement(replace(judgement, lacks_history=blind == "no history"))
    journal.finish()
    verb(*ALL, OFF)
    assert left(*nights[1:]) == [3, 3, 3]


def test_a_branch_that_has_gone_keeps_only_what_was_red(verb, home):
    on = {name: {"environment": {"git_branch": name}} for name in ("merged", "red")}
    slower = [made.row(made.case(), "slower", 0.2)]
    nights = [night(home, 0, **on["merged"]), night(home, 1, rows=slower, **on["red"])]
    nights.append(night(home, 2))
    verb(*ALL, OFF)
    assert left(*nights) == [0, 3, 3]


@pytest.mark.slow
def test_the_last_good_version_and_red_nights_stay_until_accepted(nap, verb, home, tmp_path):
    def sweep(speed):
        write_project(tmp_path, changing=speed)
        commit(tmp_path)
        result = nap("sweep", "bisect=false", "--json")
        return home / "sweeps" / result.json["sweep_id"], result.code

    nights, codes = zip(*map(sweep, (100, 100, 100, 150, 150, 150)), strict=True)
    assert codes == (0, 0, 0, 1, 1, 1)
    verb(*ALL, OFF)
    assert left(*nights) == [1, 0, 1, 1, 1, 1]
    assert verb("accept", nights[4].name, "--why", "meant", OFF).code == 0
    later, codes = zip(*map(sweep, (150, 150)), strict=True)
    verb(*ALL, OFF)
    assert codes == (0, 0) and left(*nights, *later) == [0, 0, 0, 0, 1, 0, 0, 1]
    assert verb("compare", nights[0].name, nights[3].name, OFF).code == 1
    assert verb("history", OFF).code == 0 and sweep(200)[1] == 1
    git(tmp_path, "reset", "--hard", read_sweep(nights[1]).environment["git_commit"])
    assert verb("resume", nights[1].name).code == 0 and left(nights[1]) == [1]


def test_a_night_that_was_accepted_since_the_last_sweep_stays(verb, home):
    cases = [made.case() for _ in range(4)]
    for case in cases:
        case.dependencies = {"code": "1"}
    nights = [night(home, day, case) for day, case in enumerate(cases)]
    Archive(home).add(Acceptance(nights[1].name, {cases[0].id: ["latency_us"]}, "ada", "", 1.0))
    verb(*ALL, OFF)
    assert left(*nights) == [0, 3, 0, 3]


def test_a_command_that_wants_a_pruned_file_says_so(verb, home, tmp_path):
    old = night(home, 0, made.case(status="crashed"))
    night(home, 1), night(home, 2)
    verb(*ALL, OFF)
    inspected = verb("inspect", read_sweep(old).cases[0].artifacts[0])
    assert inspected.code == 2 and "trace.json was removed by `prune`" in inspected.err
    assert verb("report", old.name, "--html", "again.html", OFF).code == 0
    assert "log.txt was removed by `prune`" in (tmp_path / "again.html").read_text()


@pytest.mark.parametrize("fault", ["journal", "note", "pin", "another store", "outage"])
def test_nothing_goes_unless_the_whole_history_is_read(verb, home, fault):
    old, other, _ = (night(home, day) for day in range(3))
    word, cause = OFF, "damaged"
    if fault == "journal":
        with (other / "journal.jsonl").open("a") as journal:
            journal.write("{]\n")
    elif fault == "note":
        (home / "notes").mkdir()
        (home / "notes" / "a.json").write_text("{")
    elif fault == "pin":
        Archive(home).add(Pin("v1", "20200101-000000-abcdef", "ada", 1.0))
        cause = "'v1' is pinned"
    elif fault == "another store":
        night(home, 3, meant_for="theirs")
        cause = "experiment 'theirs'"
    else:
        word, cause = f"tracking.uri=http://127.0.0.1:{free_port()}", "refused the connection"
    done = verb(*ALL, word)
    assert done.code == 3 and "nothing was removed" in done.err and cause in done.err
    assert left(old) == [3]


def test_another_repositorys_sweeps_stay_and_so_do_those_it_shares(verb, home, tmp_path):
    root = commit(tmp_path)
    ours, theirs = ({"environment": {REPOSITORY: f"root:{each}"}} for each in (root, "f" * 40))
    marks = [{"environment": {}}, theirs, theirs, ours, ours]
    nights = [night(home, day, **mark) for day, mark in enumerate(marks)]
    verb(*ALL, OFF)
    assert left(*nights) == [3, 3, 3, 0, 3]


def test_no_link_or_stored_path_leads_out_of_the_home(verb, home, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "log.txt").write_text("mine")
    case = made.case()
    case.artifacts = [str(outside / "log.txt")]
    old, moved, _ = night(home, 0, case), night(home, 1), night(home, 2)
    (old / "cases" / "linked").symlink_to(outside)
    (case_folder(old, case.id) / "linked.txt").symlink_to(outside / "log.txt")
    (old / "pruned").symlink_to(outside / "made")
    (home / "builds").symlink_to(outside)
    (outside / "a.log").write_text("mine")
    moved.symlink_to(moved.rename(outside / moved.name))
    Archive(home).summaries()
    before = files_in(outside)
    assert "Removed 3 files" in verb(*ALL, OFF).out and files_in(outside) == before


def test_old_build_logs_and_downloads_go_but_not_the_cached_history(verb, home):
    night(home, 0)
    going = ["builds/abc.log", "cache/store/1-sweep.json", "cache/store/1-samples.bin"]
    staying = [f"builds/{'0' * 10}.log", "cache/store/1-summary.json.gz", "repro/a/issue.md"]
    going.append(f"cache/store/1-{ABRIDGED}")
    staying.append(f"cache/ours-{ABRIDGED}")
    for name in [*going, *staying, "builds/new.log"]:
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text("x")
        os.utime(home / name, (0, 2**32 if "new" in name else 0))
    assert "Removed 4 files" in verb("prune", "--yes", OFF).out
    assert not any((home / name).exists() for name in going)


@pytest.mark.slow
def test_an_old_sweeps_abridged_history_goes(verb, home, store):
    old, last = night(home, 0), night(home, 1)
    for folder in (old, last):
        (folder / ABRIDGED).write_text("x")
        MlflowStore(store).upload(folder)
    assert verb(*ALL).code == 0
    assert [(folder / ABRIDGED).exists() for folder in (old, last)] == [False, True]
    assert [ABRIDGED in in_mlflow(store, folder) for folder in (old, last)] == [False, True]


@pytest.mark.slow
def test_mlflow_keeps_its_numbers_and_what_it_lacks_stays_here(verb, home, store, monkeypatch):
    old, behind, owed = (night(home, day, to=store) for day in range(3))
    unsent, theirs = night(home, 3), night(home, 4, meant_for="theirs")
    last = night(home, 5, to=store)
    (behind / "report.html").write_text("written after the upload")
    Outbox(Tracking.locate("sqlite:///other.db", "kernels", home)).add(owed)
    (run,) = stored.cases_once(store, old.name).values()
    (local_folder(run.info.artifact_uri) / "my notes.txt").write_text("mine")

    # A copy's database still names the original's files.
    before = files_in(home / "mlartifacts")
    monkeypatch.setenv("ORCHESTRATOR_HOME", str(shutil.copytree(home, home.with_name("copy"))))
    assert "in another place" in verb(*ALL).out and files_in(home / "mlartifacts") == before
    monkeypatch.delenv("ORCHESTRATOR_HOME")

    assert "Would remove 6 files (6.00 KiB)" in verb(*ALL[:-1]).out
    assert files_in(home / "mlartifacts") == before

    def ctrl_c(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:  # after MLflow's files, and before ours
        patch.setattr("orchestrator.workflows.prune._remove", ctrl_c)
        assert verb(*ALL).code == 130
    done = verb(*ALL)
    assert done.code == 0 and "3 sweeps, not yet whole in MLflow" in done.out
    assert left(old, behind, owed, unsent, theirs, last) == [0, 3, 3, 3, 3, 3]
    kept = {"result.json", "packages.txt", "sweep.json", "summary.json.gz", "my notes.txt"}
    assert in_mlflow(store, old) == kept and in_mlflow(store, owed) >= PRUNABLE
    assert "report was pruned" in stored.parent(store, old.name).data.tags["mlflow.note.content"]


@pytest.mark.slow
def test_a_server_is_pruned_from_a_new_machine_and_sync_puts_nothing_back(
    verb, home, tracking, no_children, monkeypatch
):
    monkeypatch.setattr(pruning, "ChildProcess", InThisProcess)
    words = (f"tracking.uri={tracking.uri}", f"tracking.experiment={tracking.experiment}")
    case = made.case()
    case.trials[0].samples["latency_us"] = [100 + n / 1000 for n in range(50)]
    old, last = night(home, 0, case, to=tracking), night(home, 1, to=tracking)
    with monkeypatch.context() as patch:
        patch.setenv("ORCHESTRATOR_HOME", str(Path("a new pod").absolute()))
        assert f"{old.name}: 3 files (6.00 KiB) in MLflow" in verb(*ALL, *words).out
        (read,) = verb("report", old.name, "--json", *words).json["cases"]
        assert read["trials"][0]["samples"] == case.trials[0].samples

    (old / "trends.json").write_text("{}")  # any change would have it uploaded again
    assert "Uploaded 0 runs" in verb("sync", *words).out
    assert not in_mlflow(tracking, old) & PRUNABLE and in_mlflow(tracking, last) >= PRUNABLE
    assert f"{old.name}: 3 files (6.00 KiB) here" in verb(*ALL, *words).out


@pytest.mark.slow
def test_what_a_failure_of_mlflow_left_goes_the_next_time(verb, home, store, monkeypatch):
    first, second, _ = (night(home, day, to=store) for day in range(3))

    def refuse(*_):
        raise PermissionError("403")

    with monkeypatch.context() as patch:
        patch.setattr(LocalArtifactRepository, "delete_artifacts", refuse)
        done = verb(*ALL)
    assert done.code == 3 and "403" in done.err and in_mlflow(store, second) >= PRUNABLE
    assert verb(*ALL).code == 0 and left(first, second) == [0, 0]
    assert not (in_mlflow(store, first) | in_mlflow(store, second)) & PRUNABLE


@pytest.mark.slow
def test_the_files_of_deleted_runs_go_too(verb, home, store):
    first, second, last = (night(home, day, to=store) for day in range(3))
    (case,) = stored.cases_once(store, second.name).values()
    parent = stored.parent(store, first.name)
    for run in (parent, case):
        stored.client_of(store.uri).delete_run(run.info.run_id)
    # As when it was deleted while the sweep ran.
    (home / "mlartifacts" / parent.info.run_id / "artifacts" / "sweep.json").unlink()
    done = verb(*ALL)
    assert done.code == 0 and "not yet whole" not in done.out
    assert left(first, second, last, home / "mlartifacts") == [0, 0, 3, 3]


@pytest.mark.slow
def test_a_store_of_the_release_opens_whole_after_it(verb, home, no_children, monkeypatch):
    monkeypatch.setattr(pruning, "ChildProcess", InThisProcess)
    folders = sweep_folders(unpack(home))
    sweeps = list(map(read_sweep, folders))
    assert verb("sync").code == 0  # its journals were made anonymous after their upload
    done = verb(*ALL)
    assert done.code == 0 and "Removed" in done.out and "sync" not in done.out
    assert list(map(read_sweep, folders)) == sweeps
    shutil.rmtree(home / "sweeps")
    in_store = Archive(home, MlflowRemote(Tracking.locate(None, "kernels", home)))
    assert list(in_store.sweeps([folder.name for folder in folders])) == sweeps
