"""Copies sweeps and notes from this disk to MLflow. Doing so twice is harmless."""

import contextlib
import hashlib
import re
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from orchestrator._errors import UsageError
from orchestrator._results import CaseResult, Sweep
from orchestrator.store import _runs
from orchestrator.store._child import show_progress
from orchestrator.store._client import open_client, open_experiment, search
from orchestrator.store._files import key_of
from orchestrator.store._index import NOTE_TAG, REVISION_TAG, SWEEP_KINDS, SWEEP_TAG
from orchestrator.store._journal import JOURNAL, assign_experiment, is_running, read_sweep
from orchestrator.store._links import Links
from orchestrator.store._notes import read_note, write_note
from orchestrator.store._runs import CASE_TAG, RunContent
from orchestrator.store._tracking import Tracking
from orchestrator_backends import _codec

if TYPE_CHECKING:
    from mlflow.entities import Run

_RETIRED_TAG = "superseded"


class MlflowStore:
    def __init__(self, tracking: Tracking) -> None:
        self._tracking = tracking
        self._client = open_client(tracking)
        self.experiment_id = open_experiment(self._client, tracking)
        self._links = Links(self.experiment_id)
        # How many runs this has created or changed.
        self.written = 0

    def upload(self, folder: Path) -> str:
        """Returns the id of the sweep's run."""
        with _one_uploader(folder):
            running = is_running(folder)  # first: if it is not, what is read below is final
            revision, sweep = _revision_of(folder), read_sweep(folder)
            if not re.fullmatch(r"[\w.-]+", sweep.sweep_id):
                raise UsageError(f"{folder / JOURNAL} has a sweep id that is damaged.")
            assign_experiment(folder, self._tracking.experiment)
            ours = f"tags.{SWEEP_TAG} = '{sweep.sweep_id}'"
            parent = self._stored(f"{ours} AND tags.kind = '{sweep.kind}'", CASE_TAG).get(None)
            parent = parent or self._create(_runs.sweep_run(sweep, folder, self._links))
            run_id: str = parent.info.run_id
            content = _runs.sweep_run(sweep, folder, self._links, run_id)
            if parent.info.lifecycle_stage != "active":
                return run_id
            # It is written last, so a parent that is current has all its children.
            current = not running and _is_current(parent, content, revision)
            if current and not self._stored(f"{ours} AND attributes.status = 'RUNNING'", CASE_TAG):
                return run_id
            if running and parent.info.status != "RUNNING":
                self._client.update_run(run_id, "RUNNING")
            stored, rows = self._stored(ours, CASE_TAG), _runs.rows_by_case(sweep)
            for case in _ready(sweep, running):
                mine = rows.get(case.id, [])
                child = _runs.case_run(sweep, folder, case, mine, self._links, run_id)
                self._put(stored.get(child.tags[CASE_TAG]), child)
            if not running and not current:
                # A metric cannot be removed, and these are counts.
                zeros: dict[str, list[float]] = {key: [0] for key in parent.data.metrics}
                ours_only = {
                    k: v for k, v in zeros.items() if k.startswith(("cases.", "verdicts."))
                }
                self._write(parent, replace(content, metrics=ours_only | content.metrics), revision)
            return run_id

    def upload_notes(self, files: list[Path]) -> list[str]:
        """Returns what is wrong with those that cannot be read."""
        stored, errors = self._stored("tags.kind = 'note'", NOTE_TAG) if files else {}, []
        for file in files:
            try:
                note = read_note(file)
            except UsageError as error:
                errors.append(str(error))
                continue
            if note.experiment is None:
                note = replace(note, experiment=self._tracking.experiment)
                write_note(file.parent.parent, note)
            if note.experiment == self._tracking.experiment:
                self._put(stored.get(note.id), _runs.note_run(note))
        return errors

    def close_abandoned(self, sweeps: Path) -> None:
        """A driver that was killed could not say so, and its run would stay RUNNING for ever."""
        for kind in SWEEP_KINDS:
            where = f"tags.kind = '{kind}' AND attributes.status = 'RUNNING'"
            for sweep_id in self._stored(where, SWEEP_TAG).keys() & {
                f.name for f in sweeps.iterdir()
            }:
                if not is_running(sweeps / sweep_id):
                    self.upload(sweeps / sweep_id)

    def _stored(self, where: str, by_tag: str) -> "dict[str | None, Run]":
        """Runs that a person deleted count, so that they stay deleted."""
        runs: dict[str | None, Run] = {}
        found = list(search(self._client, self.experiment_id, where))
        for run in sorted(found, key=lambda run: REVISION_TAG not in run.data.tags):
            key = run.data.tags.get(by_tag)
            # A server that was hung may act late on a request that had been given up.
            if _RETIRED_TAG in run.data.tags or runs.setdefault(key, run) is not run:
                self._retire(run)
        show_progress()
        return runs

    def _retire(self, run: "Run") -> None:
        if run.info.lifecycle_stage == "active":
            self._client.set_tag(run.info.run_id, _RETIRED_TAG, "true")
            self._client.delete_run(run.info.run_id)

    def _create(self, content: RunContent) -> "Run":
        return self._client.create_run(
            self.experiment_id, content.started_ms, content.tags, content.name
        )

    def _put(self, run: "Run | None", content: RunContent) -> None:
        labels = _codec.dumps([content.status, content.tags, content.params, content.metrics])
        revision = f"{key_of(labels)}-{content.files_key}"
        if run and (run.info.lifecycle_stage != "active" or _is_current(run, content, revision)):
            return
        if run and _cannot_become(run, content):
            self._retire(run)
            run = None
        self._write(run or self._create(content), content, revision)

    def _write(self, run: "Run", content: RunContent, revision: str) -> None:
        """The revision and the status come last, so a run that has both has everything."""
        from mlflow.entities import Metric, Param, RunTag

        run_id, earlier = run.info.run_id, run.data.tags.get(REVISION_TAG, "")
        same_files = content.files_key and earlier.endswith(f"-{content.files_key}")
        if not same_files:
            self._log_files(run_id, content)
        for tag in run.data.tags.keys() & _runs.OPTIONAL_TAGS - content.tags.keys():
            self._client.delete_tag(run_id, tag)
        metrics = []
        for key, values in content.metrics.items():
            if (stored := run.data.metrics.get(key)) != values[-1]:
                # Of two values for one step, MLflow shows the later.
                at = content.ended_ms if stored is None else max(content.ended_ms, _now_ms()) + 1
                metrics += [Metric(key, value, at, step) for step, value in enumerate(values)]
        tags = content.tags | {REVISION_TAG: revision}
        self._client.log_batch(
            run_id,
            metrics,
            [
                Param(key, value)
                for key, value in content.params.items()
                if key not in run.data.params
            ],
            [RunTag(key, value) for key, value in tags.items() if run.data.tags.get(key) != value],
        )
        if not same_files or run.info.status != content.status:
            ended_ms = max(content.started_ms, content.ended_ms)
            self._client.set_terminated(run_id, content.status, ended_ms)
        self.written += 1
        show_progress()

    def _log_files(self, run_id: str, content: RunContent) -> None:
        with tempfile.TemporaryDirectory() as documents:
            for name, data in content.documents().items():
                Path(documents, name).write_bytes(data)
            files = [
                *Path(documents).iterdir(),
                *(content.folder.glob("*") if content.folder else []),
            ]
            for file in files:
                self._client.log_artifact(run_id, str(file))
                show_progress()


def _is_current(run: "Run", content: RunContent, revision: str) -> bool:
    return bool((run.data.tags.get(REVISION_TAG), run.info.status) == (revision, content.status))


def _cannot_become(run: "Run", content: RunContent) -> bool:
    """MLflow removes no metric, and a case that has since failed must not keep its numbers."""
    measured = (key for key in run.data.metrics if not key.startswith(_runs.CHANGE))
    return any(key not in content.metrics for key in measured)


def _ready(sweep: Sweep, running: bool) -> list[CaseResult]:
    """The finished cases, but not yet one whose speed-up is waiting for its baseline."""
    waiting = {case.id for case in sweep.cases if case.status == "planned"}
    finished = [case for case in sweep.cases if case.id not in waiting]
    return [case for case in finished if not running or case.baseline_id not in waiting]


def _revision_of(folder: Path) -> str:
    digest = hashlib.sha256()
    for name in (JOURNAL, _runs.REPORT):
        with contextlib.suppress(OSError):
            digest.update((folder / name).read_bytes())
    return digest.hexdigest()[:16]


@contextlib.contextmanager
def _one_uploader(folder: Path) -> Iterator[None]:
    lock = FileLock(folder / "upload.lock")
    while not lock.is_locked:
        with contextlib.suppress(Timeout):
            lock.acquire(timeout=1)
        show_progress()
    try:
        yield
    finally:
        lock.release()


def _now_ms() -> int:
    return int(time.time() * 1000)
