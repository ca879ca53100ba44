"""Writes many runs to an SQLite store in one transaction.

MLflow's client takes seven transactions for each run, which cost as much as measuring a fast
kernel. These rows are the ones that it would write, and a test holds that.
"""

import contextlib
import math
import sqlite3
import sys
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mlflow.entities import Metric, Param, Run, RunInfo, RunTag

NAME_TAG = "mlflow.runName"
_LOCK_WAIT_S = 20  # as MLflow's client
_METRIC = "run_uuid, key, step, timestamp, value, is_nan"
# A run takes these from its parent.
_INHERITED = "experiment_id, user_id, source_type, source_name, source_version, entry_point_name"
_OWN = "run_uuid, name, start_time, artifact_uri, status, lifecycle_stage"
_COLUMNS = {
    "runs": f"{_OWN}, {_INHERITED}, end_time, deleted_time",
    "tags": "run_uuid, key, value",
    "params": "run_uuid, key, value",
    "metrics": _METRIC,
    "latest_metrics": _METRIC,
}

_CREATE = f"""
    INSERT INTO runs ({_OWN}, {_INHERITED})
    SELECT ?, ?, ?, ?, 'RUNNING', 'active', {_INHERITED} FROM runs WHERE run_uuid = ?
"""
_RENAME = "UPDATE runs SET name = ? WHERE run_uuid = ?"
_END = "UPDATE runs SET status = ?, end_time = ? WHERE run_uuid = ?"
_SET_TAG = "INSERT OR REPLACE INTO tags (run_uuid, key, value) VALUES (?, ?, ?)"
_ADD_PARAM = "INSERT OR IGNORE INTO params (run_uuid, key, value) VALUES (?, ?, ?)"
_ADD_METRIC = f"INSERT OR IGNORE INTO metrics ({_METRIC}) VALUES (?, ?, ?, ?, ?, ?)"
_SET_LATEST = f"""
    INSERT OR REPLACE INTO latest_metrics ({_METRIC})
    SELECT {_METRIC} FROM metrics WHERE run_uuid = ? AND key = ?
    ORDER BY step DESC, timestamp DESC, value DESC LIMIT 1
"""


def has_known_tables(database: Path) -> bool:
    """A store of an MLflow that has changed them is left to its client."""
    with _connected(database) as connection:
        for table, columns in _COLUMNS.items():
            found = connection.execute("SELECT name FROM pragma_table_info(?)", [table])
            if {name for (name,) in found} != set(columns.split(", ")):
                return False
    return True


class SqliteBatch:
    """Three calls of MlflowClient, for the children of one run. They take effect at `commit`."""

    def __init__(self, database: Path, parent: "RunInfo") -> None:
        self._database, self._parent = database, parent
        # By statement, in the order of first use.
        self._rows: dict[str, list[tuple[object, ...]]] = defaultdict(list)

    def create_run(
        self, experiment_id: str, start_time: int, tags: dict[str, str], run_name: str
    ) -> "Run":
        from mlflow.entities import Run, RunData, RunInfo, RunTag

        parent, run_id = self._parent, uuid.uuid4().hex
        files = parent.artifact_uri.replace(parent.run_id, run_id)
        self._rows[_CREATE].append((run_id, run_name, start_time, files, parent.run_id))
        run_tags = [RunTag(key, value) for key, value in (tags | {NAME_TAG: run_name}).items()]
        self._rows[_SET_TAG] += [(run_id, tag.key, tag.value) for tag in run_tags]
        info = RunInfo(
            run_id, experiment_id, parent.user_id, "RUNNING", start_time, None, "active", files
        )
        return Run(info, RunData(tags=run_tags))

    def log_batch(
        self,
        run_id: str,
        metrics: Sequence["Metric"],
        params: Sequence["Param"],
        tags: Sequence["RunTag"],
    ) -> None:
        rows = self._rows
        rows[_ADD_METRIC] += [
            (run_id, metric.key, metric.step, metric.timestamp, *_storable(metric.value))
            for metric in metrics
        ]
        rows[_SET_LATEST] += [(run_id, key) for key in {metric.key for metric in metrics}]
        rows[_ADD_PARAM] += [(run_id, param.key, param.value) for param in params]
        rows[_SET_TAG] += [(run_id, tag.key, tag.value) for tag in tags]
        rows[_RENAME] += [(tag.value, run_id) for tag in tags if tag.key == NAME_TAG]

    def set_terminated(self, run_id: str, status: str, end_time: int) -> None:
        self._rows[_END].append((status, end_time, run_id))

    def commit(self) -> None:
        with _connected(self._database) as connection, connection:
            for statement, rows in self._rows.items():
                connection.executemany(statement, rows)
        self._rows.clear()


def _storable(value: float) -> tuple[float, bool]:
    """MLflow keeps NaN as 0 with a flag, and an infinity as the largest float."""
    if math.isnan(value):
        return 0.0, True
    return max(-sys.float_info.max, min(float(value), sys.float_info.max)), False


@contextlib.contextmanager
def _connected(database: Path) -> Iterator[sqlite3.Connection]:
    opened = sqlite3.connect(f"{database.as_uri()}?mode=rw", _LOCK_WAIT_S, uri=True)
    with contextlib.closing(opened):
        yield opened
