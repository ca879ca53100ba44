"""What a fast case takes on disk at 10 trials, in the home and the default store together.

scripts/bench_disk.py measures the same on live sweeps.
"""

import contextlib
import json
import random
import shutil
import sqlite3
from dataclasses import replace

import pytest

from orchestrator.store.archive import Archive
from orchestrator.store.reading import read_sweep
from orchestrator.tracking.location import Tracking
from orchestrator.tracking.mlflow_store import MlflowStore
from orchestrator.tracking.remote import MlflowRemote
from orchestrator.workflows.outputs import store_report, store_trends
from orchestrator.workflows.request import Listener
from tests.store import made
from tests.support import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_children")]

# A live sweep's, of `x + y` on a busy CPU.
RECORDED = ROOT / "tests" / "data" / "format2"
# The database grows by pages, in an order that its random ids decide, so its rows are counted.
# This is its growth over many cases, by their rows.
ROW_BYTES = 230
TABLES = ("runs", "tags", "params", "metrics", "latest_metrics")


def stored_night(home, count):
    """The recorded sweep with this many cases, each with its samples in another order."""
    recorded, cases, rows = read_sweep(RECORDED), [], []
    for n in range(count):
        case = read_sweep(RECORDED).cases[0]
        ids = {"id": f"trivial/add/n={n}/cpu", "shape": {"n": n}}
        rows += [replace(row, **ids) for row in recorded.judgement.comparisons]
        for trial in case.trials:
            random.Random(n).shuffle(trial.samples["latency_us"])
        cases.append(replace(case, **ids))
    journal = made.begin(home, 0, cases, environment=recorded.environment)
    made.add(journal, *cases, packages=recorded.packages[cases[0].environment["packages"]])
    journal.add_judgement(replace(recorded.judgement, comparisons=rows))
    journal.finish()
    sweep = read_sweep(journal.folder)
    store_report(journal.folder, sweep, Archive(home), Listener())
    store_trends(journal.folder, sweep, Archive(home), ["main"])
    MlflowStore(Tracking.locate(None, "kernels", home)).upload(journal.folder)
    return sweep


def size(home):
    files = {file.stat().st_ino: file for file in home.rglob("*") if file.is_file()}
    with contextlib.closing(sqlite3.connect(home / "mlflow.db")) as database:
        rows = sum(database.execute(f"SELECT COUNT(*) FROM {t}").fetchone()[0] for t in TABLES)
    others = [file for file in files.values() if not file.name.startswith("mlflow.db")]
    return ROW_BYTES * rows + sum(file.stat().st_size for file in others)


def test_a_fast_case_takes_under_60_kb_and_loses_nothing(tmp_path, migrated_database):
    one, four = tmp_path / "one", tmp_path / "four"
    for home, count in ((one, 1), (four, 4)):
        home.mkdir()
        shutil.copy(migrated_database, home / "mlflow.db")
        sweep = stored_night(home, count)
    assert [len(trial.samples["latency_us"]) for trial in sweep.cases[0].trials] == [1000] * 10
    assert (size(four) - size(one)) / 3 < 60_000

    results = list(four.glob("mlartifacts/*/artifacts/result.json"))
    assert len(results) == 4
    for result in results:
        assert json.loads(result.read_text())["trials"][0].keys() >= {"samples", "details"}
        assert "torch==" in result.with_name("packages.txt").read_text()
    shutil.rmtree(four / "sweeps")
    store = MlflowRemote(Tracking.locate(None, "kernels", four))
    assert Archive(tmp_path / "another home", store).sweep("latest") == sweep
