"""Uploads from a child of the driver: while a sweep runs, or at once."""

import contextlib
import os
import select
import sys
import threading
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.errors import UsageError
from orchestrator.report.text import counted
from orchestrator.store.folders import assign_experiment
from orchestrator.store.reading import read_sweep
from orchestrator.tracking.child import (
    ANSWER_S,
    ChildProcess,
    StoreError,
    Task,
    check_server,
    serve,
    show_progress,
)
from orchestrator.tracking.client import create_database, load_mlflow, open_client
from orchestrator.tracking.location import Tracking
from orchestrator.tracking.outbox import Outbox
from orchestrator_backends.host.leases import pinned_cores, timing_cores
from orchestrator_backends.protocol import CaseError

_UPLOAD_EVERY_S = 30
# For one step, such as sending a profile of many megabytes.
_PATIENCE_S = 30
_LIMIT_S, _LIMIT_PER_CASE_S = 240, 1
_PREPARING = threading.RLock()


@dataclass(frozen=True)
class UploadRequest:
    folders: list[str]
    notes: list[str] = field(default_factory=list)
    # Whether the sweeps are still running. The child then uploads until its input is closed.
    follow: bool = False


@dataclass(frozen=True)
class UploadResult:
    experiment_id: str | None = None
    # Of the last sweep given, or with none given, of the newest in the store.
    run_id: str | None = None
    error: str | None = None
    has_report: bool = False
    is_ab: bool = False
    # A link to the before and after of its worst row, less the server's address.
    worst_change: str | None = None
    # With no sweep given, the head of the newest `ab` in the store.
    newest_ab: str | None = None
    written: int = 0
    # About journals and notes that could not be read. The others were uploaded.
    errors: list[str] = field(default_factory=list)


class Uploader:
    """Follows the journals of a running sweep, or of an `ab`'s base and head."""

    def __init__(self, tracking: Tracking, *folders: Path) -> None:
        self._tracking = tracking
        for folder in folders:
            assign_experiment(folder, tracking.experiment)
        Outbox(tracking).add(*folders)
        request = UploadRequest(list(map(str, folders)), follow=True)
        self._child = ChildProcess(_UPLOAD, tracking, request)

    def finish(self, cases: int) -> UploadResult:
        try:
            check_server(self._tracking)
            uploaded = self._child.answer(_PATIENCE_S, _LIMIT_S + _LIMIT_PER_CASE_S * cases)
        except StoreError as error:
            self.close()
            return UploadResult(error=str(error))
        return UploadResult(error=uploaded.errors[0]) if uploaded.errors else uploaded

    def close(self) -> None:
        self._child.close()


def upload_now(
    tracking: Tracking, folders: list[Path], notes: list[Path], hurried: bool = False
) -> UploadResult:
    """Raises StoreError if MLflow is down, hung or refusing."""
    check_server(tracking, ANSWER_S if hurried else _PATIENCE_S)
    request = UploadRequest(list(map(str, folders)), list(map(str, notes)))
    return ChildProcess(_UPLOAD, tracking, request).answer(_PATIENCE_S)


def catch_up(tracking: Tracking) -> str | None:
    """Uploads what earlier commands could not. Returns a line for the terminal, if there was any.

    In a child of its own, so that a backlog cannot make a sweep's own upload fail.
    """
    outbox = Outbox(tracking)
    folders, notes = outbox.waiting()
    if not folders and not notes:
        return None
    what = f"{counted(len(folders), 'earlier sweep')} and {counted(len(notes), 'note')}"
    request = UploadRequest(list(map(str, folders)), list(map(str, notes)))
    try:
        uploaded = ChildProcess(_UPLOAD, tracking, request).answer(_PATIENCE_S, _LIMIT_S)
    except StoreError as error:
        return f"MLflow still lacks some of {what}: {error}. The next sweep goes on with them."
    outbox.remove(*folders, *notes)  # one that is damaged would be no better tomorrow
    if uploaded.errors:
        return f"Of {what} that MLflow lacked, not all can be read: {uploaded.errors[0]}"
    return f"Uploaded {what} that MLflow lacked."


def _work(tracking: Tracking, request: UploadRequest) -> UploadResult:
    from orchestrator.tracking.mlflow_store import MlflowStore

    folders = [Path(folder) for folder in request.folders]
    if request.follow:
        _follow(tracking, folders)
    _prepare(tracking)
    store, run_id, errors = MlflowStore(tracking), None, []
    refusals: list[Exception] = []
    for folder in folders:
        try:
            run_id = store.upload(folder)
        except UsageError as error:  # one damaged journal must not hold back the others
            errors.append(str(error))
        except Exception as error:  # nor one that the store refuses, as for a file's size
            if len(folders) == 1 and not request.notes:
                raise
            refusals.append(error)
            store = MlflowStore(tracking)  # this fails too if the whole store does
    errors += store.upload_notes([Path(file) for file in request.notes])
    if refusals:
        raise refusals[0]
    sweep = read_sweep(folders[-1]) if run_id and not errors else None
    if newest := store.newest("sweep"):
        store.save_newest_view(newest)
        run_id = run_id or newest.info.run_id
    newest_ab = None if folders else store.newest("ab")
    return UploadResult(
        store.experiment_id,
        run_id,
        has_report=bool(run_id and store.has_report(run_id)),
        is_ab=bool(sweep and sweep.kind == "ab"),
        worst_change=store.worst_change(sweep) if sweep else None,
        newest_ab=newest_ab.info.run_id if newest_ab else None,
        written=store.written,
        errors=errors,
    )


def _prepare(tracking: Tracking) -> None:
    """The part of opening that takes processor time, and none that waits for a server."""
    if why := tracking.why_gone():  # a new, empty one would pass for the history
        raise StoreError(why)
    with _PREPARING:
        load_mlflow()
        if tracking.database_file:
            create_database(tracking.database_file)
    show_progress()


def _prepare_on_a_leased_core(tracking: Tracking, cores: list[int]) -> None:
    with contextlib.suppress(CaseError, StoreError), pinned_cores(cores, 1), _PREPARING:
        _prepare(tracking)
        if tracking.database_file:
            open_client(tracking)  # or the upload would begin by loading SQLAlchemy


def _follow(tracking: Tracking, folders: list[Path]) -> None:
    """Returns when the driver closes our input."""
    from orchestrator.tracking.mlflow_store import MlflowStore

    cores = timing_cores()
    spare = {cpu for cpu in os.sched_getaffinity(0) if cpu < min(cores)}
    if spare:
        os.sched_setaffinity(0, spare)
    elif read_sweep(folders[0]).environment.get("cluster") != "ray":
        # With no core to spare, it uploads when timing is over, even if its lease never came.
        threading.Thread(target=_prepare_on_a_leased_core, args=(tracking, cores)).start()
        sys.stdin.read()
        return
    _prepare(tracking)
    pause = 0
    while not select.select([sys.stdin], [], [], pause)[0]:
        pause = _UPLOAD_EVERY_S
        for folder in folders:
            with contextlib.suppress(Exception):  # the last attempt is the one that is reported
                MlflowStore(tracking).upload(folder)


_UPLOAD = Task("orchestrator.tracking.uploader", UploadRequest, UploadResult, _work)

if __name__ == "__main__":
    serve(_UPLOAD)
