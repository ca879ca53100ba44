"""Where a sweep's files lie, and what its folder says of it."""

import calendar
import fcntl
import os
import secrets
import time
from pathlib import Path

from orchestrator.store.files import text_digest, write_whole

JOURNAL = "journal.jsonl"
DRIVER_LOCK = "driver.lock"
# An empty file: `prune` has been here.
PRUNED = "pruned"
_EXPERIMENT = "experiment.txt"


def new_sweep_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(3)}"


def time_in(sweep_id: str) -> float | None:
    """When it started, by its own machine's clock."""
    try:
        return calendar.timegm(time.strptime(sweep_id[:15], "%Y%m%d-%H%M%S"))
    except ValueError:
        return None


def sweep_folders(home: Path) -> list[Path]:
    return sorted(journal.parent for journal in home.glob(f"sweeps/*/{JOURNAL}"))


def case_folder(sweep_folder: Path, case_id: str) -> Path:
    """Named by a digest, since an id may hold anything and be of any length."""
    return sweep_folder / "cases" / text_digest(case_id)[:12]


def why_pruned(case_file: Path) -> str | None:
    """What to tell someone who wants a log or a profile, if `prune` has removed it."""
    folder = case_file.parent.parent.parent
    if os.path.exists(case_file) or not os.path.exists(folder / PRUNED):  # noqa: PTH110
        return None
    return f"{case_file.name} was removed by `prune`."


def journal_stamp(folder: Path | str) -> str:
    """Changes whenever the journal does."""
    try:
        status = os.stat(f"{folder}/{JOURNAL}")  # noqa: PTH116
    except OSError:
        return ""
    return f"{status.st_size}-{status.st_mtime_ns}"


def journal_stamps(home: Path) -> dict[str, str]:
    """By the name of each sweep's folder. Of plain strings, since there may be thousands."""
    try:
        found = {each.name: journal_stamp(each.path) for each in os.scandir(home / "sweeps")}
    except OSError:
        return {}
    return {name: found[name] for name in sorted(found) if found[name]}


def experiment_of(folder: Path) -> str | None:
    """The MLflow experiment whose history it is part of. None until it is meant for one."""
    try:
        return (folder / _EXPERIMENT).read_text("utf-8", "replace").rstrip("\r\n") or None
    except OSError:
        return None


def assign_experiment(folder: Path, experiment: str) -> None:
    if experiment_of(folder) is None:
        write_whole(folder / _EXPERIMENT, f"{experiment}\n".encode())


def is_running(folder: Path) -> bool:
    """Whether a live driver holds the sweep."""
    try:
        with (folder / DRIVER_LOCK).open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
