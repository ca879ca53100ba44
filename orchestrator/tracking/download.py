"""The sweeps and notes in MLflow, copied by a child process to a cache on this disk."""

import contextlib
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.errors import UsageError
from orchestrator.model.results import Sweep
from orchestrator.model.summary import REPOSITORY, Summary
from orchestrator.paths import create_home
from orchestrator.store.abridged import ABRIDGED, Abridged
from orchestrator.store.files import write_whole
from orchestrator.store.notes import Note, read_note
from orchestrator.store.reading import sweep_from
from orchestrator.store.records import load_json, validate
from orchestrator.store.remote import Held, Outage
from orchestrator.store.samples import SAMPLES, SampleFile
from orchestrator.store.summaries import SUMMARY, decode
from orchestrator.tracking.child import (
    ANSWER_S,
    ChildProcess,
    StoreError,
    Task,
    check_server,
    describe_failure,
    serve,
    show_progress,
)
from orchestrator.tracking.client import load_mlflow, open_client, search
from orchestrator.tracking.index import ABRIDGED_TAG, KINDS, SWEEP_FILE, Entry, sqlite_index
from orchestrator.tracking.location import SAVED_INDEX, Tracking
from orchestrator_backends.common import codec

if TYPE_CHECKING:
    from mlflow import MlflowClient

# A server that has just answered gets longer for each step: a search of a year's runs is slow.
_SERVER_PATIENCE_S = 15
# An abridged history is about as large as so many summaries.
_WORTH_ABRIDGED = 15


@dataclass(frozen=True)
class DownloadRequest:
    """For a file of each of `entries`, or for the index and what judging needs beside `held`."""

    cache: str
    entries: list[Entry] = field(default_factory=list)
    file: str = ""
    held: Held | None = None


@dataclass(frozen=True)
class DownloadResult:
    index: list[Entry]
    # By run, why its file could not be read.
    failures: dict[str, str]


class MlflowHistory:
    def __init__(
        self, home: Path, tracking: Tracking, held: Held, warn: Callable[[str], None]
    ) -> None:
        self._tracking, self._warn = tracking, warn
        self._failures: dict[str, str] = {}
        self._failed_because: str | None = None
        self.outage: Outage | None = None
        self.lacks_a_decision = False
        self._held, here = held, set(held.ids)
        entries = []
        if not tracking.database_file or tracking.database_file.exists() or tracking.why_gone():
            self._cache = self._cache_folder(home, tracking)
            entries = self._index(tracking, held)
        self._sweeps = {entry.id: entry for entry in entries if entry.is_sweep}
        self._notes = [e for e in entries if not e.is_sweep and e.id not in here]
        self.revisions = {name: entry.revision for name, entry in self._sweeps.items()}

    @cached_property
    def abridged(self) -> Abridged | None:
        entry = _with_abridged(self._sweeps.values(), self._held)
        return Abridged.read(entry.cached(self._cache, ABRIDGED)) if entry else None

    def summary(self, sweep_id: str) -> Summary:
        file = self._file(self._sweeps[sweep_id], SUMMARY)
        try:
            return decode(file.read_bytes(), "its summary in MLflow")[0]
        except UsageError:
            file.unlink(missing_ok=True)  # in case only our copy is at fault
            raise

    def outline(self, sweep_id: str) -> Summary | None:
        return self._sweeps[sweep_id].outline()

    def sweep(self, sweep_id: str) -> Sweep:
        entry, source = self._sweeps[sweep_id], f"sweep {sweep_id} in MLflow"
        file = self._file(entry, SWEEP_FILE)
        samples = SampleFile(lambda: self._file(entry, SAMPLES).read_bytes())
        try:
            return sweep_from(load_json(file.read_bytes()), source, samples)
        except ValueError:
            file.unlink(missing_ok=True)
            entry.cached(self._cache, SAMPLES).unlink(missing_ok=True)
            raise UsageError(f"{source} is damaged.") from None

    def fetch(self, sweep_ids: list[str]) -> None:
        self._fetch([self._sweeps[sweep_id] for sweep_id in sweep_ids], SWEEP_FILE)

    def fetch_summaries(self, sweep_ids: list[str]) -> None:
        self._fetch([self._sweeps[sweep_id] for sweep_id in sweep_ids], SUMMARY)

    def notes(self) -> list[Note]:
        found = []
        for entry in self._notes:
            try:
                file = self._file(entry, entry.small_file)
                found.append(read_note(file, f"MLflow's run {entry.run_id}"))
            except UsageError as error:
                self.lacks_a_decision |= entry.tags.get("note") != "post"
                self._warn(f"A pin, acceptance or post is left out: {error}")
        return found

    def _cache_folder(self, home: Path, tracking: Tracking) -> Path:
        folder = home / "cache" / tracking.key
        try:
            create_home(home)
            write_whole(folder / "writable", b"")
        except (OSError, UsageError):
            folder = Path(tempfile.mkdtemp(prefix="orchestrator-cache-"))
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return folder

    def _index(self, tracking: Tracking, held: Held) -> list[Entry]:
        saved = self._cache / SAVED_INDEX
        try:
            if why := tracking.why_gone():
                raise StoreError(why)
            entries = sqlite_index(tracking)
            if entries is None or any(_lacking(entries, self._cache, held)):
                entries = self._download(DownloadRequest(str(self._cache), held=held))
        except StoreError as error:
            entries = []
            with contextlib.suppress(OSError, ValueError):
                entries = validate(list[Entry], load_json(saved.read_bytes()))
            lacking = _lacking(entries, self._cache, held)
            unseen = {entry.id for entry, name in lacking if name != ABRIDGED}
            here = set(held.ids)
            was_all_ours = saved.exists() and all(entry.id in here for entry in entries)
            # Any other store may have gained its second writer since it was last read.
            self.outage = Outage(tracking.is_in_the_home and was_all_ours, str(error))
            unseen |= {e.id for e in entries if e.id in here and not _is_cached(e, self._cache)}
            entries = [entry for entry in entries if entry.id not in unseen]
            earlier = ", and what was read from it earlier" if entries else ""
            self._warn(f"Cannot read MLflow: {error}. Using the sweeps on this machine{earlier}.")
            return entries
        with contextlib.suppress(OSError):
            write_whole(saved, codec.dumps(entries).encode())
        return entries

    def _fetch(self, entries: list[Entry], name: str) -> None:
        """In one child, since each takes seconds to load MLflow."""
        untried = [entry for entry in entries if entry.run_id not in self._failures]
        lacking = [entry for entry in untried if not entry.cached(self._cache, name).exists()]
        if lacking:
            with contextlib.suppress(StoreError):
                self._download(DownloadRequest(str(self._cache), lacking, name))

    def _file(self, entry: Entry, name: str) -> Path:
        self._fetch([entry], name)
        file = entry.cached(self._cache, name)
        if not file.exists():
            cause = self._failures.get(entry.run_id) or self._failed_because
            raise UsageError(f"cannot read {name} of {entry.id} from MLflow: {cause}")
        return file

    def _download(self, request: DownloadRequest) -> list[Entry]:
        if self._failed_because:  # one wait is enough
            raise StoreError(self._failed_because)
        try:
            check_server(self._tracking)
            patience_s = _SERVER_PATIENCE_S if self._tracking.is_server else ANSWER_S
            answer = ChildProcess(_DOWNLOAD, self._tracking, request).answer(patience_s)
        except StoreError as error:
            self._failed_because = str(error)
            raise
        self._failures |= answer.failures
        return answer.index


def _work(tracking: Tracking, request: DownloadRequest) -> DownloadResult:
    load_mlflow()
    show_progress()
    client = open_client(tracking)
    index, cache = [], Path(request.cache)
    wanted: Iterable[tuple[Entry, str]] = [(entry, request.file) for entry in request.entries]
    if request.held:
        index = _entries(client, tracking.experiment)
        wanted = _lacking(index, cache, request.held)
    failures = {}
    for entry, name in wanted:
        file = entry.cached(cache, name)
        try:
            content = _content(client, entry, name)
            write_whole(file, content)
            if name == SWEEP_FILE and f'"{SAMPLES}#'.encode() in content:
                samples = _content(client, entry, SAMPLES)
                write_whole(entry.cached(cache, SAMPLES), samples)
            show_progress()
        except Exception as error:  # one lost file must not cost the rest
            if name != ABRIDGED:
                failures[entry.run_id] = describe_failure(error, tracking)
    return DownloadResult(index, failures)


def _lacking(index: list[Entry], cache: Path, held: Held) -> Iterator[tuple[Entry, str]]:
    """The files that judging needs. The first may make others needless, once it is there."""

    def without(spared: dict[str, list[str]], entries: list[Entry]) -> list[Entry]:
        return [entry for entry in entries if entry.revision not in spared.get(entry.id, ())]

    here = set(held.ids)
    entries = without(held.spared, [entry for entry in index if entry.id not in here])
    entries = [entry for entry in entries if not _is_cached(entry, cache)]
    shared = _with_abridged(index, held)
    if shared:
        file = shared.cached(cache, ABRIDGED)
        if not file.exists() and sum(entry.is_sweep for entry in entries) > _WORTH_ABRIDGED:
            yield shared, ABRIDGED
        if entries and (abridged := Abridged.read(file)):
            entries = without(abridged.spared, entries)
    for entry in entries:
        yield entry, entry.small_file


def _is_cached(entry: Entry, cache: Path) -> bool:
    return entry.cached(cache, entry.small_file).exists()


def _with_abridged(index: Iterable[Entry], held: Held) -> Entry | None:
    """The newest sweep of this repository that has the abridged history."""
    found = []
    for entry in index:
        marks = set(entry.tags.get(REPOSITORY, "").split())
        is_ours = not (marks and held.marks) or not marks.isdisjoint(held.marks)
        if is_ours and ABRIDGED_TAG in entry.tags:
            found.append(entry)
    return max(found, key=lambda entry: entry.id, default=None)


def _entries(client: "MlflowClient", name: str) -> list[Entry]:
    experiment = client.get_experiment_by_name(name)
    if not experiment:
        return []
    entries = []
    for kind in KINDS:
        show_progress()
        for run in search(client, experiment.experiment_id, f"tags.kind = '{kind}'"):
            if run.info.lifecycle_stage == "active":
                entries.append(Entry.of(run.info.run_id, run.data.tags))
    return [entry for entry in entries if entry]


def _content(client: "MlflowClient", entry: Entry, name: str) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        return Path(client.download_artifacts(entry.run_id, name, scratch)).read_bytes()


_DOWNLOAD = Task("orchestrator.tracking.download", DownloadRequest, DownloadResult, _work)

if __name__ == "__main__":
    serve(_DOWNLOAD)
