"""The sweeps and notes that were meant for a store and have not reached it.

Each store has its own list, so that a sweep never sends a team's server what was meant for another.
"""

from pathlib import Path

from orchestrator.store.files import write_whole
from orchestrator.store.folders import is_running, sweep_folders
from orchestrator.store.notes import note_files
from orchestrator.tracking.location import Tracking


def is_in_an_outbox(home: Path, folder: Path) -> bool:
    """Whether any store is still waiting for the sweep."""
    return any((outbox / folder.name).exists() for outbox in home.glob("outbox/*"))


class Outbox:
    def __init__(self, tracking: Tracking) -> None:
        self._home = Path(tracking.home)
        self._folder = self._home / "outbox" / tracking.key

    def add(self, *paths: Path) -> None:
        """Before the first attempt, since a driver that is killed cannot do it afterwards."""
        for path in paths:
            write_whole(self._folder / path.name, b"")

    def remove(self, *paths: Path) -> None:
        for path in paths:
            (self._folder / path.name).unlink(missing_ok=True)

    def waiting(self) -> tuple[list[Path], list[Path]]:
        """The folders of sweeps that have ended, and the files of notes."""
        names = {entry.name for entry in self._folder.glob("*")}
        if not names:
            return [], []
        folders = [folder for folder in sweep_folders(self._home) if folder.name in names]
        notes = [file for file in note_files(self._home) if file.name in names]
        return [folder for folder in folders if not is_running(folder)], notes
