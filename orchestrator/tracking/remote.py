"""MLflow as the remote of an archive."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from orchestrator.store.archive import Archive
from orchestrator.store.remote import Held
from orchestrator.store.repositories import Checkout
from orchestrator.tracking.child import StoreError
from orchestrator.tracking.download import MlflowHistory
from orchestrator.tracking.location import Tracking
from orchestrator.tracking.outbox import Outbox
from orchestrator.tracking.uploader import upload_now


@dataclass(frozen=True)
class MlflowRemote:
    tracking: Tracking

    @property
    def experiment(self) -> str:
        return self.tracking.experiment

    def history(self, home: Path, held: Held, warn: Callable[[str], None]) -> MlflowHistory:
        return MlflowHistory(home, self.tracking, held, warn)

    def upload_note(self, file: Path, sweep_folder: Path | None) -> str | None:
        folders = [sweep_folder] if sweep_folder else []
        Outbox(self.tracking).add(*folders, file)
        try:
            uploaded = upload_now(self.tracking, folders, [file], hurried=True)
        except StoreError as error:
            return str(error)
        return uploaded.errors[0] if uploaded.errors else None


class MlflowArchive(Archive):
    def __init__(self, home: Path, tracking: Tracking | None) -> None:
        super().__init__(home, MlflowRemote(tracking) if tracking else None, Checkout(Path.cwd()))
        self.tracking = tracking
