"""From journals to a real server on PostgreSQL, and back to a second machine."""

import contextlib
import gzip
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from orchestrator.errors import UsageError
from orchestrator.model.notes import Acceptance, Pin
from orchestrator.store.archive import Archive
from orchestrator.store.journal import Journal
from orchestrator.store.notes import note_files
from orchestrator.store.reading import read_sweep
from orchestrator.tracking import download
from orchestrator.tracking.child import check_server
from orchestrator.tracking.location import Tracking
from orchestrator.tracking.mlflow_store import MlflowStore
from orchestrator.tracking.outbox import Outbox
from orchestrator.tracking.remote import MlflowRemote
from orchestrator.tracking.uploader import Uploader, catch_up, upload_now
from orchestrator_backends.common.redact import Redactor
from tests.store import made
from tests.support import orchestrate
from tests.tracking import stored

pytestmark = pytest.mark.slow
# Only for a server that is hung, where a longer wait changes nothing.
SOON = partial(check_server, wait_s=0.2)


@pytest.fixture
def home(tracking):
    return Path(tracking.home)


def upload(tracking, *folders):
    """Returns how many runs were written."""
    store = MlflowStore(tracking)
    for folder in folders:
        store.upload(folder)
    return store.written


def test_a_case_recorded_again_is_one_run_with_the_final_values(tracking, home):
    rechecked, retried = made.case("rechecked"), made.case("retried", status="lost")
    journal = made.begin(home, 0, [rechecked, retried])
    made.add(journal, rechecked, retried)
    upload(tracking, journal.folder)
    assert stored.parent(tracking).info.status == "RUNNING"
    made.add(journal, made.case("rechecked", 90.0), made.case("retried", 5.0))
    journal.add_judgement(made.judgement(made.row(rechecked, "slower", 0.25)))
    journal.finish()
    assert (upload(tracking, journal.folder), upload(tracking, journal.folder)) == (3, 0)
    first, second = (stored.cases_once(tracking)[case.id] for case in (rechecked, retried))
    assert first.data.metrics.items() >= {"latency_us": 90, "change_pct.latency_us": 25}.items()
    assert first.data.tags["verdict"] == "slower"
    assert (second.info.status, second.data.metrics["latency_us"]) == ("FINISHED", 5)
    assert "reason" not in second.data.tags
    result = stored.client_of(tracking.uri).download_artifacts(second.info.run_id, "result.json")
    assert json.loads(Path(result).read_text())["status"] == "ok"
    assert json.loads(Path(result).read_text())["format"] == 2


def test_a_case_that_fails_when_run_again_keeps_no_number(tracking, home):
    journal = made.begin(home, 0, [made.case()])
    for status in ("ok", "wrong", "wrong"):
        made.add(journal, made.case(status=status))
        upload(tracking, journal.folder)
    (run,) = stored.runs(tracking, "case")
    assert (run.info.status, run.data.metrics) == ("FAILED", {})


@pytest.mark.usefixtures("no_children")
def test_the_parent_follows_a_sweep_that_stops_and_resumes(tracking, home, tmp_path):
    done, left = made.case("done"), made.case("left")
    journal = made.begin(home, 0, [done, left])
    made.add(journal, done)

    def status():
        upload(tracking, journal.folder)
        return stored.parent(tracking).info.status

    def seen_elsewhere():
        return (
            Archive(tmp_path / "other", MlflowRemote(tracking))
            .resolve("latest")
            .readings[left.id]
            .status
        )

    Outbox(tracking).add(journal.folder)
    assert (status(), catch_up(tracking)) == ("RUNNING", None)
    journal.close()
    assert catch_up(tracking).startswith("Uploaded 1 earlier sweep")
    assert (stored.parent(tracking).info.status, seen_elsewhere()) == ("KILLED", "planned")
    journal = Journal.reopen(journal.folder, Redactor())
    assert status() == "RUNNING"
    made.add(journal, left)
    journal.finish()
    assert (status(), seen_elsewhere()) == ("FINISHED", "ok")
    assert stored.parent(tracking).data.metrics == {"cases.ok": 2, "cases.planned": 0}


def test_a_late_duplicate_goes_and_what_a_person_deleted_stays_deleted(tracking, home):
    folder = made.sweep(home, 0, [made.case("a"), made.case("b")])
    upload(tracking, folder)
    client, (kept, deleted) = stored.client_of(tracking.uri), stored.runs(tracking, "case")
    client.delete_run(deleted.info.run_id)
    tags = {key: value for key, value in kept.data.tags.items() if key != "revision"}
    client.create_run(kept.info.experiment_id, tags=tags)
    upload(tracking, folder)
    assert [run.info.run_id for run in stored.runs(tracking, "case")] == [kept.info.run_id]


def test_any_text_can_be_stored(tracking, home):
    odd = made.case("a'b\"`é\0\udcff" + "x" * 9000, status="crashed")
    odd.shape, odd.reason = {"a b=[c]/../%": "\0"}, "\0\udcff" * 9000
    rows = [made.row(replace(odd, id=f"{odd.id}{n}"), "broken", metric="status") for n in range(50)]
    assert upload(tracking, made.sweep(home, 0, [odd], rows)) == 2
    (run,) = stored.runs(tracking, "case")
    assert max(len(value.encode()) for value in run.data.params.values()) == 500
    assert "more." in stored.parent(tracking).data.tags["mlflow.note.content"]


@pytest.mark.usefixtures("no_children")
def test_a_second_machine_sees_it_all_and_keeps_it_through_an_outage(
    tracking, home, tmp_path, server, monkeypatch
):
    old, new, side, future = (
        made.sweep(home, day, kind="ab" if day == 2 else "sweep") for day in range(4)
    )
    upload(tracking, old, new, side, future)
    upload(replace(tracking, experiment="another"), made.sweep(home, 9))
    (tmp_path / "summary.json.gz").write_bytes(gzip.compress(b'{"format": 2}'))
    newest = stored.runs(tracking, "sweep")[0].info.run_id
    stored.client_of(tracking.uri).log_artifact(newest, str(tmp_path / "summary.json.gz"))
    accepted = Acceptance(new.name, {"k": ["latency_us"]}, "Ada", "new tiling", 4.0)
    for record in (
        Pin("a", old.name, "Ada", 1),
        Pin("b", old.name, "Ada", 2),
        Pin("b", None, "Bo", 3),
    ):
        Archive(home, None).add(record)
    assert Archive(home, MlflowRemote(tracking)).add(accepted) is None
    for _ in range(2):
        MlflowStore(tracking).upload_notes(note_files(home))
    assert len(stored.runs(tracking, "note")) == 4

    there = Archive(tmp_path / "other", MlflowRemote(tracking))
    assert there.summaries() == Archive(home, None).summaries()[:3]
    assert future.name in there.warnings[0] and "newer version" in there.warnings[0]
    with pytest.raises(UsageError, match="newer version"):
        there.resolve(future.name)
    assert (list(there.pins()), there.acceptances()) == (["a"], [accepted])
    assert there.sweep("a") == read_sweep(old)
    monkeypatch.setattr(download, "check_server", SOON)
    with server.hung():
        later = Archive(tmp_path / "other", MlflowRemote(tracking))
        assert (later.summaries(), later.pins()) == (there.summaries(), there.pins())
    assert "no answer" in later.warnings[0]


@pytest.mark.usefixtures("no_children")
def test_a_database_file_is_history_without_its_journals(tmp_path, database_file):
    tracking = Tracking.locate(f"sqlite:///{database_file}", "kernels", tmp_path)
    folder = made.sweep(tmp_path, 0)
    assert Archive(tmp_path, MlflowRemote(tracking)).add(Pin("a", folder.name, "Ada", 1)) is None
    expected = Archive(tmp_path, None).resolve("a")
    shutil.rmtree(folder)
    shutil.rmtree(tmp_path / "notes")
    assert Archive(tmp_path, MlflowRemote(tracking)).resolve("a") == expected


def test_sync_through_a_read_only_store_and_past_a_damaged_journal(tracking, home, database):
    words = ("sync", f"tracking.uri={tracking.uri}", f"tracking.experiment={tracking.experiment}")
    (made.sweep(home, 0) / "journal.jsonl").write_text("{\n")
    made.sweep(home, 1)
    made.sweep(home, 2, meant_for="another")
    with database.read_only():
        refused = orchestrate(home.parent, *words)
    assert refused.code == 3 and "Nothing is lost" in refused.err
    result = orchestrate(home.parent, *words)
    assert result.code == 2 and "does not start with a sweep" in result.err
    assert "Uploaded 2 runs" in result.out and "'another'" in result.out
    assert len(stored.cases_once(tracking)) == 1


def test_a_hung_server_is_left_behind_and_caught_up_with(tracking, home, server, monkeypatch):
    monkeypatch.setattr("orchestrator.tracking.uploader.check_server", SOON)
    journal = made.begin(home, 0, [made.case()])
    with server.hung(), contextlib.closing(Uploader(tracking, journal.folder)) as uploader:
        made.add(journal, made.case())
        journal.finish()
        assert "no answer" in uploader.finish(1).error
    upload(tracking, journal.folder)
    assert len(stored.cases_once(tracking)) == 1


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_two_sweeps_start_at_once_on_a_new_database(tmp_path, request, kind):
    uri = f"sqlite:///{tmp_path}/new.db"
    if kind == "postgresql":
        database = request.getfixturevalue("database")
        database.execute("CREATE DATABASE new")
        uri = database.uri("new")
    tracking = Tracking.locate(uri, "kernels", tmp_path)
    folders = [made.sweep(tmp_path / f"home{day}", day) for day in range(2)]
    with ThreadPoolExecutor() as pool:
        receipts = list(pool.map(lambda folder: upload_now(tracking, [folder], []), folders))
    assert [uploaded.written for uploaded in receipts] == [2, 2]
    assert receipts[0].experiment_id == receipts[1].experiment_id


def test_an_ab_is_stored_apart_and_links_its_two_sides(tracking, home):
    base = made.sweep(home, 0, kind="ab", environment={"side": "base"})
    head = made.begin(home, 1, [made.case()], kind="ab", environment={"side": "head"})
    made.add(head, made.case())
    judgement = made.judgement(replace(made.row(made.case(), "same", 0.01), base=99, head=100))
    judgement.base.sweep_id = base.name
    head.add_judgement(judgement)
    head.finish()
    upload(tracking, base, head.folder)
    sides = {run.data.params["side"]: run for run in stored.runs(tracking, "ab_case")}
    store = MlflowStore(tracking)
    assert sides["head"].info.run_id in store.worst_change(read_sweep(head.folder))
    assert store.newest("ab").data.tags["sweep_id"] == head.folder.name
    assert sides["head"].data.metrics["before.latency_us"] == 99
    assert stored.runs(tracking, "case") == stored.runs(tracking, "sweep") == []


def test_only_a_metric_that_needs_attention_gets_all_its_keys(tracking, home):
    journal = made.begin(home, 0, [made.case()])
    made.add(journal, made.case())
    verdicts = {"latency_us": "same", "startup_us": "same", "wall_us": "same", "mean_us": "faster"}
    row = replace(made.row(made.case(), "same", 0.01), base=99, head=100)
    rows = [replace(row, metric=metric, verdict=verdict) for metric, verdict in verdicts.items()]
    journal.add_judgement(made.judgement(*rows))
    journal.finish()
    upload(tracking, journal.folder)
    (run,) = stored.runs(tracking, "case")

    def having(prefix):
        return {metric for metric in verdicts if f"{prefix}.{metric}" in run.data.metrics}

    assert having("before") == having("before_after") == {"latency_us", "mean_us"}
    assert (having("after"), having("change_pct")) == ({*verdicts} - {"wall_us"}, {*verdicts})


def test_a_verdict_leaves_no_number_of_a_rejected_measurement_or_an_earlier_verdict(tracking, home):
    case = made.case(latency=200.0)
    journal = made.begin(home, 0, [case])
    made.add(journal, case)
    upload(tracking, journal.folder)
    made.add(journal, replace(case, recheck=made.case(latency=100.0).trials))
    for head in (150.0, 100.0):
        row = replace(made.row(case, "unclear", head / 100 - 1), base=100.0, head=head)
        journal.add_judgement(made.judgement(row))
        journal.finish()
        upload(tracking, journal.folder)
        journal = Journal.reopen(journal.folder, Redactor())
    journal.close()
    (run,) = stored.runs(tracking, "case")
    history = partial(stored.client_of(tracking.uri).get_metric_history, run.info.run_id)
    assert [step.value for step in history("before_after.latency_us")] == [100, 100]
    assert sorted(step.value for step in history("trial.latency_us")) == [99.9, 100, 100.1]


def test_the_views_of_a_release_are_brought_up_to_date_and_a_persons_are_kept(tracking):
    client, prefix = stored.client_of(tracking.uri), "mlflow.sharedViewState."
    theirs = json.dumps({"name": "Sweeps", "createdAt": 0, "updatedAt": 5, "state": "{}"})
    tags = {f"{prefix}cases": '{"searchFilter": ""}', f"{prefix}sweeps": theirs}
    tags["mlflow.note.content"] = "Our searchFilter"
    client.create_experiment(tracking.experiment, tags=tags)
    now = client.get_experiment(MlflowStore(tracking).experiment_id).tags
    assert "after.startup_us" in now[f"{prefix}cases"]
    assert (now[f"{prefix}sweeps"], now["mlflow.note.content"]) == (theirs, "Our searchFilter")
