"""Stores that are managed, partly broken or strict, on a real database file."""

import sys
from dataclasses import replace

import pytest
from filelock import FileLock

from orchestrator.errors import UsageError
from orchestrator.model.notes import Pin
from orchestrator.store.archive import Archive
from orchestrator.tracking import mlflow_store, remote, uploader
from orchestrator.tracking.child import ChildProcess, StoreError, describe_failure
from orchestrator.tracking.links import Links
from orchestrator.tracking.location import Tracking
from orchestrator.tracking.mlflow_store import MlflowStore
from orchestrator.tracking.outbox import Outbox
from orchestrator.tracking.remote import MlflowRemote
from orchestrator.tracking.uploader import UploadResult, catch_up
from tests.store import made
from tests.tracking import stored
from tests.tracking.children import GLOBAL_URI, Uri

SAGEMAKER = "arn:aws:sagemaker:eu-west-3:000000000000:mlflow-tracking-server/kernels"


@pytest.fixture
def store(database_file, tmp_path, no_children):
    return Tracking.locate(f"sqlite:///{database_file}", "kernels", tmp_path)


@pytest.mark.slow
def test_mlflows_own_uri_is_the_one_that_was_given(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/another.db")
    tracking = Tracking.locate(f"sqlite:///{tmp_path}/given.db", "kernels", tmp_path)
    assert ChildProcess(GLOBAL_URI, tracking, Uri()).answer(600).text == tracking.uri


def test_databricks_needs_a_path_for_a_name(tmp_path):
    with pytest.raises(UsageError, match="=/Shared/kernels"):
        Tracking.locate("databricks://profile", "kernels", tmp_path)


def test_sagemaker_without_its_plugin_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "sagemaker_mlflow", None)
    tracking = Tracking.locate(SAGEMAKER, "kernels", tmp_path)
    assert "`sagemaker` extra" in describe_failure(ValueError("unsupported URI"), tracking)


@pytest.mark.slow
@pytest.mark.parametrize("uri", ["databricks", SAGEMAKER])
def test_ui_makes_no_link_of_a_uri_that_is_no_address(verb, monkeypatch, uri):
    monkeypatch.setattr("orchestrator.workflows.ui.upload_now", lambda *_: UploadResult("1", "a"))
    done = verb("ui", f"tracking.uri={uri}", "tracking.experiment=/Shared/kernels")
    assert done.code == 0 and "'/Shared/kernels'" in done.out and "#/" not in done.out


def test_a_workspace_is_in_links_and_has_its_own_cache(tmp_path, monkeypatch):
    tracking = Tracking.locate("http://mlflow.example", "kernels", tmp_path)
    default = tracking.key
    monkeypatch.setenv("MLFLOW_WORKSPACE", "our-team")
    assert "?workspace=our-team&" in Links("1").run("a")
    assert tracking.key != default


@pytest.mark.slow
def test_numbers_are_stored_when_files_cannot_be_and_the_files_follow(store, tmp_path, monkeypatch):
    from mlflow import MlflowClient

    folder = made.sweep(tmp_path, 0, [made.case("a"), made.case("b")])
    Outbox(store).add(folder)
    client, sent = stored.client_of(store.uri), []
    client.create_experiment(store.experiment, "s3://bucket/runs")
    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(ModuleNotFoundError) as raised:
        MlflowStore(store).upload(folder)
    assert "`s3` extra" in describe_failure(raised.value, store)
    runs = stored.cases_once(store).values()
    found = [(run.info.status, run.data.metrics["latency_us"]) for run in runs]
    assert found == 2 * [("FINISHED", 100)]
    assert "revision" not in stored.parent(store).data.tags  # so nobody looks for its files

    monkeypatch.setattr(MlflowClient, "log_artifact", lambda _, run, file: sent.append(run))
    assert catch_up(store).startswith("Uploaded 1 earlier sweep")
    assert len(set(sent)) == 3 and len(stored.cases_once(store)) == 2


@pytest.mark.slow
def test_a_user_who_may_not_delete_can_still_replace_a_run(store, tmp_path, monkeypatch):
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException

    def refuse(*_):
        raise MlflowException("Permission denied")

    monkeypatch.setattr(MlflowClient, "delete_run", refuse)
    journal = made.begin(tmp_path, 0, [made.case()])
    for status in ("ok", "wrong", "wrong"):
        made.add(journal, made.case(status=status))
        MlflowStore(store).upload(journal.folder)
    journal.close()
    (run,) = stored.runs(store, "case")
    assert (run.info.status, run.data.metrics) == ("FAILED", {})


@pytest.mark.slow
def test_a_verdict_that_was_uploaded_early_waits_for_what_its_driver_adds(store, tmp_path):
    journal = made.begin(tmp_path, 0, [made.case()])
    Outbox(store).add(journal.folder)
    journal.mark_finished()
    MlflowStore(store).upload(journal.folder)
    journal.close()
    assert Outbox(store).waiting() == ([journal.folder], [])


@pytest.mark.slow
def test_a_stuck_uploader_holds_back_only_its_own_sweep_and_not_for_ever(store, tmp_path):
    held, free = (made.sweep(tmp_path, day) for day in range(2))
    Outbox(store).add(held, free)
    with FileLock(held / "upload.lock"), pytest.MonkeyPatch.context() as patched:
        patched.setattr(mlflow_store, "_LOCK_WAIT_S", 0.5)
        assert f"another process has been uploading sweep {held.name}" in catch_up(store)
    assert Outbox(store).waiting() == ([held], [])


@pytest.mark.slow
def test_only_what_was_meant_for_a_store_is_caught_up_with(store, tmp_path, monkeypatch):
    def down(*_, **__):
        raise StoreError("it is down")

    pinned, private, damaged = (made.sweep(tmp_path, day) for day in range(3))
    Outbox(replace(store, uri="sqlite:////private.db")).add(private)
    Outbox(store).add(damaged)
    monkeypatch.setattr(remote, "upload_now", down)
    assert Archive(tmp_path, MlflowRemote(store)).add(Pin("a", pinned.name, "Ada", 1))
    (damaged / "journal.jsonl").write_text("{\n")
    with monkeypatch.context() as patched:
        patched.setattr(uploader, "ChildProcess", down)
        assert "still lacks" in catch_up(store)
    assert damaged.name in catch_up(store)
    assert stored.parent(store).data.tags["sweep_id"] == pinned.name
    assert len(stored.runs(store, "note")) == 1
    assert catch_up(store) is None


@pytest.mark.slow
def test_a_night_that_the_store_refuses_holds_back_no_other(store, tmp_path, monkeypatch):
    from mlflow import MlflowClient

    refused, later = (made.sweep(tmp_path, day) for day in range(2))
    Outbox(store).add(refused, later)

    def log_artifact(client, run_id, file):
        if client.get_run(run_id).data.tags["sweep_id"] == refused.name:
            raise OSError("413 Request Entity Too Large")

    monkeypatch.setattr(MlflowClient, "log_artifact", log_artifact)
    monkeypatch.setattr("orchestrator.tracking.run_writer.local_folder", lambda uri: None)
    with pytest.raises(OSError, match="413"):  # in a child, it would be the line for the terminal
        catch_up(store)
    assert Outbox(store).waiting() == ([refused], [])
