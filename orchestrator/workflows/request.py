"""What a workflow is given: the user's request, and a listener to tell what happens."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.config.invocation import Invocation
from orchestrator.config.load import Config
from orchestrator.model.results import CaseResult, Sweep
from orchestrator.model.verdicts import Judgement
from orchestrator.tracking.location import Tracking
from orchestrator.tracking.uploader import UploadResult
from orchestrator.workflows.checkouts import Checkouts


@dataclass(frozen=True, kw_only=True)
class Request:
    # As it was typed, for the record and for the commands that are printed.
    invocation: Invocation
    config: Config
    # The files to write, by format: `html`, `markdown`, `junit` or `csv`.
    outputs: dict[str, Path] = field(default_factory=dict)
    # On the monotonic clock. A budget counts from here.
    started: float = field(default_factory=time.monotonic)
    # Shared by all its steps, so that each commit is built once.
    checkouts: Checkouts = field(default_factory=Checkouts, compare=False)

    def deadline(self, share: float = 1.0) -> float | None:
        """When that share of the budget is spent."""
        budget = self.config.sweep.budget
        return self.started + share * budget if budget else None


@dataclass(frozen=True)
class Upload:
    tracking: Tracking
    result: UploadResult
    # The commands that open the store, and that upload what it lacks.
    ui: str
    sync: str


class Listener:
    """This one ignores everything. The command line's prints."""

    def note(self, text: str) -> None:
        pass

    def detail(self, text: str) -> None:
        pass

    def warn(self, text: str) -> None:
        pass

    @contextlib.contextmanager
    def progress(self, total: int) -> Iterator[Callable[[CaseResult], None]]:
        """Gives the function to call with each finished case."""
        yield lambda result: None

    def judged(self, sweep: Sweep) -> None:
        """The verdict is on disk. Files and the upload are still to come."""

    def compared(self, judgement: Judgement) -> None:
        """The verdict on two stored sweeps. Files are still to come."""

    def wrote(self, files: list[Path]) -> None:
        """Those of the request's outputs that now hold the verdict."""

    def stored(self, folder: Path, upload: Upload | None) -> None:
        pass
