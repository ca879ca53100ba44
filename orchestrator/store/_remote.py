"""The sweeps and notes in MLflow, read through a cache on this disk."""

import contextlib
import json
import shutil
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path

from orchestrator._errors import UsageError
from orchestrator._paths import create_home
from orchestrator._results import Sweep
from orchestrator._summary import Summary
from orchestrator.store._child import ANSWER_S, Child, StoreError, check_server
from orchestrator.store._files import key_of, write_whole
from orchestrator.store._index import SWEEP_FILE, Entry, sqlite_index
from orchestrator.store._notes import Note, read_note
from orchestrator.store._reading import sweep_from
from orchestrator.store._summaries import decode
from orchestrator.store._tracking import Tracking
from orchestrator_backends import _codec

# A server that has just answered gets longer for each step: a search of a year's runs is slow.
_SERVER_PATIENCE_S = 15


class Remote:
    def __init__(
        self, home: Path, tracking: Tracking | None, here: set[str], warn: Callable[[str], None]
    ) -> None:
        """`here` holds the ids that are on this disk already, and need no download."""
        self._tracking, self._warn = tracking, warn
        self._failures: dict[str, str] = {}
        self._outage: str | None = None
        self._summaries: dict[str, Summary] = {}
        entries = []
        if tracking and (not tracking.database_file or tracking.database_file.exists()):
            self._cache = self._cache_folder(home, tracking)
            entries = self._index(tracking, here)
        self._sweeps = {entry.id: entry for entry in entries if entry.is_sweep}
        self._notes = [e for e in entries if not e.is_sweep and e.id not in here]
        self.sweep_ids = self._sweeps.keys()

    def summary(self, sweep_id: str) -> Summary:
        if sweep_id not in self._summaries:
            entry = self._sweeps[sweep_id]
            file = self._file(entry, entry.small_file)
            try:
                self._summaries[sweep_id] = decode(file.read_bytes(), "its summary in MLflow")[0]
            except UsageError:
                file.unlink(missing_ok=True)  # in case only our copy is at fault
                raise
        return self._summaries[sweep_id]

    def sweep(self, sweep_id: str) -> Sweep:
        file, source = self._file(self._sweeps[sweep_id], SWEEP_FILE), f"sweep {sweep_id} in MLflow"
        try:
            return sweep_from(json.loads(file.read_bytes()), source)
        except (LookupError, TypeError, ValueError):
            file.unlink(missing_ok=True)
            raise UsageError(f"{source} is damaged.") from None

    def notes(self) -> list[Note]:
        found = []
        for entry in self._notes:
            try:
                file = self._file(entry, entry.small_file)
                found.append(read_note(file, f"MLflow's run {entry.run_id}"))
            except UsageError as error:
                self._warn(f"A pin, acceptance or post is left out: {error}")
        return found

    def _cache_folder(self, home: Path, tracking: Tracking) -> Path:
        folder = home / "cache" / key_of(f"{tracking.address} {tracking.experiment}")
        try:
            create_home(home)
            write_whole(folder / "writable", b"")
        except (OSError, UsageError):
            folder = Path(tempfile.mkdtemp(prefix="orchestrator-cache-"))
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return folder

    def _index(self, tracking: Tracking, here: set[str]) -> list[Entry]:
        saved = self._cache / "index.json"
        try:
            entries = sqlite_index(tracking)
            if entries is None or any(self._lacks(e) for e in entries if e.id not in here):
                entries = self._download({"except": sorted(here)})
        except StoreError as error:
            entries = []
            with contextlib.suppress(OSError, TypeError, ValueError):
                entries = [Entry(**entry) for entry in json.loads(saved.read_bytes())]
            entries = [entry for entry in entries if not self._lacks(entry)]
            earlier = ", and what was read from it earlier" if entries else ""
            self._warn(f"Cannot read MLflow: {error}. Using the sweeps on this machine{earlier}.")
            return entries
        with contextlib.suppress(OSError):
            write_whole(saved, _codec.dumps(entries).encode())
        return entries

    def _lacks(self, entry: Entry) -> bool:
        return not entry.cached(self._cache, entry.small_file).exists()

    def _file(self, entry: Entry, name: str) -> Path:
        file = entry.cached(self._cache, name)
        if not file.exists() and entry.run_id not in self._failures:
            with contextlib.suppress(StoreError):
                self._download({"entry": entry, "file": name})
        if not file.exists():
            cause = self._failures.get(entry.run_id) or self._outage
            raise UsageError(f"cannot read {name} of {entry.id} from MLflow: {cause}")
        return file

    def _download(self, request: dict[str, object]) -> list[Entry]:
        assert self._tracking
        if self._outage:  # one wait is enough
            raise StoreError(self._outage)
        try:
            check_server(self._tracking)
            module, request = "orchestrator.store._download", request | {"to": str(self._cache)}
            patience_s = _SERVER_PATIENCE_S if self._tracking.is_server else ANSWER_S
            answer = Child(module, self._tracking, request).answer(patience_s)
        except StoreError as error:
            self._outage = str(error)
            raise
        self._failures |= answer["failures"]
        return [Entry(**entry) for entry in answer["entries"]]
