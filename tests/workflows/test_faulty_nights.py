"""Nights with a faulty store, clock or checkout, on a scripted executor."""

import contextlib
import json
import re
import shutil
import time
from pathlib import Path

import pytest

from orchestrator.store.archive import Archive
from orchestrator.store.repositories import Checkout
from orchestrator.tracking.child import StoreError
from orchestrator.tracking.location import Tracking
from orchestrator.tracking.mlflow_store import MlflowStore
from orchestrator.tracking.remote import MlflowRemote
from orchestrator.tracking.uploader import UploadResult
from orchestrator.workflows import recorder
from tests.scripted import SPEEDS, write_project
from tests.store import made
from tests.workflows.repository import commit, git

pytestmark = pytest.mark.slow

DAY = 86400
KNOWN = "known_failures: [{case: changing, link: 'https://bugs.example/1'}]"


@pytest.fixture
def enter(tmp_path, monkeypatch, verb):
    """Goes to a project, and all projects share a home unless it is given another."""

    def go(name="a", home="home"):
        (tmp_path / name).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / name)
        monkeypatch.setenv("ORCHESTRATOR_HOME", str(tmp_path / home))
        go.folder, go.home = tmp_path / name, tmp_path / home

    go()
    return go


@pytest.fixture
def night(verb, executor, enter):
    def run(speed, *words, store="tracking=off", committed=True, **project):
        write_project(enter.folder, changing=speed, **project)
        if committed:
            commit(enter.folder, enter.folder.name)
        run.result = verb("sweep", "+kernel=nap", "backend=cpu", store, *words, "--json")
        run.id, run.judgement = run.result.json["sweep_id"], run.result.json["judgement"]
        return run.result.code

    return run


@pytest.fixture
def ask(verb):
    return lambda *words: verb(*words, "tracking=off")


@pytest.fixture
def clock(monkeypatch):
    @contextlib.contextmanager
    def moved(seconds):
        now, gmtime = time.time, time.gmtime
        with monkeypatch.context() as patched:
            patched.setattr(time, "time", lambda: now() + seconds)
            patched.setattr(time, "gmtime", lambda at=None: gmtime(at or now() + seconds))
            yield

    return moved


@pytest.fixture
def store(database_file, no_children, monkeypatch):
    """A real MLflow database, which `sync` alone writes to. Inside `down`, it cannot be read."""

    class Store:
        word = f"tracking.uri=sqlite:///{database_file}"

        @contextlib.contextmanager
        def down(self):
            def refuse(tracking):
                raise StoreError("500 Internal Server Error")

            with monkeypatch.context() as patched:
                patched.setattr("orchestrator.tracking.download.sqlite_index", refuse)
                yield

    class NoUploader:
        def __init__(self, *_): ...
        def close(self): ...
        def finish(self, cases):
            return UploadResult(error="it is left to sync")

    monkeypatch.setattr(recorder, "Uploader", NoUploader)
    return Store()


def test_an_outage_passes_no_slowdown_and_makes_none_normal(night, enter, store, verb, clock):
    word = store.word
    assert [night(1000, store=word) for _ in range(2)] == [0, 0]
    assert verb("sync", word).code == 0
    with store.down():
        assert night(1000, store=word) == 3  # another machine may have stored a gain since
        enter(home="new")
        with clock(-DAY):  # so that it would be the first night
            assert [night(3000, store=word) for _ in range(2)] == [3, 3]
    assert "Its history could not be read" in night.judgement["headline"]
    blind = night.id
    assert verb("sync", word).code == 0
    enter(home="newer")
    assert [night(3000, store=word, committed=False) for _ in range(2)] == [1, 1]
    enter(home="new")
    assert verb("resume", blind).code == 1


def test_only_a_homes_own_store_may_be_down_on_a_night_that_passes(
    night, enter, store, verb, database_file
):
    enter.home.mkdir()
    word = f"tracking.uri=sqlite:///{shutil.copy(database_file, enter.home / 'mlflow.db')}"
    night(1000, store=word)
    with store.down():
        assert [night(1000, *gate, store=word) for gate in ([], ["gate=true"])] == [0, 3]
    verb("sync", word)
    enter(home="colleague")
    assert verb("baseline", word).code == 0
    enter()
    assert night(1000, store=word) == 0
    with store.down():
        assert night(1000, store=word) == 3  # the pin may have moved since


def test_a_shared_database_that_has_gone_is_an_outage(night, store, verb, database_file, tmp_path):
    word = store.word
    assert night(1000, store=word) == 0
    away = shutil.move(database_file, tmp_path / "away")
    assert night(1000, store=word) == 3 and "has gone" in night.result.err
    refused = verb("sync", word)
    assert refused.code == 3 and not database_file.exists()
    shutil.move(away, database_file)
    assert night(1000, store=word) == 0
    database_file.unlink()
    Path(re.search(r"or delete\s+(\S+)", refused.out + refused.err)[1]).unlink()
    assert night(1000, store=word) == 0


def test_a_first_night_in_an_outage_is_better_than_no_history(night, store):
    with store.down():
        assert night(1000, store=store.word) == 3
    assert [night(3000, store=store.word) for _ in range(2)] == [1, 1]


def test_a_summary_that_mlflow_lost_is_a_gap_with_a_place(tmp_path, database_file, no_children):
    tracking = Tracking.locate(f"sqlite:///{database_file}", "kernels", tmp_path)
    folder = made.sweep(tmp_path / "theirs", 0, position=3e9, environment={"repository": "root:1"})
    MlflowStore(tracking).upload(folder)
    shutil.rmtree(folder)
    (summary,) = tmp_path.rglob("summary.json.gz")
    summary.write_bytes(b"damaged")
    archive = Archive(tmp_path / "ours", MlflowRemote(tracking))
    (gap,) = archive.gaps().sweeps
    assert (gap.order, gap.repository) == (3e9, {"root:1"}) and archive.next_position(0) > 3e9


def test_damage_counts_for_as_long_as_it_could_change_the_verdict(night, enter, ask):
    def damage(sweep_id):
        with (enter.home / "sweeps" / sweep_id / "journal.jsonl").open("a") as journal:
            journal.write("{damaged\n")

    night(1000, "experiment=true")
    damage(night.id)
    assert night(1000) == 0
    first = night.id
    assert night(3000) == 1
    damage(first)
    assert night(3000) == 3
    assert ask("accept", "--why", "meant", "case=*", "--metric", "latency_us").code == 0
    assert night(3000) == 0
    (enter.home / "notes" / "pin.json").write_text("{")
    assert night(3000) == 3


def test_a_pin_whose_sweep_is_gone_passes_nothing(night, enter, ask):
    night(1000)
    ask("baseline")
    shutil.rmtree(enter.home / "sweeps" / night.id)
    assert night(3000) == 3


def test_a_clock_a_day_back_makes_no_slowdown_normal(night, clock, ask):
    night(1000)
    with clock(-DAY):
        assert night(3000) == 1
    assert night(3000) == 1
    ask("baseline")
    with clock(-DAY):
        assert ask("baseline", "--remove").code == 0
    assert "no pin named" in ask("baseline", "--remove").err


def test_later_sweeps_come_after_one_from_a_year_ahead(night, clock, ask):
    with clock(365 * DAY):
        night(1000)
    assert night(3000) == 1
    compared = ask("compare", "latest~1", "latest", "--json").json
    assert compared["head"]["sweep_id"] == night.id
    assert [row["verdict"] for row in compared["comparisons"]] == ["slower"]
    assert ask("accept", "--why", "meant").code == 0
    assert night(3000) == 0


def test_two_repositories_have_their_own_history_and_decisions(night, enter, ask):
    night(1000)
    in_a = night.id
    ask("baseline")
    enter("b")
    assert night(3000) == 0
    assert "another MLflow experiment or repository" in ask("baseline", in_a).err
    assert "It was" not in ask("baseline").out
    assert ask("baseline", "--remove").code == 0
    assert night(9000) == 1
    ask("accept", "--why", "only in b")
    enter("a")
    assert in_a in ask("baseline", "--list").out and "only in b" not in ask("accept", "--list").out
    assert in_a in ask("baseline", "latest", "--name", "v1").out
    assert night(3000) == 1
    enter("no repository")
    compared = ask("compare", "latest~1", "latest", "--json").json
    assert compared["base"]["sweep_id"] == in_a and "Several repositories" in compared["notes"][0]


def test_sweeps_outside_git_are_by_default_only_their_own_folders(night, enter, monkeypatch):
    for name, speed, committed, code in [
        ("a", 1000, False, 0),
        ("b", 3000, True, 0),
        ("a", 3000, True, 1),  # its first commit is judged against the night before it
    ]:
        enter(name)
        monkeypatch.delenv("ORCHESTRATOR_HOME")
        assert night(speed, committed=committed) == code


def test_amending_the_first_commit_keeps_the_history(night, enter):
    night(1000)
    write_project(enter.folder, changing=3000)
    git(enter.folder, "commit", "--quiet", "--all", "--amend", "--no-edit")
    assert night(3000, committed=False) == 1


def test_clones_are_one_repository_however_they_were_made(tmp_path):
    def clone(name, origin, *options):
        git(tmp_path, "clone", "--quiet", *options, f"file://{tmp_path}/first", name)
        git(tmp_path / name, "remote", "set-url", "origin", origin)
        return Checkout(tmp_path / name)

    (tmp_path / "first").mkdir()
    commit(tmp_path / "first")
    commit(tmp_path / "first")
    checkouts = [
        Checkout(tmp_path / "first"),
        clone("whole", "git@git.example:Team/kernels.git"),
        clone("shallow", "https://ci:hunter22@git.example:443/team/kernels", "--depth=1"),
        clone("other", "https://git.example/team/other", "--depth=1"),
    ]
    ids = []
    for day, checkout in enumerate(checkouts):
        marks = {"repository": " ".join(checkout.marks)}
        ids.append(made.sweep(tmp_path, day, environment=marks).name)
        assert "hunter22" not in marks["repository"]
    seen = [[s.sweep_id for s in Archive(tmp_path, None, c).summaries()] for c in checkouts]
    assert seen == [ids[:3]] * 3 + [ids[3:]]


def test_a_sweep_with_no_marks_is_everyones_unless_its_commit_says_otherwise(tmp_path):
    for name in "abc":
        (tmp_path / name).mkdir()
    commits = [commit(tmp_path / name, name) for name in "abc"]
    environments = [{"git_commit": each, "git_branch": "main"} for each in commits[:2]]
    ids = [made.sweep(tmp_path, n, environment=e).name for n, e in enumerate([*environments, {}])]
    archives = [Archive(tmp_path, None, Checkout(tmp_path / name)) for name in "abc"]
    seen = [[summary.sweep_id for summary in archive.summaries()] for archive in archives]
    assert seen == [ids[::2], ids[1:], ids[2:]]


def test_a_rewritten_history_keeps_the_unmarked_sweeps_in_its_own_folder(tmp_path, monkeypatch):
    commit(tmp_path)
    home = tmp_path / ".orchestrator"
    monkeypatch.setenv("ORCHESTRATOR_HOME", str(home))
    old = made.sweep(home, 0, environment={"git_commit": "a" * 40, "git_branch": "main"})
    assert Archive(home, None, Checkout(tmp_path)).resolve("latest").sweep_id == old.name


def test_a_checkout_that_git_refuses_is_warned_of_and_sets_no_pace(night, monkeypatch, enter):
    write_project(enter.folder, changing=1000)
    commit(enter.folder)
    with monkeypatch.context() as patched:
        patched.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
        patched.setenv("GIT_CONFIG_NOSYSTEM", "1")
        assert [night(500, committed=False) for _ in range(2)] == [0, 0]
        assert f"safe.directory {enter.folder}" in " ".join(night.result.err.split())
    assert night(1000) == 0 and "safe.directory" not in night.result.err


def test_a_known_failure_that_fails_in_another_way_is_broken_until_accepted(night, ask):
    raises, wrong = ["crashed", "KeyError"], ["wrong", "it differs"]
    codes = [night(failure, more=KNOWN) for failure in (raises, wrong, wrong, raises, wrong)]
    assert codes == [0, 1, 1, 0, 1]
    assert [row["verdict"] for row in night.judgement["comparisons"]] == ["broken"]
    assert ask("accept", "--why", "the same bug").code == 0
    assert [night(wrong, more=KNOWN) for _ in range(2)] == [0, 0]


def test_a_secret_that_spells_a_metric_or_a_folder_changes_nothing(night, enter, verb, monkeypatch):
    monkeypatch.setenv("SORT_KEY", "latency")
    monkeypatch.setenv("POSTGRES_PASSWORD", "ubuntu")
    enter("ubuntu")
    path = f"backend.env.DATA={enter.folder}"
    assert [night(speed, path) for speed in (1000, 3000, 3000)] == [0, 1, 1]
    assert night.judgement["comparisons"][0]["metric"] == "latency_us"
    enter("elsewhere")
    assert verb("resume", night.id).code == 1


def test_a_tree_is_dirty_only_if_a_case_read_what_changed(night, enter):
    def dirty():
        stored = Archive(enter.home).resolve("latest").environment
        views = night.result.json["environment"], stored
        return {night.judgement["head"]["origin"]["dirty"], *(view["git_dirty"] for view in views)}

    write_project(enter.folder, changing=1000)
    commit(enter.folder)
    for name in ("notes.yaml", "scratch.py"):
        (enter.folder / name).write_text("later: more")
    night(1000, committed=False)
    assert dirty() == {"false"}
    night(900, committed=False)
    assert dirty() == {"true"} and SPEEDS in json.dumps(night.judgement["notes"])
