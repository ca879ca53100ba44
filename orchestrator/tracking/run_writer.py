"""Makes a run in MLflow hold what it should, whatever an earlier attempt left of it."""

import hashlib
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.store.files import link_whole, text_digest, write_whole
from orchestrator.tracking.child import show_progress
from orchestrator.tracking.client import local_folder, search
from orchestrator.tracking.index import REVISION_TAG
from orchestrator.tracking.runs import CASE_TAG, OPTIONAL_TAGS, WRITTEN_ONCE, RunContent
from orchestrator.tracking.sqlite_batch import NAME_TAG, SqliteBatch
from orchestrator.tracking.views import DESCRIPTION
from orchestrator_backends.common import codec

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

# What a run should hold, with the run if there is one.
Wanted = tuple["Run | None", RunContent]

_RETIRED_TAG = "superseded"
# Others wait while a batch is committed.
_RUNS_A_BATCH = 200


class RunWriter:
    def __init__(self, client: "MlflowClient", experiment_id: str) -> None:
        self._client, self._experiment_id = client, experiment_id
        self.written = 0
        # By a digest of its content, where each document was first put on this disk.
        self._documents: dict[bytes, Path] = {}
        # Files may go to another service than numbers. After its first refusal, only numbers go.
        self.file_error: Exception | None = None

    def stored(self, where: str, by_tag: str) -> "dict[str | None, Run]":
        """One run for each value of the tag. Those a person deleted count, so that they stay so."""
        runs: dict[str | None, Run] = {}
        found = list(search(self._client, self._experiment_id, where))
        for run in sorted(found, key=lambda run: REVISION_TAG not in run.data.tags):
            key = run.data.tags.get(by_tag)
            # A server that was hung may act late on a request that had been given up.
            if _RETIRED_TAG in run.data.tags or key in runs:
                self._retire(run)
            else:
                runs[key] = run
        show_progress()
        return runs

    def create(self, content: RunContent, batch: SqliteBatch | None = None) -> "Run":
        return (batch or self._client).create_run(
            self._experiment_id, content.started_ms, content.tags, content.name
        )

    def put(self, run: "Run | None", content: RunContent) -> None:
        if needs_writing(run, content):
            self.write(self._usable(run, content), content, _revision(content))

    def put_in_batches(self, wanted: list[Wanted], batch: SqliteBatch) -> None:
        """`wanted` all need writing."""
        for start in range(0, len(wanted), _RUNS_A_BATCH):
            share = wanted[start : start + _RUNS_A_BATCH]
            runs = [self._usable(run, content, batch) for run, content in share]
            batch.commit()  # first, so that a crash leaves no file without its run
            for run, (_, content) in zip(runs, share, strict=True):
                self.write(run, content, _revision(content), batch)
            batch.commit()

    def write(
        self, run: "Run", content: RunContent, revision: str, batch: SqliteBatch | None = None
    ) -> None:
        """The revision and the status come last, so a run that has both has everything."""
        from mlflow.entities import Metric, Param, RunTag

        run_id, has = run.info.run_id, run.data
        earlier = has.tags.get(REVISION_TAG, "")
        same_files = bool(content.files_key) and earlier.endswith(content.files_key)
        if not same_files and not self.file_error:
            try:
                self._log_files(run, content)
            except Exception as error:
                self.file_error = error
        for tag in has.tags.keys() & OPTIONAL_TAGS - content.tags.keys():
            self._client.delete_tag(run_id, tag)
        metrics = []
        for key, values in content.metrics.items():
            if has.metrics.get(key) != values[-1]:
                # Of two values for one step, MLflow shows the later.
                later = max(content.ended_ms + 1, int(time.time() * 1000))
                at = later if key in has.metrics else content.ended_ms
                times = content.times_ms.get(key, [at] * len(values))
                metrics += [Metric(key, value, times[n], n) for n, value in enumerate(values)]
        tags = _tags(content, run_id)
        if same_files or not self.file_error:
            tags[REVISION_TAG] = revision
        (batch or self._client).log_batch(
            run_id,
            metrics,
            [Param(key, value) for key, value in content.params.items() if key not in has.params],
            [RunTag(key, value) for key, value in tags.items() if has.tags.get(key) != value],
        )
        if not same_files or run.info.status != content.status:
            (batch or self._client).set_terminated(run_id, content.status, content.ended_ms)
        self.written += 1
        show_progress()

    def _usable(
        self, run: "Run | None", content: RunContent, batch: SqliteBatch | None = None
    ) -> "Run":
        """This run, or a new one if it cannot be made to hold the content."""
        if run and _has_a_wrong_metric(run, content):
            self._retire(run)
            run = None
        return run or self.create(content, batch)

    def _retire(self, run: "Run") -> None:
        from mlflow.entities import RunTag
        from mlflow.exceptions import MlflowException

        if is_deleted(run):
            return
        self._client.set_tag(run.info.run_id, _RETIRED_TAG, "true")
        try:
            self._client.delete_run(run.info.run_id)
        except MlflowException:  # MLflow's EDIT permission cannot delete
            out_of_every_view = [RunTag("kind", _RETIRED_TAG), RunTag(CASE_TAG, "")]
            self._client.log_batch(run.info.run_id, tags=out_of_every_view)

    def _log_files(self, run: "Run", content: RunContent) -> None:
        if folder := local_folder(run.info.artifact_uri):
            self._link_files(folder, content)
            return
        with tempfile.TemporaryDirectory() as documents:
            for name, data in content.documents().items():
                Path(documents, name).write_bytes(data)
            for file in [*content.files, *Path(documents).iterdir()]:
                self._client.log_artifact(run.info.run_id, str(file))
                show_progress()

    def _link_files(self, folder: Path, content: RunContent) -> None:
        """What is on this disk already takes no more room. MLflow's client would copy it."""
        for file in content.files:
            link_whole(file, folder / file.name)
            show_progress()
        for name, data in content.documents().items():
            digest = hashlib.sha256(data).digest()
            first = self._documents.get(digest)
            if first and first.read_bytes() == data:
                link_whole(first, folder / name)
            else:
                write_whole(folder / name, data, durable=False)
                self._documents[digest] = folder / name


def _tags(content: RunContent, run_id: str) -> dict[str, str]:
    tags = content.tags | {NAME_TAG: content.name}
    return tags | {DESCRIPTION: content.describe(run_id)} if content.describe else tags


def _revision(content: RunContent) -> str:
    labels = codec.dumps([content.status, _tags(content, ""), content.params, content.metrics])
    return f"{text_digest(labels)}-{content.files_key}"


def needs_writing(run: "Run | None", content: RunContent) -> bool:
    return not run or not (is_deleted(run) or is_current(run, content, _revision(content)))


def _has_a_wrong_metric(run: "Run", content: RunContent) -> bool:
    """MLflow removes none, and a case that has since failed must not keep its numbers."""
    for key, value in run.data.metrics.items():
        values = content.metrics.get(key)
        if not key.startswith(WRITTEN_ONCE):
            if not values:
                return True
        elif not content.is_provisional and (not values or values[-1] != value):
            return True
    return False


def is_deleted(run: "Run") -> bool:
    return bool(run.info.lifecycle_stage != "active")


def is_current(run: "Run", content: RunContent, revision: str) -> bool:
    return bool((run.data.tags.get(REVISION_TAG), run.info.status) == (revision, content.status))
