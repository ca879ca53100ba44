"""Which MLflow store is meant, and the settings under which MLflow may be imported."""

import importlib.util
import os
import re
from dataclasses import dataclass
from pathlib import Path

from orchestrator.errors import UsageError
from orchestrator.store.files import text_digest

URI_VARIABLE = "MLFLOW_TRACKING_URI"
# In a store's cache: the sweeps and notes that it held when it was last read.
SAVED_INDEX = "index.json"
_SQLITE = "sqlite:///"
_SCHEMES = ("http", "https", "sqlite", "postgresql", "mysql", "mssql", "databricks", "arn")
_PRIVACY = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}
# MLflow's own defaults wait many minutes for a server that is down.
_PATIENCE = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2", "MLFLOW_HTTP_REQUEST_TIMEOUT": "20"}


@dataclass(frozen=True)
class Tracking:
    uri: str
    experiment: str
    home: str

    @classmethod
    def locate(cls, uri: str | None, experiment: str, home: Path) -> "Tracking":
        uri = uri or os.environ.get(URI_VARIABLE) or f"{_SQLITE}{home / 'mlflow.db'}"
        if uri.partition(":")[0].partition("+")[0] not in _SCHEMES:
            raise UsageError(
                "the tracking URI is not a server or a database. "
                "Write http://HOST:PORT, sqlite:///PATH or postgresql://..."
            )
        if uri.startswith("databricks") and not experiment.startswith("/"):
            raise UsageError(
                f"Databricks names an experiment by its path in the workspace, and '{experiment}' "
                "is none. Give one such as tracking.experiment=/Shared/kernels"
            )
        if uri.startswith(_SQLITE):
            uri = f"{_SQLITE}{Path(uri.removeprefix(_SQLITE)).expanduser().absolute()}"
        if uri.startswith("postgresql://") and importlib.util.find_spec("psycopg2"):
            uri = uri.replace("://", "+psycopg2://", 1)  # SQLAlchemy 2.1 would look for psycopg 3
        return cls(uri, experiment, str(home))

    @property
    def database_file(self) -> Path | None:
        return Path(self.uri.removeprefix(_SQLITE)) if self.uri.startswith(_SQLITE) else None

    @property
    def is_in_the_home(self) -> bool:
        return self.database_file is not None and self.database_file.parent == Path(self.home)

    def why_gone(self) -> str | None:
        """A shared database that was read before may be on a disk that is not mounted tonight."""
        file, saved = self.database_file, Path(self.home, "cache", self.key, SAVED_INDEX)
        if not file or self.is_in_the_home or file.exists() or not saved.exists():
            return None
        return f"{file} has gone. Restore it, or delete {saved} to start a new store there"

    @property
    def address(self) -> str:
        """The URI as it may be shown."""
        return re.sub(r"(?<=://)[^/]*@", "", self.uri).partition("?")[0].rstrip("/")

    @property
    def key(self) -> str:
        """Names the folders in which this disk keeps what concerns this experiment."""
        return text_digest(" ".join(filter(None, [self.address, self.experiment, workspace()])))

    @property
    def is_managed(self) -> bool:
        """Databricks and SageMaker: the URI is not the address of their pages."""
        return self.uri.startswith(("databricks", "arn"))

    @property
    def is_server(self) -> bool:
        return self.uri.startswith("http") or self.is_managed

    @property
    def artifact_root(self) -> str | None:
        """MLflow's default follows the working folder. A server chooses its own."""
        folder = self.database_file.parent if self.database_file else Path(self.home)
        return None if self.is_server else (folder / "mlartifacts").as_uri()


def workspace() -> str:
    """Which of a server's workspaces MLflow's client uses. Empty for the default one."""
    return os.environ.get("MLFLOW_WORKSPACE", "").strip()


def mlflow_environment() -> dict[str, str]:
    return _PATIENCE | dict(os.environ) | _PRIVACY
