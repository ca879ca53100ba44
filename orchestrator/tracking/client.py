"""Opening MLflow: quietly, and safely when another sweep is opening the same new database."""

import contextlib
import logging
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlparse

from filelock import FileLock

from orchestrator.errors import UsageError
from orchestrator.store.files import text_digest
from orchestrator.tracking.location import Tracking, mlflow_environment
from orchestrator.tracking.views import experiment_tags, is_untouched
from orchestrator_backends.host.leases import lease

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment, Run


def load_mlflow() -> None:
    os.environ.update(mlflow_environment())
    import mlflow  # noqa: F401

    for name in ("mlflow", "alembic"):
        logging.getLogger(name).setLevel(logging.ERROR)


def create_database(file: Path) -> None:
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


def open_client(tracking: Tracking) -> "MlflowClient":
    from mlflow import MlflowClient

    if tracking.is_server or tracking.database_file:
        return MlflowClient(tracking.uri)
    with lease(f"mlflow-{text_digest(tracking.address)}", ["open"], 1):  # it may create the tables
        return MlflowClient(tracking.uri)


def open_experiment(client: "MlflowClient", tracking: Tracking) -> str:
    from mlflow.exceptions import MlflowException

    name = tracking.experiment
    experiment = client.get_experiment_by_name(name)
    if not experiment:
        try:
            kind = {"mlflow.experimentKind": "custom_model_development"}
            return client.create_experiment(name, tracking.artifact_root, kind | experiment_tags())
        except MlflowException:
            experiment = client.get_experiment_by_name(name)  # lost a race?
            if not experiment:
                raise
    if experiment.lifecycle_stage != "active":
        raise UsageError(
            f"the experiment '{name}' is deleted. Run `mlflow experiments restore "
            f"-x {experiment.experiment_id}`, or give later sweeps another tracking.experiment="
        )
    save_views(client, experiment, experiment_tags())
    return str(experiment.experiment_id)


def save_views(client: "MlflowClient", experiment: "Experiment", views: dict[str, str]) -> None:
    """One that a person has changed stays so."""
    from mlflow.exceptions import MlflowException

    for key, view in views.items():
        stored = experiment.tags.get(key)
        if stored is None or (stored != view and is_untouched(stored)):
            with contextlib.suppress(MlflowException):  # writing runs may be all that is allowed
                client.set_experiment_tag(experiment.experiment_id, key, view)


def local_folder(artifact_uri: str) -> Path | None:
    """Where a run's files are, if MLflow's client writes them to a file system itself."""
    address = urlparse(artifact_uri)
    if address.scheme == "file" and not address.netloc:
        return Path(unquote(address.path))
    return Path(artifact_uri) if artifact_uri.startswith("/") else None


def search(client: "MlflowClient", experiment_id: str, where: str) -> "Iterator[Run]":
    """Deleted runs too."""
    from mlflow.entities import ViewType

    token = None
    while True:
        page = client.search_runs([experiment_id], where, ViewType.ALL, page_token=token)
        yield from page
        token = page.token
        if not token:
            return
