"""Removes old sweeps' reports, logs and profiles from MLflow, in a child of the driver."""

import itertools
import json
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from orchestrator.store.abridged import ABRIDGED
from orchestrator.store.files import freed_by, lies_in, text_digest
from orchestrator.tracking.child import (
    ChildProcess,
    Task,
    check_server,
    describe_failure,
    serve,
    show_progress,
)
from orchestrator.tracking.client import load_mlflow, local_folder, open_client, search
from orchestrator.tracking.index import REVISION_TAG, SWEEP_FILE, SWEEP_KINDS, SWEEP_TAG
from orchestrator.tracking.links import Links
from orchestrator.tracking.location import Tracking
from orchestrator.tracking.run_writer import is_deleted
from orchestrator.tracking.runs import CASE_TAG, PACKAGES, PRUNED_TAG, REPORT, RESULT, was_pruned
from orchestrator.tracking.views import DESCRIPTION

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

_PATIENCE_S = 60


@dataclass(frozen=True)
class OldSweep:
    sweep_id: str
    finished_at: float
    # That of its folder, if it has one on this disk that has not been pruned.
    revision: str | None
    # The ids of the cases whose files stay. If there are any, the report stays too.
    kept: list[str]


@dataclass(frozen=True)
class PruneRequest:
    sweeps: list[OldSweep]
    removes: bool


@dataclass
class PruneResult:
    # By sweep, the size of each file. Only for those that `sync` has nothing to add to.
    sizes: dict[str, list[int]] = field(default_factory=dict)
    # Those whose files are not where this store puts them.
    elsewhere: list[str] = field(default_factory=list)
    # Why it stopped removing, if it did. `sizes` has only what had gone by then.
    error: str | None = None


def prune_store(tracking: Tracking, request: PruneRequest) -> PruneResult:
    """Raises StoreError if MLflow is down or hung."""
    if not request.sweeps or (tracking.database_file and not tracking.database_file.exists()):
        return PruneResult()
    check_server(tracking)
    return ChildProcess(_PRUNE, tracking, request).answer(_PATIENCE_S)


class _Pruner:
    def __init__(self, client: "MlflowClient", tracking: Tracking, experiment_id: str) -> None:
        self._client, self._tracking, self._experiment_id = client, tracking, experiment_id
        self.result = PruneResult()

    def prune(self, sweep: OldSweep, removes: bool) -> None:
        parent = self._settled_run(sweep)
        if not parent:
            return
        done = f"{sweep.finished_at!r} {text_digest(json.dumps(sweep.kept))}"
        if parent.data.tags.get(PRUNED_TAG) == done:  # listing every case's files is slow
            self.result.sizes[sweep.sweep_id] = []
            return
        files = self._files(parent)
        if SWEEP_FILE not in files and not is_deleted(parent):  # it may have been deleted early
            self.result.elsewhere.append(sweep.sweep_id)
            return
        sizes = self.result.sizes[sweep.sweep_id] = []
        if self.result.error:
            return
        doomed = self._case_files(sweep)
        if ABRIDGED in files:
            doomed.append((parent, ABRIDGED, files[ABRIDGED]))
        if REPORT in files and not sweep.kept:
            doomed.append((parent, REPORT, files[REPORT]))
        if not removes:
            sizes += [size for _, _, size in doomed]
            return
        try:
            # First, so that no `sync` puts back what has gone, even after Ctrl-C.
            self._tag(parent, PRUNED_TAG, repr(sweep.finished_at))
            for run, name, size in doomed:
                self._repository(run).delete_artifacts(name)
                sizes.append(size)
                show_progress()
            if not sweep.kept:
                self._unlink_report(parent)
            self._tag(parent, PRUNED_TAG, done)
        except Exception as error:
            self.result.error = describe_failure(error, self._tracking)

    def _settled_run(self, sweep: OldSweep) -> "Run | None":
        """One that holds the sweep whole, or that a person has deleted."""
        for kind in SWEEP_KINDS:
            runs = self._search(sweep, f"tags.kind = '{kind}'")
            if runs and all(map(is_deleted, runs)):
                return max(runs, key=lambda run: REVISION_TAG in run.data.tags)
            for run in itertools.filterfalse(is_deleted, runs):
                revision = run.data.tags.get(REVISION_TAG)
                if not revision or run.info.status == "RUNNING":
                    continue
                if sweep.revision in (None, revision):
                    return run
                if was_pruned(run.data.tags, sweep.finished_at):
                    return run
        return None

    def _case_files(self, sweep: OldSweep) -> "list[tuple[Run, str, int]]":
        kept, found = set(map(text_digest, sweep.kept)), []
        for run in self._search(sweep, f"tags.{CASE_TAG} != ''"):
            if run.data.tags[CASE_TAG] in kept:
                continue
            files = self._files(run)
            others = files.keys() - {RESULT, PACKAGES}
            if others and RESULT in files:
                ours = self._recorded_names(run)
                found += [(run, name, files[name]) for name in others if _first_name(name) in ours]
        return found

    def _recorded_names(self, run: "Run") -> set[str]:
        """A file that a person has added to the run is not among them."""
        with tempfile.TemporaryDirectory() as scratch:
            file = self._repository(run).download_artifacts(RESULT, scratch)
            try:
                paths = [*json.loads(Path(file).read_bytes())["artifacts"], "log.txt"]
                return {_first_name(PurePath(path).name) for path in paths}
            except (LookupError, TypeError, ValueError):
                return set()

    def _files(self, run: "Run") -> dict[str, int]:
        """By name, their sizes. None of a run whose folder is not its own."""
        show_progress()
        uri = run.info.artifact_uri.rstrip("/")
        if not uri.endswith(f"/{run.info.run_id}/artifacts"):
            return {}
        folder = local_folder(uri)
        if not folder:
            listed = self._repository(run).list_artifacts("")
            files = (file for file in listed if not file.is_dir and "/" not in file.path)
            return {file.path: file.file_size or 0 for file in files}
        # The database of a copied state folder still names the original's files.
        root = local_folder(self._tracking.artifact_root or "") or folder.parent.parent
        if folder.parent.parent.resolve() != root.resolve():
            return {}
        files_here = (file for file in folder.glob("*") if lies_in(folder.parent.parent, file))
        return {file.name: freed_by(file) for file in files_here}

    def _unlink_report(self, parent: "Run") -> None:
        link = f"[Report]({Links(self._experiment_id).report(parent.info.run_id)})"
        description = parent.data.tags.get(DESCRIPTION, "")
        if link in description:
            said = description.replace(link, "Its report was pruned; `report` writes it again")
            self._tag(parent, DESCRIPTION, said)

    def _tag(self, run: "Run", key: str, value: str) -> None:
        if not is_deleted(run):  # MLflow would refuse
            self._client.set_tag(run.info.run_id, key, value)

    def _search(self, sweep: OldSweep, condition: str) -> "list[Run]":
        where = f"tags.{SWEEP_TAG} = '{sweep.sweep_id}' AND {condition}"
        runs = list(search(self._client, self._experiment_id, where))
        show_progress()
        return runs

    def _repository(self, run: "Run") -> Any:
        """MLflow's own, which has no types. The client cannot delete a file."""
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        return get_artifact_repository(run.info.artifact_uri, self._tracking.uri)


def _first_name(name: str) -> str:
    """A case that ran again has numbered its later files."""
    return re.sub(r"^\d+-", "", name)


def _work(tracking: Tracking, request: PruneRequest) -> PruneResult:
    load_mlflow()
    show_progress()
    client = open_client(tracking)
    experiment = client.get_experiment_by_name(tracking.experiment)
    if not experiment:
        return PruneResult()
    pruner = _Pruner(client, tracking, experiment.experiment_id)
    for sweep in request.sweeps:
        if re.fullmatch(r"[\w.-]+", sweep.sweep_id):  # a filter can quote nothing
            pruner.prune(sweep, request.removes)
    return pruner.result


_PRUNE = Task("orchestrator.tracking.pruning", PruneRequest, PruneResult, _work)

if __name__ == "__main__":
    serve(_PRUNE)
