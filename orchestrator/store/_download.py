"""The child that lists an experiment and copies its files to the cache. It writes no run."""

import json
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator._summary import summary_of
from orchestrator.store._child import describe_failure, serve, show_progress
from orchestrator.store._client import load_mlflow, open_client, search
from orchestrator.store._files import write_whole
from orchestrator.store._index import KINDS, SWEEP_FILE, Entry
from orchestrator.store._reading import sweep_from
from orchestrator.store._summaries import SUMMARY, encode
from orchestrator.store._tracking import Tracking

if TYPE_CHECKING:
    from mlflow import MlflowClient


def _download(tracking: Tracking, request: dict[str, Any]) -> object:
    load_mlflow()
    show_progress()
    client, cache = open_client(tracking), Path(request["to"])
    if "entry" in request:
        entries, wanted = [], [(Entry(**request["entry"]), request["file"])]
    else:
        entries, here = _entries(client, tracking.experiment), set(request["except"])
        wanted = [(entry, entry.small_file) for entry in entries if entry.id not in here]
    failures = {}
    for entry, name in wanted:
        if not (file := entry.cached(cache, name)).exists():
            try:
                write_whole(file, _content(client, entry, name))
                show_progress()
            except Exception as error:  # one lost file must not cost the rest
                failures[entry.run_id] = describe_failure(error, tracking)
    return {"entries": entries, "failures": failures}


def _entries(client: "MlflowClient", name: str) -> list[Entry]:
    if not (experiment := client.get_experiment_by_name(name)):
        return []
    entries = []
    for kind in KINDS:
        show_progress()
        for run in search(client, experiment.experiment_id, f"tags.kind = '{kind}'"):
            if run.info.lifecycle_stage == "active":
                entries.append(Entry.of(run.info.run_id, run.info.status, run.data.tags))
    return [entry for entry in entries if entry]


def _content(client: "MlflowClient", entry: Entry, name: str) -> bytes:
    if name == SUMMARY and not entry.revision:  # stored before sweeps had a summary file
        whole = json.loads(_content(client, entry, SWEEP_FILE))
        return encode(summary_of(sweep_from(whole, "it")))
    with tempfile.TemporaryDirectory() as scratch:
        return Path(client.download_artifacts(entry.run_id, name, scratch)).read_bytes()


if __name__ == "__main__":
    serve(_download)
