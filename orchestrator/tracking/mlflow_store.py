"""Copies sweeps and notes from this disk to MLflow. Doing so twice is harmless."""

import contextlib
import functools
import hashlib
import re
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from orchestrator.errors import UsageError
from orchestrator.model.results import Sweep
from orchestrator.model.verdicts import Comparison
from orchestrator.store.files import text_digest
from orchestrator.store.folders import JOURNAL, assign_experiment, is_running
from orchestrator.store.notes import read_note, write_note
from orchestrator.store.reading import read_sweep
from orchestrator.tracking import runs
from orchestrator.tracking.child import StoreError, show_progress
from orchestrator.tracking.client import open_client, open_experiment, save_views
from orchestrator.tracking.descriptions import describe_sweep, worst_rows
from orchestrator.tracking.index import NOTE_TAG, SWEEP_KINDS, SWEEP_TAG
from orchestrator.tracking.links import LEVEL, SIDES, Links
from orchestrator.tracking.location import Tracking
from orchestrator.tracking.outbox import Outbox
from orchestrator.tracking.run_writer import RunWriter, is_current, is_deleted, needs_writing
from orchestrator.tracking.runs import CASE_TAG, RunContent
from orchestrator.tracking.sqlite_batch import SqliteBatch, has_known_tables
from orchestrator.tracking.trends import TRENDS_FILE, Trends, read_trends
from orchestrator.tracking.views import newest_view

if TYPE_CHECKING:
    from mlflow.entities import Run

_SIDE_BY_SIDE = "side by side"
_MOST_COMMITS = 10
# Among a case's newest runs are those of pull requests and other branches.
_MOST_SEARCHED = 100
# For another process that is uploading the same sweep.
_LOCK_WAIT_S = 300


class MlflowStore:
    def __init__(self, tracking: Tracking) -> None:
        self._experiment, self._outbox = tracking.experiment, Outbox(tracking)
        self._client, self._database = open_client(tracking), tracking.database_file
        self.experiment_id = open_experiment(self._client, tracking)
        self._links = Links(self.experiment_id)
        self._runs = RunWriter(self._client, self.experiment_id)

    @property
    def written(self) -> int:
        """How many runs this has created or changed."""
        return self._runs.written

    def upload(self, folder: Path) -> str:
        """Returns the id of the sweep's run."""
        with _one_uploader(folder):
            has_driver = is_running(folder)  # first: if it has none, what is read below is final
            revision, sweep = revision_of(folder), read_sweep(folder)
            running = has_driver and not sweep.finished_at  # a search for causes only adds to it
            if not re.fullmatch(r"[\w.-]+", sweep.sweep_id) or sweep.kind not in SWEEP_KINDS:
                raise UsageError(f"{folder / JOURNAL}, line 1 is damaged. Restore it.")
            assign_experiment(folder, self._experiment)
            content = runs.sweep_run(sweep, folder)
            parent = self._stored(sweep, f"tags.kind = '{sweep.kind}'").get(None)
            parent = parent or self._runs.create(content)
            if is_deleted(parent) or runs.was_pruned(parent.data.tags, sweep.finished_at):
                self._delivered(folder)
                return str(parent.info.run_id)
            if running and parent.info.status != "RUNNING":
                self._client.update_run(parent.info.run_id, "RUNNING")
            # It is written last, so a parent that is current has all its children.
            current = not running and is_current(parent, content, revision)
            if not current or self._stored(sweep, "attributes.status = 'RUNNING'"):
                self._put_cases(sweep, folder, parent, running)
            if not current and not running:
                self._runs.write(parent, self._concluded(sweep, folder, parent, content), revision)
            if not has_driver:
                self._delivered(folder)
            return str(parent.info.run_id)

    def upload_notes(self, files: list[Path]) -> list[str]:
        """Returns what is wrong with those that cannot be read."""
        if not files:
            return []
        stored = self._runs.stored("tags.kind = 'note'", NOTE_TAG)
        errors = []
        for file in files:
            try:
                note = read_note(file)
            except UsageError as error:
                errors.append(str(error))
                continue
            if note.experiment is None:
                note = replace(note, experiment=self._experiment)
                write_note(file.parent.parent, note)
            if note.experiment == self._experiment:
                self._runs.put(stored.get(note.id), runs.note_run(note))
                self._delivered(file)
        return errors

    def newest(self, kind: str) -> "Run | None":
        """Of an `ab`, its head, which has the verdict."""
        where = f"tags.kind = '{kind}'" + (" AND params.side = 'head'" if kind == "ab" else "")
        return next(
            iter(self._client.search_runs([self.experiment_id], where, max_results=1)), None
        )

    def save_newest_view(self, newest: "Run") -> None:
        experiment = self._client.get_experiment(self.experiment_id)
        save_views(self._client, experiment, newest_view(newest.data.tags.get(SWEEP_TAG, "")))

    def worst_change(self, sweep: Sweep) -> str | None:
        """A link to its before and after."""
        measured = (row for row in worst_rows(sweep) if row.change is not None)
        return next((self._charts(sweep, {}, row).get(_SIDE_BY_SIDE) for row in measured), None)

    def has_report(self, run_id: str) -> bool:
        with contextlib.suppress(Exception):  # its files may be on another machine's disk
            return any(file.path == runs.REPORT for file in self._client.list_artifacts(run_id))
        return False

    def _delivered(self, path: Path) -> None:
        if self._runs.file_error:
            raise self._runs.file_error
        self._outbox.remove(path)

    def _stored(self, sweep: Sweep, *conditions: str) -> "dict[str | None, Run]":
        """By case, and the parent under None."""
        where = " AND ".join([f"tags.{SWEEP_TAG} = '{sweep.sweep_id}'", *conditions])
        return self._runs.stored(where, CASE_TAG)

    def _put_cases(self, sweep: Sweep, folder: Path, parent: "Run", running: bool) -> None:
        children = runs.CaseRuns(sweep, folder, self._links, parent.info.run_id, running)
        contents = [children.content(case) for case in sweep.cases if case.status != "planned"]
        stored = self._stored(sweep)
        pairs = [(stored.get(content.tags[CASE_TAG]), content) for content in contents]
        wanted = [(run, content) for run, content in pairs if needs_writing(run, content)]
        if self._database and has_known_tables(self._database):
            self._runs.put_in_batches(wanted, SqliteBatch(self._database, parent.info))
            return
        for run, content in wanted:
            self._runs.put(run, content)

    def _concluded(
        self, sweep: Sweep, folder: Path, parent: "Run", content: RunContent
    ) -> RunContent:
        report = parent.info.run_id if runs.has_report(sweep, folder) else None
        charts = functools.partial(self._charts, sweep, read_trends(folder))
        tags = runs.conclusion_tags(sweep, describe_sweep(sweep, self._links, report, charts))
        # A metric cannot be removed, and these are counts.
        counts = (key for key in parent.data.metrics if key.startswith(("cases.", "verdicts.")))
        zeros = {key: [0.0] for key in counts}
        return replace(content, tags=content.tags | tags, metrics=zeros | content.metrics)

    def _charts(self, sweep: Sweep, trends: Trends, row: Comparison) -> dict[str, str]:
        """Links by their names, to those charts of a row that have something to show."""
        links, of_case = self._links, f"tags.{CASE_TAG} = '{text_digest(row.id)}'"
        run = self._stored(sweep, of_case).get(text_digest(row.id))
        if not run or SIDES + row.metric not in run.data.metrics:
            return {"its runs": links.runs_of(row.id)}
        charts = {_SIDE_BY_SIDE: links.side_by_side(run.info.run_id, row.metric)}
        trend = trends.get(row.id, {}).get(row.metric)
        if not trend or len(trend.nights) < 2:
            return charts
        charts["over time"] = links.over_time(run.info.run_id, row.metric)
        where = f"{of_case} AND attributes.start_time <= {run.info.start_time}"
        found = self._client.search_runs([self.experiment_id], where, max_results=_MOST_SEARCHED)
        by_sweep = {
            each.data.tags.get(SWEEP_TAG): each.info.run_id
            for each in found
            if LEVEL + row.metric in each.data.metrics
        }
        run_ids = [by_sweep[night.sweep_id] for night in trend.nights if night.sweep_id in by_sweep]
        if len(run_ids) > 1:
            charts["by commit"] = links.by_commit(run_ids[-_MOST_COMMITS:], row.metric)
        return charts


def revision_of(folder: Path) -> str:
    digest = hashlib.sha256()
    for name in (JOURNAL, runs.REPORT, TRENDS_FILE):
        with contextlib.suppress(OSError):
            digest.update((folder / name).read_bytes())
    return digest.hexdigest()[:16]


@contextlib.contextmanager
def _one_uploader(folder: Path) -> Iterator[None]:
    lock = FileLock(folder / "upload.lock")
    deadline = time.monotonic() + _LOCK_WAIT_S
    while not lock.is_locked:
        if time.monotonic() > deadline:
            raise StoreError(
                f"another process has been uploading sweep {folder.name} for {_LOCK_WAIT_S} s. "
                f"Let it finish, or end the process that holds {lock.lock_file}"
            )
        with contextlib.suppress(Timeout):
            lock.acquire(timeout=1)
        show_progress()
    try:
        yield
    finally:
        lock.release()
