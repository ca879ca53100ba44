"""Format 1 stays readable, and a newer one is refused.

The product wrote tests/data/format1, and only its paths were changed. Never write it again: a new
format gets a new folder. home/ is a state folder with a pinned sweep; a second that was torn,
resumed, found slower and broken, posted and accepted; and an `ab`. mlflow/ has files of their runs.
"""

import gzip
import json
import shutil
from pathlib import Path

import pytest

from orchestrator.cli.main import main
from orchestrator.model.results import CaseResult
from orchestrator.store import summaries
from orchestrator.store.archive import Archive
from orchestrator.store.folders import sweep_folders
from orchestrator.store.notes import note_files, read_note
from orchestrator.store.reading import read_sweep, sweep_from
from orchestrator.tracking.mlflow_store import MlflowStore
from orchestrator_backends.common import codec
from tests.support import ROOT, Result
from tests.tracking import stored

SAMPLE = ROOT / "tests" / "data" / "format1"
PINNED, SLOWER, *SIDES = (folder.name for folder in sweep_folders(SAMPLE / "home"))
NEWER = "was written by a newer version. Upgrade"


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORCHESTRATOR_HOME", str(tmp_path / "home"))
    return shutil.copytree(SAMPLE / "home", tmp_path / "home")


@pytest.fixture
def run(home, capsys):
    def run(*words, tracking=("tracking=off",)):
        return Result(main([*words, *tracking]), *capsys.readouterr())

    return run


def content(file):
    return gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()


def make_newer(*files):
    for file in files:
        newer = content(file).replace(b'"format":1', b'"format":3')
        assert newer != content(file)
        file.write_bytes(gzip.compress(newer) if file.suffix == ".gz" else newer)


def assert_holds(read, written):
    """Fields may be added, but none may be lost, renamed or changed."""
    if isinstance(written, dict):
        for key, value in written.items():
            assert_holds(read[key], value)
    elif isinstance(written, list):
        for pair in zip(read, written, strict=True):
            assert_holds(*pair)
    else:
        assert read == written


def test_a_journal_gives_the_sweep_that_was_uploaded_from_it():
    uploaded = json.loads(content(SAMPLE / "mlflow" / "sweep.json"))
    sweep = read_sweep(SAMPLE / "home" / "sweeps" / SLOWER)
    assert_holds(codec.plain(sweep), uploaded)
    assert sweep_from(uploaded, "it") == sweep
    fused, _, in_place = sweep.cases
    assert (fused.status, in_place.status, sweep.judgement.exit_code) == ("ok", "wrong", 1)
    assert fused.recheck and fused.findings and sweep.findings and sweep.packages
    assert codec.build(CaseResult, json.loads(content(SAMPLE / "mlflow" / "result.json"))) == fused


def test_a_summary_loses_nothing():
    for file in SAMPLE.rglob("summary.json.gz"):
        written = json.loads(content(file))
        summary = codec.plain(summaries.decode(file.read_bytes(), "it")[0])
        readings = [dict(zip(written["columns"], row, strict=True)) for row in written["rows"]]
        for reading in readings:
            reading["environment"] = written["environments"][reading["environment"]]
        for key in ("format", "journal", "columns", "rows", "environments"):
            del written[key]
        assert_holds(summary, written | {"readings": {r["id"]: r for r in readings}})


def test_a_note_loses_nothing():
    kinds = set()
    for file in [*note_files(SAMPLE / "home"), SAMPLE / "mlflow" / "note.json"]:
        assert_holds(json.loads((note := read_note(file)).encode()), json.loads(content(file)))
        kinds.add(note.kind)
    assert kinds == {"pin", "acceptance", "post"}


def test_the_files_make_one_history(home):
    archive = Archive(home, None)
    assert [summary.kind for summary in archive.summaries()] == ["sweep", "sweep", "ab", "ab"]
    assert archive.resolve("baseline").sweep_id == PINNED
    assert {note.sweep_id for note in archive.acceptances() + archive.posts()} == {SLOWER}
    (judgement,) = filter(None, (archive.sweep(side).judgement for side in SIDES))
    assert {judgement.base.sweep_id, judgement.head.sweep_id} == set(SIDES)
    assert archive.warnings == []


@pytest.mark.slow
def test_the_verbs_read_it(run):
    compared = run("compare", "baseline", "latest", "--json")
    verdicts = {(row["variant"], row["verdict"]) for row in compared.json["comparisons"]}
    assert compared.code == 1 and {("fused", "slower"), ("in_place", "broken")} <= verdicts
    assert run("history", "--json").json["sweeps"] == 2
    for sweep in (SLOWER, *SIDES):
        assert run("report", sweep, "--html", "report.html").code == 0
        assert "axpy/fused" in Path("report.html").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "code"),
    [
        (["compare", PINNED, SLOWER], 2),
        (["compare", "baseline", "latest"], 2),
        (["report", "--html", "report.html"], 2),
        (["baseline"], 2),
        (["report", SLOWER, "--html", "report.html"], 2),
        (["baseline", SLOWER], 2),
        (["accept", SLOWER, "--why", "meant"], 2),
        (["resume", SLOWER], 2),
        (["resume"], 2),
        (["history"], 0),
    ],
    ids=str,
)
def test_a_newer_sweep_is_named_and_left_as_it_is(home, run, words, code):
    files = [home / "sweeps" / SLOWER / name for name in ("journal.jsonl", "summary.json.gz")]
    make_newer(*files)
    before = list(map(content, files))
    done = run(*words)
    assert done.code == code and f"{files[0]} {NEWER}" in done.out + done.err
    assert list(map(content, files)) == before


def test_a_newer_note_is_named_and_left_out(home, run):
    make_newer(*note_files(home))
    done = run("compare", "baseline", "latest")
    assert done.code == 2
    assert all(f"{file} {NEWER}" in done.err for file in note_files(home))


@pytest.mark.slow
@pytest.mark.usefixtures("no_children")
def test_newer_files_neither_enter_nor_leave_mlflow(home, run, tracking, monkeypatch):
    store = (f"tracking.uri={tracking.uri}", f"tracking.experiment={tracking.experiment}")
    folder = home / "sweeps" / SLOWER
    run_id = MlflowStore(tracking).upload(folder)
    (folder / "experiment.txt").unlink()
    make_newer(folder / "journal.jsonl", *note_files(home))
    done = run("sync", tracking=store)
    assert done.code == 2 and done.err.count(NEWER) == 1 + len(note_files(home))

    make_newer(newer := Path(shutil.copy(SAMPLE / "mlflow" / "sweep.json", home)))
    stored.client_of(tracking.uri).log_artifact(run_id, str(newer))
    monkeypatch.setenv("ORCHESTRATOR_HOME", str(home.with_name("another machine")))
    done = run("report", "--html", "report.html", tracking=store)
    assert done.code == 2 and f"sweep {SLOWER} in MLflow {NEWER}" in done.err
