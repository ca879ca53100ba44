"""What a command reads does not grow with the history, at home or on a machine that has nothing."""

import math
import shutil
from dataclasses import replace

import pytest

from orchestrator.cli.main import main
from orchestrator.model.notes import Acceptance, Pin
from orchestrator.model.results import Speedup
from orchestrator.model.summary import GIT_MISSING, summary_of
from orchestrator.store import summaries
from orchestrator.store.abridged import ABRIDGED
from orchestrator.store.archive import Archive
from orchestrator.store.folders import sweep_folders
from orchestrator.store.journal import Journal
from orchestrator.store.reading import read_sweep
from orchestrator.tracking import download
from orchestrator.tracking.location import Tracking
from orchestrator.tracking.mlflow_store import MlflowStore
from orchestrator.tracking.remote import MlflowArchive
from orchestrator_backends.common.redact import Redactor
from tests.judge.test_abridgement import shorter  # noqa: F401
from tests.store import made


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORCHESTRATOR_HOME", str(tmp_path / "home"))
    monkeypatch.setattr("os.fsync", lambda _: None)
    return tmp_path / "home"


def grow(home, nights):
    for day in range(len(sweep_folders(home)), nights):
        case = made.case()
        case.dependencies = {"code": "1"}
        folder = made.sweep(home, day, [case], [made.row(case, "same", 0.0)])
    return folder


def calls(monkeypatch, module, name):
    found, real = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: found.append(given) or real(*given))
    return found


def readings(sweeps):
    return sum(len(sweep.readings) for sweep in sweeps)


def test_commands_parse_as_few_summaries_of_a_long_history(home, monkeypatch):
    commands = (
        ["compare", "latest~1", "latest"],
        ["report", "--html", "report.html"],
        ["list", "--last", "3"],
        ["baseline", "latest", "--name", "v1", "--who", "me"],
    )
    parsed, counts = calls(monkeypatch, summaries, "decode"), []
    for nights in (15, 45):
        MlflowArchive(home, None).renew_abridged(grow(home, nights).name)
        counts.append([])
        for words in commands:
            parsed.clear()
            assert main([*words, "tracking=off"]) == 0
            counts[-1].append(len(parsed))
    assert counts[0] == counts[1] and max(counts[1]) < 15


@pytest.mark.parametrize("event", ["damaged", "resumed", "late", "deleted", "unaccepted"])
def test_a_file_that_no_longer_fits_is_passed_over_and_made_again(home, event):
    newest = grow(home, 20)
    old = sweep_folders(home)[8]
    if event == "late":
        shutil.move(old, home / "away")
    elif event == "unaccepted":
        Archive(home).add(Acceptance(old.name, {made.case().id: ["latency_us"]}, "me", "", 1.0))
    Archive(home).renew_abridged(newest.name)
    assert readings(Archive(home).abridged(math.inf)) < 15
    if event == "damaged":
        (file,) = home.glob(f"cache/*{ABRIDGED}")
        file.write_bytes(file.read_bytes()[:-9])
    elif event == "resumed":
        journal = Journal.reopen(old, Redactor())
        made.add(journal, made.case(status="wrong"))
        journal.finish()
    elif event == "late":
        shutil.move(home / "away", old)
    elif event == "unaccepted":
        shutil.rmtree(home / "notes")
    else:
        shutil.rmtree(old)
    whole = [summary_of(read_sweep(folder)) for folder in sweep_folders(home)]
    assert Archive(home).abridged(math.inf) == whole
    Archive(home).renew_abridged(newest.name)
    assert readings(Archive(home).abridged(math.inf)) < 15


def test_a_pinned_sweep_is_whole_and_so_is_all_before_an_old_one(home):
    Archive(home).renew_abridged(grow(home, 20).name)
    archive = Archive(home)
    old = archive.abridged(math.inf)[8]
    assert not old.readings and readings(archive.abridged(old.order)) == 9
    archive.add(Pin("baseline", old.sweep_id, "me", 1.0))
    assert archive.abridged(math.inf)[8].readings


def test_compare_reads_an_old_night_without_git_once_it_is_accepted(home):
    for day in range(20):
        newest = made.sweep(home, day, environment={GIT_MISSING: "true"})
    archive = Archive(home)
    archive.renew_abridged(newest.name)
    old = Archive(home).recent(math.inf)[8]
    assert not old.readings
    archive.add(Acceptance(old.sweep_id, {made.case().id: ["latency_us"]}, "me", "", 1.0))
    assert Archive(home).recent(math.inf)[8].readings


def test_the_night_of_a_lead_that_is_still_reused_stays(home):
    measured = grow(home, 9).name
    lead = Speedup(2.0, 1.9, 2.1, 10, measured, baseline_id=made.case().id)
    for day in range(9, 20):
        cases = [made.case(), made.case("fused")]
        for case in cases:
            case.dependencies = {"code": "1"}
        cases[1].baseline_id, cases[1].against_baseline = lead.baseline_id, replace(lead, lead=lead)
        newest = made.sweep(home, day, cases, [made.row(case, "same", 0.0) for case in cases])
    Archive(home).renew_abridged(newest.name)
    before, then = Archive(home).abridged(math.inf)[7:9]
    assert not before.readings and list(then.readings) == [lead.baseline_id]


@pytest.mark.usefixtures("no_children")
def test_a_new_machine_downloads_only_what_judging_needs(home, database_file, monkeypatch):
    monkeypatch.setattr(download, "_WORTH_ABRIDGED", 5)
    tracking = Tracking.locate(f"sqlite:///{database_file}", "kernels", home)
    newest, store = grow(home, 18), MlflowStore(tracking)
    monkeypatch.setattr(store, "_put_cases", lambda *_: None)  # history reads no case's run
    for folder in sweep_folders(home)[:-1]:
        store.upload(folder)
    MlflowArchive(home, tracking).renew_abridged(newest.name)
    store.upload(newest)
    downloads = calls(monkeypatch, download, "_content")
    there = MlflowArchive(home.with_name("pod"), tracking)
    assert there.abridged(math.inf) == MlflowArchive(home, tracking).abridged(math.inf)
    assert [name for _, _, name in downloads] == [ABRIDGED] + [summaries.SUMMARY] * 9
    assert there.summaries() == Archive(home).summaries() and not there.warnings
