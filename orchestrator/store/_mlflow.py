"""Copies a sweep from its journal to MLflow. Doing so twice is harmless."""

import logging
import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from orchestrator._errors import UsageError
from orchestrator._results import CaseResult, Sweep
from orchestrator.store._journal import case_folder, read_sweep
from orchestrator.store._runs import CASE_TAG, SWEEP_TAG, RunContent, case_run, sweep_run
from orchestrator.store._tracking import Tracking, mlflow_environment

if TYPE_CHECKING:
    from mlflow.entities import Run


class MlflowStore:
    def __init__(self, tracking: Tracking) -> None:
        self.preload(tracking)
        from mlflow import MlflowClient

        self._client = MlflowClient(tracking.uri)
        self.experiment_id = self._open_experiment(tracking)

    @staticmethod
    def preload(tracking: Tracking) -> None:
        """The part of opening that takes processor time, and none that waits for a server."""
        os.environ.update(mlflow_environment())
        import mlflow  # noqa: F401

        for name in ("mlflow", "alembic"):
            logging.getLogger(name).setLevel(logging.ERROR)
        if tracking.database_file:
            _create_database(tracking.database_file)

    def upload(self, folder: Path) -> tuple[str, int]:
        """Returns the id of the sweep's run, and how many runs were written."""
        with FileLock(folder / "upload.lock"):
            sweep = read_sweep(folder)
            stored = self._stored_runs(sweep.sweep_id)
            parent_content = sweep_run(sweep)
            parent = stored.get(None) or self._create(parent_content)
            written = 0
            for case in _ready(sweep):
                content = case_run(sweep, case, parent.info.run_id)
                run = stored.get(content.tags[CASE_TAG]) or self._create(content)
                written += self._complete(run, content, case_folder(folder, case.id))
            if sweep.finished_at:
                written += self._complete(parent, parent_content, None)
            return parent.info.run_id, written

    def _open_experiment(self, tracking: Tracking) -> str:
        from mlflow.exceptions import MlflowException

        name = tracking.experiment
        if not (experiment := self._client.get_experiment_by_name(name)):
            try:
                kind = {"mlflow.experimentKind": "custom_model_development"}
                return self._client.create_experiment(name, tracking.artifact_root, kind)
            except MlflowException:
                if not (experiment := self._client.get_experiment_by_name(name)):  # lost a race?
                    raise
        if experiment.lifecycle_stage != "active":
            raise UsageError(
                f"the experiment '{name}' is deleted. Choose another with tracking.experiment=, "
                f"or run `mlflow experiments restore -x {experiment.experiment_id}`"
            )
        return str(experiment.experiment_id)

    def _stored_runs(self, sweep_id: str) -> "dict[str | None, Run]":
        """By case, and the parent under None. Deleted runs count, so that they stay deleted."""
        from mlflow.entities import ViewType

        runs: dict[str | None, Run] = {}
        token = None
        while True:
            page = self._client.search_runs(
                [self.experiment_id],
                f"tags.{SWEEP_TAG} = '{sweep_id}'",
                ViewType.ALL,
                page_token=token,
            )
            runs |= {run.data.tags.get(CASE_TAG): run for run in page}
            if not (token := page.token):
                return runs

    def _create(self, content: RunContent) -> "Run":
        return self._client.create_run(
            self.experiment_id, content.started_ms, content.tags, content.name
        )

    def _complete(self, run: "Run", content: RunContent, files: Path | None) -> bool:
        """A run is ended last, so one that has ended has everything."""
        from mlflow.entities import Metric, Param, RunTag

        if run.info.status != "RUNNING" or run.info.lifecycle_stage != "active":
            return False
        run_id = run.info.run_id
        self._client.log_batch(
            run_id,
            [Metric(key, value, content.ended_ms, step) for key, value, step in content.metrics],
            [Param(key, value) for key, value in content.params.items()],
            [RunTag(k, v) for k, v in content.tags.items() if run.data.tags.get(k) != v],
        )
        with tempfile.TemporaryDirectory() as documents:
            for name, text in content.documents().items():
                Path(documents, name).write_text(text)
            self._client.log_artifacts(run_id, documents)
        if files and files.is_dir():
            self._client.log_artifacts(run_id, str(files))
        self._client.set_terminated(run_id, content.status, content.ended_ms)
        return True


def _ready(sweep: Sweep) -> list[CaseResult]:
    """The finished cases, but not one whose speed-up is still waiting for its baseline."""
    waiting = {case.id for case in sweep.cases if case.status == "planned"}
    return [case for case in sweep.cases if not waiting.intersection((case.id, case.baseline_id))]


def _create_database(file: Path) -> None:
    """Under a lock and another name: MLflow's migrations survive neither a race nor a kill."""
    from mlflow import MlflowClient

    file.parent.mkdir(parents=True, exist_ok=True)
    if file.exists():
        return
    with FileLock(f"{file}.lock"):
        if not file.exists():
            with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
                partial = Path(scratch, file.name)
                MlflowClient(f"sqlite:///{partial}").search_experiments(max_results=1)
                partial.rename(file)
