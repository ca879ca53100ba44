"""The files that a verdict is written to."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from orchestrator.errors import UsageError
from orchestrator.model.results import Sweep
from orchestrator.model.verdicts import Judgement
from orchestrator.report.csv_file import csv_text
from orchestrator.report.html.page import page
from orchestrator.report.junit import junit
from orchestrator.report.markdown import markdown
from orchestrator.store.archive import Archive
from orchestrator.store.files import write_whole
from orchestrator.tracking.trends import TRENDS_FILE
from orchestrator.workflows.request import Listener
from orchestrator.workflows.trends import trends_of
from orchestrator_backends.common import codec


def check_outputs(outputs: dict[str, Path]) -> None:
    """Refuses now, before anything is measured, a file that could not be written afterwards."""
    flags: dict[str, str] = {}
    for name, path in outputs.items():
        if problem := _why_unwritable(path):
            raise UsageError(f"--{name} cannot write '{path}': {problem}. Name another file.")
        other = flags.setdefault(os.path.realpath(path), name)
        if other != name:
            raise UsageError(f"--{other} and --{name} both name '{path}'. Give each its own file.")


def write_outputs(
    outputs: dict[str, Path],
    judgement: Judgement | None,
    sweep: Sweep,
    archive: Archive,
    listener: Listener,
    base: Sweep | None = None,
) -> bool:
    """Says whether all were written. One that fails must not cost the sweep its upload."""
    views = {
        "html": lambda: _page(sweep, judgement, archive, base, thorough=True),
        "csv": lambda: csv_text(replace(sweep, judgement=judgement)),
    }
    if judgement:
        views["markdown"] = lambda: markdown(judgement, sweep)
        views["junit"] = lambda: junit(judgement, sweep)
    # In place, since a user's file may be a link, a pipe or a CI step's summary.
    written = [
        path
        for name, path in outputs.items()
        if _write(path, views[name], Path.write_bytes, listener)
    ]
    listener.wrote(written)
    return len(written) == len(outputs)


def store_report(
    folder: Path, sweep: Sweep, archive: Archive, listener: Listener, base: Sweep | None = None
) -> None:
    def view() -> str:
        return _page(sweep, sweep.judgement, archive, base, thorough=False)

    _write(folder / "report.html", view, write_whole, listener)


def store_trends(folder: Path, sweep: Sweep, archive: Archive, main_branches: list[str]) -> None:
    """For MLflow's charts. A full disk must not cost the sweep its upload."""
    trends = trends_of(sweep, archive.abridged(sweep.position or sweep.started_at), main_branches)
    with contextlib.suppress(OSError):
        write_whole(folder / TRENDS_FILE, codec.dumps(trends).encode())


def _page(
    sweep: Sweep, judgement: Judgement | None, archive: Archive, base: Sweep | None, thorough: bool
) -> str:
    history = archive.recent(sweep.position or sweep.started_at) if sweep.kind == "sweep" else []
    return page(sweep, judgement, archive.home, history, base, thorough)


def _write(
    path: Path, view: Callable[[], str], write: Callable[[Path, bytes], object], listener: Listener
) -> bool:
    try:
        content = view().encode()
        path.parent.mkdir(parents=True, exist_ok=True)
        write(path, content)
    except Exception as error:
        why = error.strerror if isinstance(error, OSError) else repr(error)
        advice = "The results are stored, and `report` can write it again."
        listener.warn(f"warning: {path} was not written: {why}. {advice}")
        return False
    return True


def _why_unwritable(path: Path) -> str | None:
    try:
        if path.is_dir():
            return "it is a folder"
        nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
        if nearest != path and not nearest.is_dir():
            return f"{nearest} is not a folder"
    except OSError as error:
        return error.strerror
    return None if os.access(nearest, os.W_OK) else f"there is no permission to write {nearest}"
