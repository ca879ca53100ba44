"""What an archive needs from a store that several machines share. tracking/ provides it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from orchestrator.model.results import Sweep
from orchestrator.model.summary import Summary
from orchestrator.store.abridged import Abridged
from orchestrator.store.notes import Note


@dataclass(frozen=True)
class Outage:
    """The store could not be asked what it holds."""

    # It lies in this home, and when it was last read, all that it held had been made here.
    is_private: bool
    cause: str = ""


@dataclass(frozen=True)
class Held:
    """What a machine has, and need not download."""

    # Of the sweeps and notes on its disk.
    ids: list[str]
    # By id, the revisions of sweeps that its abridged history stands in for.
    spared: dict[str, list[str]]
    # The marks of its repository.
    marks: list[str]


class RemoteHistory(Protocol):
    """What the store held when it was asked. A sweep that cannot be read raises UsageError."""

    @property
    def revisions(self) -> Mapping[str, str]:
        """By the id of each sweep, a text that changes whenever the sweep does."""

    @property
    def abridged(self) -> Abridged | None:
        """The repository's newest, if it was worth a download."""

    @property
    def outage(self) -> Outage | None: ...

    @property
    def lacks_a_decision(self) -> bool:
        """Whether `notes` had to leave out a pin or an acceptance."""

    def outline(self, sweep_id: str) -> Summary | None:
        """What is known of a sweep without its files: no readings."""

    def summary(self, sweep_id: str) -> Summary: ...

    def sweep(self, sweep_id: str) -> Sweep: ...

    def fetch(self, sweep_ids: list[str]) -> None:
        """Asks for these in one go, so that `sweep` need not ask for each."""

    def fetch_summaries(self, sweep_ids: list[str]) -> None:
        """The same for `summary`."""

    def notes(self) -> list[Note]: ...


class Remote(Protocol):
    @property
    def experiment(self) -> str:
        """The name of the history. A store may hold several."""

    def history(self, home: Path, held: Held, warn: Callable[[str], None]) -> RemoteHistory:
        """An outage is only a warning."""

    def upload_note(self, file: Path, sweep_folder: Path | None) -> str | None:
        """Uploads the sweep too, if one is given. Returns why it failed, if it did."""
