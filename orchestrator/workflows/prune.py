"""`prune`: remove the reports, logs and profiles of old sweeps. Their numbers always stay."""

import contextlib
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.config.load import Config
from orchestrator.errors import UsageError
from orchestrator.judge.needed import needed_cases
from orchestrator.model.summary import Summary
from orchestrator.model.verdicts import PINNED
from orchestrator.store.abridged import ABRIDGED
from orchestrator.store.archive import Archive
from orchestrator.store.files import freed_by, lies_in
from orchestrator.store.folders import (
    PRUNED,
    case_folder,
    experiment_of,
    is_running,
    journal_stamp,
)
from orchestrator.store.journal import RESERVE, take_lock
from orchestrator.store.samples import SAMPLES
from orchestrator.tracking.index import SWEEP_FILE
from orchestrator.tracking.mlflow_store import revision_of
from orchestrator.tracking.outbox import is_in_an_outbox
from orchestrator.tracking.pruning import OldSweep, PruneRequest, prune_store
from orchestrator.tracking.remote import MlflowArchive, MlflowRemote
from orchestrator.tracking.runs import REPORT
from orchestrator.workflows.stores import open_archive

_DAY_S = 86_400
_UNSENT = "not yet whole in MLflow (run `sync`)"


class IncompleteHistory(Exception):
    """What is needed cannot be told, so nothing is removed."""


@dataclass
class Removal:
    """The size of each file."""

    what: str
    here: list[int]
    in_mlflow: list[int] = field(default_factory=list)
    cases_kept: int = 0


@dataclass
class Pruned:
    removals: list[Removal] = field(default_factory=list)
    # How many sweeps were left alone, by the reason.
    kept: Counter[str] = field(default_factory=Counter)
    errors: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _LocalFiles:
    folder: Path
    # Of its journal, when they were listed.
    stamp: str
    sizes: dict[Path, int]


def prune(config: Config, days: float, removes: bool) -> Pruned:
    """Raises StoreError if MLflow fails."""
    archive, pruned = open_archive(config), Pruned()
    cutoff = time.time() - days * _DAY_S
    sweeps = _whole_history(archive)
    recent = {sweep.sweep_id for sweep in sweeps if _last_touched(sweep) >= cutoff}
    pinned = archive.resolve(PINNED) if PINNED in archive.pins() else None
    needed = needed_cases(sweeps, recent, archive.acceptances(), pinned, config.sweep.main_branches)
    spared = _spared(archive, sweeps, recent, needed)
    pruned.kept.update(spared.values())
    old: list[OldSweep] = []
    local: dict[str, _LocalFiles] = {}
    for sweep in sweeps:
        name = sweep.sweep_id
        if name in spared:
            continue
        folder, kept = archive.folder(name), sorted(needed.get(name, ()))
        if folder:
            local[name] = _local_files(archive.home, folder, kept)
        old.append(OldSweep(name, sweep.finished_at or 0, _revision(folder), kept))
    stored = archive.tracking and prune_store(archive.tracking, PruneRequest(old, removes))
    if stored and stored.error:
        pruned.errors.append(f"MLflow did not remove all its files: {stored.error}")
    for each in old:
        name = each.sweep_id
        if stored and name not in stored.sizes:
            is_elsewhere = name in stored.elsewhere
            pruned.kept["with MLflow's files in another place" if is_elsewhere else _UNSENT] += 1
            continue
        here = _prune_folder(local[name], removes, pruned.errors) if name in local else []
        in_mlflow = stored.sizes[name] if stored else []
        pruned.removals.append(Removal(name, here, in_mlflow, len(each.kept)))
    in_use = {*needed, *spared}
    commits = {s.environment.get("git_commit") for s in sweeps if s.sweep_id in in_use}
    for what, sizes in _other_files(archive.home, cutoff, commits).items():
        here = _remove(sizes, pruned.errors) if removes else list(sizes.values())
        pruned.removals.append(Removal(what, here))
    pruned.removals = [each for each in pruned.removals if each.here or each.in_mlflow]
    return pruned


def _last_touched(sweep: Summary) -> float:
    """Its place in the order makes up for a slow clock, unless a fast one has put that ahead."""
    place = sweep.order if sweep.order <= time.time() else 0
    return max(sweep.started_at, sweep.finished_at or 0, place)


def _revision(folder: Path | None) -> str | None:
    """What MLflow must hold. It covers the report, so none can be told once that is pruned."""
    if not folder or ((folder / PRUNED).exists() and not (folder / REPORT).exists()):
        return None
    return revision_of(folder)


def _whole_history(archive: MlflowArchive) -> list[Summary]:
    sweeps, gaps = archive.summaries(), archive.gaps()
    causes = list(archive.warnings)
    if gaps.outage:
        causes = [f"MLflow failed: {gaps.outage.cause}"]
    known = {sweep.sweep_id for sweep in sweeps}
    for name, pin in archive.pins().items():
        if pin.sweep_id not in known and not causes:
            causes.append(f"'{name}' is pinned to sweep {pin.sweep_id}, which is not there.")
    if not archive.tracking:
        folders = filter(None, map(archive.folder, known))
        if experiment := next(filter(None, map(experiment_of, folders)), None):
            causes.append(
                f"Some sweeps belong to the MLflow experiment '{experiment}', which may hold "
                "other nights and pins. Leave out tracking=off."
            )
    if causes or gaps.sweeps or gaps.lacks_a_decision:
        raise IncompleteHistory("\n".join(causes))
    return sweeps


def _spared(
    archive: MlflowArchive, sweeps: list[Summary], recent: set[str], needed: dict[str, set[str]]
) -> dict[str, str]:
    """By id, why a sweep keeps all its files."""
    pinned = {pin.sweep_id for pin in archive.pins().values()}
    unmarked = {sweep.sweep_id for sweep in sweeps if not sweep.repository} - recent
    is_shared = bool(unmarked) and _has_other_repositories(archive, sweeps)
    reasons = {}
    for sweep in sweeps:
        name, folder = sweep.sweep_id, archive.folder(sweep.sweep_id)
        if name in recent:
            reasons[name] = "recent"
        elif not sweep.finished_at or (folder and is_running(folder)):
            reasons[name] = "unfinished"
        elif name in pinned:
            reasons[name] = "pinned"
        elif name in needed and needed[name] >= sweep.readings.keys():
            reasons[name] = "holding last good versions, latest results or open regressions"
        elif is_shared and name in unmarked:
            reasons[name] = "in another repository's history too"
        elif folder and is_in_an_outbox(archive.home, folder):
            reasons[name] = _UNSENT
    return reasons


def _has_other_repositories(archive: MlflowArchive, ours: list[Summary]) -> bool:
    remote = MlflowRemote(archive.tracking) if archive.tracking else None
    everyones = Archive(archive.home, remote)
    return len(everyones.summaries()) != len(ours) or bool(everyones.warnings)


def _local_files(home: Path, folder: Path, kept: list[str]) -> _LocalFiles:
    """Found by looking, and never by a path in a record."""
    stamp, kept_folders = journal_stamp(folder), {case_folder(folder, name) for name in kept}
    files = [file for file in folder.glob("cases/*/*") if file.parent not in kept_folders]
    files += [folder / RESERVE, *folder.glob(".*.partial")]  # a killed process leaves them
    files.append(folder / ABRIDGED)
    if not kept:
        files.append(folder / REPORT)
    sizes = {file: freed_by(file) for file in files if lies_in(home, file)}
    return _LocalFiles(folder, stamp, sizes)


def _prune_folder(files: _LocalFiles, removes: bool, errors: list[str]) -> list[int]:
    if not removes or not files.sizes:
        return list(files.sizes.values())
    try:
        lock = take_lock(files.folder)
    except UsageError:  # it has just been resumed
        return []
    with lock:
        if journal_stamp(files.folder) != files.stamp:
            return []
        with contextlib.suppress(OSError):  # a disk with no room needs pruning most
            (files.folder / PRUNED).touch(exist_ok=False)
        sizes = _remove(files.sizes, errors)
        for folder in {file.parent for file in files.sizes} - {files.folder}:
            with contextlib.suppress(OSError):  # it is not empty
                folder.rmdir()
    return sizes


def _other_files(home: Path, cutoff: float, commits: set[str | None]) -> dict[str, dict[Path, int]]:
    """Downloaded summaries stay, since they are the history while MLflow is down."""
    found = {
        "logs of builds": [log for log in home.glob("builds/*.log") if log.stem not in commits],
        "downloaded sweeps": [
            *home.glob(f"cache/*/*-{SWEEP_FILE}"),
            *home.glob(f"cache/*/*-{SAMPLES}"),
            *home.glob(f"cache/*/*-{ABRIDGED}"),
        ],
    }
    return {
        what: {f: freed_by(f) for f in files if lies_in(home, f) and f.stat().st_mtime < cutoff}
        for what, files in found.items()
    }


def _remove(sizes: dict[Path, int], errors: list[str]) -> list[int]:
    removed = []
    for file, size in sizes.items():
        try:
            file.unlink(missing_ok=True)
            removed.append(size)
        except OSError as error:
            errors.append(f"cannot remove {file}: {error.strerror}")
    return removed
