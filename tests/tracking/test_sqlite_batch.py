"""A batch leaves in an SQLite store what MLflow's own client would."""

import contextlib
import math
import re
import shutil
import sqlite3
import time

import pytest

from orchestrator.tracking import mlflow_store, run_writer
from orchestrator.tracking.location import Tracking
from orchestrator.tracking.mlflow_store import MlflowStore
from orchestrator.tracking.run_writer import RunWriter
from orchestrator.tracking.sqlite_batch import SqliteBatch, has_known_tables
from tests.store import made
from tests.tracking import stored

pytestmark = pytest.mark.slow


@pytest.fixture
def store(database_file, tmp_path):
    return Tracking.locate(f"sqlite:///{database_file}", "kernels", tmp_path)


def every_row(file):
    """Of every table that names a run, less the runs' random ids and what is made of them."""
    with contextlib.closing(sqlite3.connect(file)) as database:
        names = dict(database.execute("SELECT run_uuid, name || lifecycle_stage FROM runs"))
        lines = [line for line in database.iterdump() if any(i in line for i in names)]
    lines = [re.sub(r"(?<='revision',')\w+", "", line) for line in lines]
    return sorted(re.sub("|".join(names), lambda found: names[found[0]], line) for line in lines)


def test_every_row_is_the_one_that_mlflows_client_writes(
    store, migrated_database, tmp_path, monkeypatch
):
    other = shutil.copy(migrated_database, tmp_path / "by the client.db")
    by_client = Tracking.locate(f"sqlite:///{other}", "kernels", tmp_path)
    monkeypatch.setattr(run_writer, "_RUNS_A_BATCH", 2)
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now)

    def upload_to_both():
        MlflowStore(store).upload(journal.folder)
        with monkeypatch.context() as patched:
            patched.setattr(mlflow_store, "has_known_tables", lambda _: False)
            MlflowStore(by_client).upload(journal.folder)
        assert every_row(store.database_file) == every_row(other)

    odd, plain, failing = (made.case(name) for name in ("it's ünusual", "plain", "failing"))
    journal = made.begin(tmp_path, 0, [odd, plain, failing])
    made.add(journal, odd, plain, failing)
    upload_to_both()
    remeasured = made.case("plain", latency=50.0)
    made.add(journal, remeasured, made.case("failing", status="wrong"))
    journal.add_judgement(made.judgement(made.row(remeasured, "slower", 0.2)))
    journal.finish()
    upload_to_both()
    runs = {run.data.params["variant"]: run for run in stored.runs(store, "case")}
    assert "slower" in runs["plain"].info.run_name
    assert runs["plain"].data.metrics["latency_us"] == 50
    assert (runs["failing"].info.status, runs["failing"].data.metrics) == ("FAILED", {})


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, 2**70])
def test_a_number_that_sql_lacks_is_kept_as_mlflow_keeps_it(store, value):
    from mlflow.entities import Metric

    client = stored.client_of(store.uri)
    parent = client.create_run("0")
    batch = SqliteBatch(store.database_file, parent.info)
    child = batch.create_run("0", 0, {}, "child")
    client.log_batch(parent.info.run_id, [Metric("m", value, 0, 0)])
    batch.log_batch(child.info.run_id, [Metric("m", value, 0, 0)], [], [])
    batch.commit()
    theirs, ours = (client.get_run(run.info.run_id).data.metrics for run in (parent, child))
    assert repr(ours) == repr(theirs)


def test_an_upload_that_dies_in_a_batch_is_finished_by_the_next(store, tmp_path, monkeypatch):
    folder = made.sweep(tmp_path, 0, [made.case(n=n, latency=n) for n in range(1, 5)])
    write = RunWriter.write

    def die_at_the_third(writer, run, content, *others):
        if content.params.get("shape.n") == "3":
            raise KeyboardInterrupt
        write(writer, run, content, *others)

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(RunWriter, "write", die_at_the_third)
        MlflowStore(store).upload(folder)
    MlflowStore(store).upload(folder)
    runs = stored.cases_once(store).values()
    assert sorted(run.data.metrics["latency_us"] for run in runs) == [1, 2, 3, 4]
    assert {run.info.status for run in runs} == {"FINISHED"}
    assert len(list((tmp_path / "mlartifacts").iterdir())) == 5


def test_a_store_with_other_columns_is_left_to_the_client(store, tmp_path, monkeypatch):
    assert has_known_tables(store.database_file)
    with contextlib.closing(sqlite3.connect(store.database_file)) as database:
        database.execute("ALTER TABLE runs ADD COLUMN of_a_later_mlflow TEXT")
    monkeypatch.delattr(SqliteBatch, "commit")
    MlflowStore(store).upload(made.sweep(tmp_path, 0))
    (run,) = stored.runs(store, "case")
    assert run.data.metrics["latency_us"] == 100
