"""The files that a verdict is written to."""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator._errors import UsageError

if TYPE_CHECKING:
    from orchestrator._results import Sweep
    from orchestrator._verdicts import Judgement
    from orchestrator.store._archive import Archive

FORMATS = {
    "markdown": "write the verdict for a pull request",
    "junit": "write the verdict as JUnit XML",
    "html": "write the report, as one self-contained page",
}


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    for name, job in FORMATS.items():
        parser.add_argument(f"--{name}", metavar="FILE", help=job)


def check_outputs(args: argparse.Namespace) -> None:
    """Refuses now, before anything is measured, a file that could not be written afterwards."""
    flags: dict[str, str] = {}
    for name, path in _asked_for(args).items():
        if problem := _why_unwritable(path):
            raise UsageError(f"--{name} cannot write '{path}': {problem}. Name another file.")
        if (other := flags.setdefault(os.path.realpath(path), name)) != name:
            raise UsageError(f"--{other} and --{name} both name '{path}'. Give each its own file.")


def write_outputs(
    args: argparse.Namespace,
    judgement: "Judgement",
    sweep: "Sweep",
    archive: "Archive",
    base: "Sweep | None" = None,
) -> None:
    from orchestrator.report._junit import junit
    from orchestrator.report._markdown import markdown

    views = {
        "markdown": lambda: markdown(judgement, sweep),
        "junit": lambda: junit(judgement, sweep),
    }
    for name, path in _asked_for(args).items():
        if name in views:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(views[name](), encoding="utf-8")


def store_report(
    folder: Path, sweep: "Sweep", archive: "Archive", base: "Sweep | None" = None
) -> None:
    pass


def _asked_for(args: argparse.Namespace) -> dict[str, Path]:
    typed = {name: getattr(args, name, None) for name in FORMATS}
    return {name: Path(os.path.expanduser(to)) for name, to in typed.items() if to is not None}  # noqa: PTH111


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
