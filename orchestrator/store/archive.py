"""Every sweep, pin and acceptance of one history: those on this disk and those in MLflow."""

import contextlib
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from orchestrator.errors import UsageError
from orchestrator.judge.abridgement import Abridgement, Shortened, abridge
from orchestrator.judge.baselines import RECENT_NIGHTS
from orchestrator.model.notes import Acceptance, Pin, Post, order_of
from orchestrator.model.results import Sweep
from orchestrator.model.summary import GIT_MISSING, Summary, summary_of
from orchestrator.model.verdicts import PINNED
from orchestrator.paths import create_home
from orchestrator.store.abridged import ABRIDGED, Abridged, encode_abridged
from orchestrator.store.files import text_digest, write_whole
from orchestrator.store.folders import experiment_of, journal_stamps, time_in
from orchestrator.store.notes import Note, Record, note_files, read_note, write_note
from orchestrator.store.reading import read_plan, read_sweep
from orchestrator.store.remote import Held, Outage, Remote, RemoteHistory
from orchestrator.store.repositories import Checkout, Scope
from orchestrator.store.summaries import local_summary

R = TypeVar("R", Pin, Acceptance, Post)

_LATEST = re.compile(r"latest(?:~(\d{1,9}))?")
_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}")
_MOST_NAMED = 5
# So many of the newest sweeps stay out of the abridged history, since they may still be resumed or
# be overtaken. It is made again once as many more have come.
_UNABRIDGED = 5
# Each batch that MLflow is asked for costs seconds.
_FIRST_BATCH, _GROWTH = 30, 8


@dataclass(frozen=True)
class Gaps:
    """What could not be read of a history."""

    outage: Outage | None
    # For each such sweep, as much as is known of it.
    sweeps: list[Summary | None]
    lacks_a_decision: bool


@dataclass
class _Listing:
    """Everyone's sweeps, for as long as no journal changes."""

    # Oldest first. They may lack their readings.
    sweeps: list[Summary]
    # For each that cannot be read, as much as is known of it.
    unreadable: dict[str, Summary | None]
    scope: Scope


class Archive:
    """The disk is looked at on every call, and MLflow once. `warnings` grows as they are.

    With a `checkout`, it leaves out what other repositories have stored.
    """

    def __init__(
        self, home: Path, remote: Remote | None = None, checkout: Checkout | None = None
    ) -> None:
        self.home, self.checkout = home, checkout
        self._remote = remote
        self.warnings: list[str] = []
        # By id: the version that was read, and what it held.
        self._loaded: dict[str, tuple[str, Summary]] = {}
        self._failures: dict[tuple[str, str], UsageError] = {}
        # By the name of each folder, its journal's stamp. Then by id, the name of each folder.
        self._stamps: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._listed: _Listing | None = None
        self._lacks_a_note = False

    def headers(self) -> list[Summary]:
        """Oldest first, and maybe without their readings. See `summaries`."""
        listing = self._listing()
        return [each for each in listing.sweeps if each.sweep_id not in listing.scope.foreign]

    def summaries(self, ids: Iterable[str] | None = None) -> list[Summary]:
        """All, oldest first, or these. One that cannot be read is left out, with a warning."""
        return list(self.each_summary(ids, keep=True))

    def each_summary(
        self, ids: Iterable[str] | None = None, keep: bool = False
    ) -> Iterator[Summary]:
        """One at a time, for a caller that may stop early, or has no room for them all."""
        waiting = [each.sweep_id for each in self.headers()] if ids is None else list(ids)
        self._look()
        size = len(waiting) if keep else _FIRST_BATCH
        while waiting:
            batch, waiting, size = waiting[:size], waiting[size:], size * _GROWTH
            self._fetch_summaries(batch)
            for sweep_id in batch:
                try:
                    yield self._summary(sweep_id, keep)
                except UsageError as error:
                    self._warn(f"Sweep {sweep_id} is left out: {error}")

    def abridged(self, order: float, whole: Collection[str] = ()) -> list[Summary]:
        """The summaries, less the readings that a sweep at this place in the order cannot need."""
        return self._abridged(order, whole)[0]

    def recent(self, order: float) -> list[Summary]:
        """The same, with only the latest nights of each case. They give its noise and its chart."""
        # A sweep without git counts only once it is accepted, which the file may not have known.
        without_git = {each.sweep_id for each in self.headers() if GIT_MISSING in each.environment}
        whole = without_git.intersection(each.sweep_id for each in self.acceptances())
        for file in self._files_before(order):
            if file.recent is not None and (sweeps := self._shortened(file.recent, whole)):
                return sweeps
        return self._all_before(order)

    def for_judging(self, order: float) -> tuple[list[Summary], Abridgement]:
        """The same, with what recalls the readings that only a rare verdict needs."""
        return self._abridged(order)[:2]

    def renew_abridged(self, sweep_id: str) -> None:
        """Abridges the history again if it has grown. MLflow gets the file with this sweep's."""
        sweeps, earlier, covered = self._abridged(math.inf)
        nights = [sweep for sweep in sweeps if not sweep.why_no_baseline]
        newest = {sweep.sweep_id for sweep in (*sweeps[-_UNABRIDGED:], *nights[-_UNABRIDGED:])}
        older = [sweep for sweep in self._listing().sweeps if sweep.sweep_id not in newest]
        added = [sweep for sweep in older if sweep.sweep_id not in covered]
        if len(older) <= RECENT_NIGHTS or len(added) < _UNABRIDGED:
            return
        nights, later = nights[:-_UNABRIDGED], nights[-_UNABRIDGED:]
        kept = abridge(nights, later, self.acceptances(), earlier, self._pinned_ids())
        versions = {}
        for sweep in older:
            found = self.version(sweep.sweep_id), self._revisions.get(sweep.sweep_id)
            versions[sweep.sweep_id] = sorted(set(filter(None, found)))
        content = encode_abridged(older, versions, nights, kept)
        with contextlib.suppress(OSError):  # a read-only or full disk only makes it slower
            write_whole(self.cache_file(ABRIDGED), content)
            # With a sweep that only this disk has, it would fit no other machine's history.
            is_shared = all(night.sweep_id in self._revisions for night in nights)
            if is_shared and (folder := self.folder(sweep_id)):
                write_whole(folder / ABRIDGED, content)

    def version(self, sweep_id: str) -> str:
        """Changes whenever the sweep does. As of the last call that looked at the disk."""
        name = self._names.get(sweep_id)
        return self._stamps[name] if name else self._revisions.get(sweep_id, "")

    def cache_file(self, name: str) -> Path:
        """A home may hold the histories of several experiments and repositories."""
        history = [self._remote.experiment if self._remote else "", *self._marks]
        return self.home / "cache" / f"{text_digest(' '.join(history))}-{name}"

    def gaps(self) -> Gaps:
        listing, remote = self._listing(), self._remote_history
        foreign = listing.scope.foreign
        self._everyones_records()
        return Gaps(
            self.outage,
            [known for name, known in listing.unreadable.items() if name not in foreign],
            self._lacks_a_note or bool(remote and remote.lacks_a_decision),
        )

    def next_position(self, now: float) -> float:
        """Later than every sweep and note that is known, whatever their clocks or ours say."""
        listing = self._listing()
        sweeps = [*listing.sweeps, *filter(None, listing.unreadable.values())]
        taken = [*(sweep.order for sweep in sweeps), *map(order_of, self._everyones_records())]
        return max(now, math.nextafter(max(taken, default=0), math.inf))

    def resolve(self, ref: str) -> Summary:
        """`ref` is an id or the start of one, `latest`, `latest~N` or a pinned name."""
        if latest := _LATEST.fullmatch(ref):
            return self._summary(self._latest(int(latest[1] or 0)).sweep_id)
        if self.folder(ref):  # without asking MLflow
            return self._summary(ref)
        return self._summary(self._find(ref, {*self._names, *self._revisions}))

    def sweep(self, ref: str) -> Sweep:
        sweep_id = self.resolve(ref).sweep_id
        return self._sweep(sweep_id)

    def sweeps(self, ids: list[str]) -> Iterator[Sweep]:
        """One at a time. One that cannot be read is left out, with a warning."""
        self._look()
        elsewhere = [sweep_id for sweep_id in ids if sweep_id not in self._names]
        if elsewhere and self._remote_history:
            self._remote_history.fetch(elsewhere)
        for sweep_id in ids:
            try:
                yield self._sweep(sweep_id)
            except UsageError as error:
                self._warn(f"Sweep {sweep_id} is left out: {error}")

    def names(self, summaries: list[Summary]) -> dict[str, list[str]]:
        """By id, the other names that `resolve` takes. `summaries` are all of this history's."""
        names: dict[str, list[str]] = {}
        newest_first = [summary for summary in reversed(summaries) if summary.kind == "sweep"]
        unreadable = self._newest_unreadable()
        for back, summary in enumerate(newest_first):
            if summary.order > unreadable:
                names[summary.sweep_id] = [_latest_name(back)]
        for name, pin in sorted(self.pins().items()):
            names.setdefault(pin.sweep_id or "", []).append(name)
        return names

    @property
    def outage(self) -> Outage | None:
        return self._remote_history.outage if self._remote_history else None

    def folder(self, sweep_id: str) -> Path | None:
        """Where its journal is, if that is on this machine."""
        self._look()
        return self._folder(sweep_id)

    def includes(self, sweep_id: str) -> bool:
        """False for another experiment's or repository's, which `resolve` still finds by its id."""
        folder = self.folder(sweep_id)
        here = folder is not None and self._is_ours(experiment_of(folder))
        is_known = here or sweep_id in self._revisions
        return is_known and sweep_id not in self._listing().scope.foreign

    def pins(self) -> dict[str, Pin]:
        newest = {pin.name: pin for pin in self._records(Pin)}
        return {name: pin for name, pin in newest.items() if pin.sweep_id}

    def acceptances(self) -> list[Acceptance]:
        return self._records(Acceptance)

    def posts(self) -> list[Post]:
        return self._records(Post)

    def add(self, record: Record) -> str | None:
        """Keeps it on this disk, then in MLflow. Returns why MLflow lacks it, if it does."""
        marks = " ".join(sorted(self._listing().scope.marks or ()))
        record = replace(record, position=self.next_position(record.at), repository=marks)
        note = Note.new(record, self._remote.experiment if self._remote else None)
        file = write_note(create_home(self.home), note)
        if not self._remote:
            return None
        # A decision is of no use to another machine without its sweep.
        folder = None if isinstance(record, Post) else self.folder(record.sweep_id or "")
        return self._remote.upload_note(file, folder)

    @cached_property
    def _remote_history(self) -> RemoteHistory | None:
        if not self._remote:
            return None
        self._look()
        ids = [*self._names, *(file.stem for file in note_files(self.home))]
        spared = self._own_abridged.spared if self._own_abridged else {}
        return self._remote.history(self.home, Held(ids, spared, self._marks), self._warn)

    @property
    def _revisions(self) -> Mapping[str, str]:
        return self._remote_history.revisions if self._remote_history else {}

    @property
    def _marks(self) -> list[str]:
        return sorted(self.checkout.marks) if self.checkout else []

    @cached_property
    def _own_abridged(self) -> Abridged | None:
        return Abridged.read(self.cache_file(ABRIDGED))

    @cached_property
    def _abridged_files(self) -> list[Abridged]:
        """The one that covers more comes first."""
        shared = self._remote_history.abridged if self._remote_history else None
        return sorted(filter(None, [self._own_abridged, shared]), key=lambda f: -len(f.headers))

    def _abridged(
        self, order: float, whole: Collection[str] = ()
    ) -> tuple[list[Summary], Abridgement, Collection[str]]:
        """Also gives the ids that the file covers. Without one that fits, it reads every sweep."""
        for file in self._files_before(order):
            kept = file.abridgement
            if kept and (sweeps := self._shortened(kept.readings, {*whole, *self._pinned_ids()})):
                later = [each for each in sweeps if not each.why_no_baseline][len(file.nights) :]
                if kept.foresaw(later, self.acceptances()):
                    return sweeps, kept, file.headers
        return self._all_before(order), Abridgement(), ()

    def _files_before(self, order: float) -> Iterator[Abridged]:
        """Those whose nights are still this history's first, and all come before this place."""
        nights = [each for each in self.headers() if not each.why_no_baseline]
        for file in self._abridged_files:
            covered = nights[: len(file.nights)]
            ids = [each.sweep_id for each in covered]
            fits = ids == file.nights and all(file.header(i, self.version(i)) for i in ids)
            if fits and not (covered and order <= covered[-1].order):
                yield file

    def _shortened(self, left: Shortened, whole: Collection[str] = ()) -> list[Summary] | None:
        """The sweeps in `left` have only those readings. None if another cannot be read."""
        headers = self.headers()
        wanted = [
            each.sweep_id
            for each in headers
            if each.sweep_id in whole or not (each.why_no_baseline or each.sweep_id in left)
        ]
        read = {each.sweep_id: each for each in self.summaries(wanted)}
        if read.keys() != set(wanted):
            return None
        for each in headers:
            if each.sweep_id in left and each.sweep_id not in read:
                read[each.sweep_id] = replace(each, readings=left[each.sweep_id])
        return [read.get(each.sweep_id, each) for each in headers]

    def _all_before(self, order: float) -> list[Summary]:
        return self.summaries(each.sweep_id for each in self.headers() if each.order <= order)

    def _pinned_ids(self) -> list[str]:
        pin = self.pins().get(PINNED)
        return [pin.sweep_id] if pin and pin.sweep_id else []

    def _warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    def _look(self) -> None:
        """Finds the folders by name, and one that was renamed or copied also by the id inside."""
        stamps = journal_stamps(self.home)
        if stamps == self._stamps:
            return
        self._stamps, self._names, self._listed = stamps, {name: name for name in stamps}, None
        for name in stamps:
            if not _ID.fullmatch(name):
                with contextlib.suppress(UsageError):
                    self._names.setdefault(local_summary(self._path(name)).sweep_id, name)

    def _path(self, name: str) -> Path:
        return self.home.joinpath("sweeps", name)

    def _folder(self, sweep_id: str) -> Path | None:
        return self._path(self._names[sweep_id]) if sweep_id in self._names else None

    def _is_ours(self, experiment: str | None) -> bool:
        return not self._remote or experiment in (None, self._remote.experiment)

    def _summary(self, sweep_id: str, keep: bool = True) -> Summary:
        version = self.version(sweep_id)
        if (sweep_id, version) in self._failures:
            raise self._failures[sweep_id, version]
        if sweep_id in self._loaded and self._loaded[sweep_id][0] == version:
            return self._loaded[sweep_id][1]
        try:
            summary = self._read_summary(sweep_id)
        except UsageError as error:
            self._failures[sweep_id, version], self._listed = error, None
            raise
        if keep:
            self._loaded[sweep_id] = version, summary
        return summary

    def _read_summary(self, sweep_id: str) -> Summary:
        if folder := self._folder(sweep_id):
            try:
                return local_summary(folder)
            except UsageError as error:
                if sweep_id not in self._revisions:
                    raise
                self._warn(f"Sweep {sweep_id} is read from MLflow: {error}")
        if not self._remote_history or sweep_id not in self._revisions:
            raise UsageError(f"it is no longer in {self.where()}.")
        return self._remote_history.summary(sweep_id)

    def _fetch_summaries(self, ids: list[str]) -> None:
        elsewhere = [i for i in ids if i not in self._names and i in self._revisions]
        untried = [i for i in elsewhere if (i, self.version(i)) not in self._failures]
        if untried and self._remote_history:
            self._remote_history.fetch_summaries(untried)

    def _sweep(self, sweep_id: str) -> Sweep:
        if folder := self._folder(sweep_id):
            try:
                return read_sweep(folder)
            except UsageError:
                if sweep_id not in self._revisions:
                    raise
        assert self._remote_history
        return self._remote_history.sweep(sweep_id)

    def _listing(self) -> _Listing:
        self._look()
        if self._listed:
            return self._listed
        ids = [i for i, name in self._names.items() if self._is_ours(self._experiment(name))]
        known = {sweep_id: self._header(sweep_id) for sweep_id in [*ids, *self._revisions]}
        self._fetch_summaries([sweep_id for sweep_id, header in known.items() if not header])
        sweeps, unreadable = [], {}
        for sweep_id, header in known.items():
            try:
                summary = header or self._summary(sweep_id)
                if summary.sweep_id == sweep_id:  # a copy must not count twice
                    sweeps.append(summary)
            except UsageError as error:
                unreadable[sweep_id] = self._outline(sweep_id)
                self._warn(f"Sweep {sweep_id} is left out: {error}")
        scope = self._scope([*sweeps, *filter(None, unreadable.values())])
        self._listed = _Listing(sorted(sweeps, key=_rank), unreadable, scope)
        return self._listed

    def _experiment(self, name: str) -> str | None:
        return experiment_of(self._path(name)) if self._remote else None

    def _header(self, sweep_id: str) -> Summary | None:
        version = self.version(sweep_id)
        if (sweep_id, version) in self._failures:
            return None
        headers = (file.header(sweep_id, version) for file in self._abridged_files)
        return next(filter(None, headers), None)

    def _outline(self, sweep_id: str) -> Summary | None:
        folder = self._folder(sweep_id)
        if plan := folder and read_plan(folder):
            return summary_of(plan)
        if self._remote_history and sweep_id in self._revisions:
            return self._remote_history.outline(sweep_id)
        return None

    def _scope(self, sweeps: list[Summary]) -> Scope:
        if not self.checkout:
            return Scope()
        scope = Scope.of(self.checkout, sorted(sweeps, key=_rank))
        if scope.is_a_guess:
            self._warn(
                f"Several repositories have sweeps in {self.where()}, and this folder is in none. "
                "Only the history of the newest sweep is used. Run this in a checkout to choose."
            )
        return scope

    def _records(self, kind: type[R]) -> list[R]:
        """Oldest first."""
        records = [record for record in self._everyones_records() if isinstance(record, kind)]
        scope = self._listing().scope if records and self.checkout else Scope()
        return [record for record in records if scope.holds(record, record.sweep_id)]

    def _everyones_records(self) -> list[Record]:
        remote_notes = self._remote_history.notes() if self._remote_history else []
        notes = {note.id: note for note in remote_notes}
        self._lacks_a_note = False
        for file in note_files(self.home):
            try:
                note = read_note(file)
            except UsageError as error:
                self._lacks_a_note = True
                self._warn(f"A pin, acceptance or post is left out: {error}")
                continue
            if self._is_ours(note.experiment):
                notes[note.id] = note
        in_order = sorted(notes.values(), key=lambda note: (order_of(note.record), note.id))
        return [note.record for note in in_order]

    def _latest(self, back: int) -> Summary:
        sweeps = [summary for summary in self.headers() if summary.kind == "sweep"]
        if back < len(sweeps):
            chosen = sweeps[-1 - back]
            if chosen.order <= self._newest_unreadable():  # the verdict would be on the wrong one
                raise self._not_found("`latest` cannot count past an unreadable sweep. Give an id.")
            return chosen
        if not sweeps:
            raise self._not_found(f"there are no sweeps in {self.where()}. Run `sweep` first.")
        oldest = _latest_name(len(sweeps) - 1)
        raise self._not_found(f"there is no latest~{back}: the oldest sweep is {oldest}.")

    def _newest_unreadable(self) -> float:
        """Its place in the order, which `latest` cannot count past."""
        listing, newest = self._listing(), -math.inf
        for name, known in listing.unreadable.items():
            order = known.order if known else time_in(name)
            if order and name not in listing.scope.foreign:
                newest = max(newest, order)
        return newest

    def _find(self, ref: str, known: set[str]) -> str:
        pins = self.pins()
        if ref in pins:
            pinned = pins[ref].sweep_id
            if pinned in known:
                return pinned
            raise self._not_found(
                f"'{ref}' is pinned to sweep {pinned}, which is not in {self.where()}. "
                "Run `sync` where it was measured, or pin another with `baseline`."
            )
        if ref in known:
            return ref
        matches = sorted(sweep_id for sweep_id in known if ref and sweep_id.startswith(ref))
        if len(matches) == 1:
            return matches[0]
        if matches:
            named = ", ".join(matches[-_MOST_NAMED:])
            raise UsageError(f"{len(matches)} sweeps start with '{ref}', such as {named}.")
        choices = ", ".join(["latest", "latest~1", *pins, *sorted(known)[-_MOST_NAMED:]])
        hint = f"Give an id, its start, or a name: {choices}." if known else "Run `sweep` first."
        raise self._not_found(f"there is no sweep or pin '{ref}' in {self.where()}. {hint}")

    def where(self) -> str:
        if self._remote:
            return f"{self.home} or the MLflow experiment '{self._remote.experiment}'"
        return str(self.home)

    def _not_found(self, message: str) -> UsageError:
        return UsageError("\n".join([message, *self.warnings]))


def _latest_name(back: int) -> str:
    return f"latest~{back}" if back else "latest"


def _rank(summary: Summary) -> tuple[float, float, str]:
    return summary.order, summary.started_at, summary.sweep_id
