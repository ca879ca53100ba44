"""`orchestrator.load` and `orchestrator.load_history`: stored sweeps as pandas DataFrames."""

import os
import warnings
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path

import pandas as pd

from orchestrator import paths
from orchestrator.config.schema import TrackingConfig
from orchestrator.errors import UsageError
from orchestrator.model.results import Sweep
from orchestrator.report.table import flatten
from orchestrator.store.archive import Archive
from orchestrator.tracking.location import Tracking
from orchestrator.tracking.remote import MlflowArchive

Folder = str | os.PathLike[str]

_OFF = "off"
_DTYPES: dict[type, str] = {
    str: "str",
    float: "float64",
    int: "Int64",
    bool: "boolean",
    datetime: "datetime64[ns, UTC]",
    object: "object",
}


def load(
    sweep: str = "latest",
    *,
    tracking_uri: str | None = None,
    experiment: str | None = None,
    home: Folder | None = None,
) -> pd.DataFrame:
    """A row for each case of a stored sweep, with a column for each shape key and metric.

    `sweep` is an id or its start, `latest`, `latest~N` or a pinned name. An `ab` goes by its id.
    `tracking_uri` and `experiment` name the MLflow store, and "off" reads this disk alone.
    `home` stands for ORCHESTRATOR_HOME. Raises `UsageError` if the sweep cannot be read.
    """
    if not isinstance(sweep, str):
        raise TypeError(f"sweep must be an id or a name such as 'latest~1', not {sweep!r}")
    archive = _open(tracking_uri, experiment, home)
    if not archive.folder(sweep):  # any other name may mean a sweep that only MLflow has
        _require_the_store(archive)
    return _frame([archive.sweep(sweep)], archive)


def load_history(
    *,
    last: int | None = None,
    ab: bool = False,
    tracking_uri: str | None = None,
    experiment: str | None = None,
    home: Folder | None = None,
) -> pd.DataFrame:
    """A row for each case and stored sweep, oldest first, with the columns of `load`.

    `last` reads only that many of the newest sweeps. `ab=True` adds both sides of every `ab`.
    The other arguments are those of `load`. A damaged sweep is left out, with a warning.
    """
    if last is not None and last < 1:
        raise ValueError(f"last must be 1 or more, or None for every sweep, not {last!r}")
    archive = _open(tracking_uri, experiment, home)
    _require_the_store(archive)
    ids = [each.sweep_id for each in archive.headers() if ab or each.kind == "sweep"]
    return _frame(archive.sweeps(ids[-last:] if last else ids), archive)


def _open(uri: str | None, experiment: str | None, home: Folder | None) -> Archive:
    folder = Path(home).expanduser().absolute() if home else paths.home()
    if uri == _OFF:
        return MlflowArchive(folder, None)
    tracking = Tracking.locate(uri, experiment or TrackingConfig().experiment, folder)
    if uri and tracking.database_file and not tracking.database_file.exists():
        raise UsageError(f"there is no database {tracking.database_file}. Correct tracking_uri.")
    return MlflowArchive(folder, tracking)


def _require_the_store(archive: Archive) -> None:
    """A script would not notice that `latest` is last week's, or that nights are absent."""
    if archive.outage:
        raise UsageError(
            f"cannot read MLflow: {archive.outage.cause}. "
            f"Correct tracking_uri, or pass tracking_uri='{_OFF}' to read this disk alone."
        )


def _frame(sweeps: Iterable[Sweep], archive: Archive) -> pd.DataFrame:
    columns = flatten(sweeps)
    for warning in archive.warnings:
        warnings.warn(warning, stacklevel=3)
    return pd.DataFrame(
        {name: pd.Series(each.values, dtype=_DTYPES[each.kind]) for name, each in columns.items()}
    )
