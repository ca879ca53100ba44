"""`sync`: upload the sweeps, pins and acceptances that MLflow lacks."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from orchestrator.paths import home
from orchestrator.store.archive import Archive
from orchestrator.store.folders import experiment_of, sweep_folders
from orchestrator.store.notes import note_files
from orchestrator.store.reading import is_torn
from orchestrator.tracking.location import Tracking
from orchestrator.tracking.uploader import UploadResult, upload_now


@dataclass(frozen=True)
class Synced:
    sweeps: int
    runs_written: int
    # How many sweeps belong to each of the other experiments.
    elsewhere: Counter[str]
    warnings: list[str]
    # A message for each record that could not be read.
    damaged: list[str]


def sync(tracking: Tracking) -> Synced:
    """Raises StoreError if MLflow fails."""
    folders: list[Path] = []
    elsewhere = Counter[str]()
    for folder in sweep_folders(home()):
        experiment = experiment_of(folder) or tracking.experiment
        if experiment == tracking.experiment:
            folders.append(folder)
        else:
            elsewhere[experiment] += 1
    notes = note_files(home())
    uploaded = upload_now(tracking, folders, notes) if folders or notes else UploadResult()
    warnings = []
    if tracking.database_file == home() / "mlflow.db" and _some_name_another_store():
        advice = "Give the same to `sync`, or that store may still lack them."
        warnings.append(f"warning: some of these sweeps were run with tracking.uri=. {advice}")
    for folder in filter(is_torn, folders):
        warnings.append(
            f"The last line of sweep {folder.name}'s journal was cut short; the others are whole. "
            f"`resume {folder.name}` runs the rest."
        )
    return Synced(len(folders), uploaded.written, elsewhere, warnings, uploaded.errors)


def _some_name_another_store() -> bool:
    return any("tracking.uri=" in summary.command for summary in Archive(home()).headers())
