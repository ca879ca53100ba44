"""A case's last good version, found by replaying its nights in order.

Nothing is stored but the nights themselves, so every machine that reads them finds the same one.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Protocol

from orchestrator.judge.comparisons import main_metric
from orchestrator.model.summary import GIT_MISSING, PastRow, Point, Summary
from orchestrator.model.verdicts import RECENT

LEVEL_NIGHTS = 10
# Settings that were swept on this many days are a nightly's, and not someone's experiment.
ROUTINE_DAYS, DAY_S = 3, 86_400
_Settings = tuple[str, ...]


class Lineage(Protocol):
    """What git says of the commits that sweeps ran at."""

    def is_elsewhere(self, sweep: Summary) -> bool:
        """Main made its commit after tonight's branch forked."""

    def is_behind(self, sweep: Summary, other: Summary) -> bool:
        """Its commit is an ancestor of the other's."""


@dataclass
class LastGood:
    version: Point
    # The version's own night, and those since that were shown to be the same. Oldest first.
    normal: list[Point]
    # A metric that was slower when the version moved is still held against the one before.
    held_back: dict[str, "LastGood"] = field(default_factory=dict)
    # The night before, if it was faster. By stored numbers, one night may have been lucky.
    faster_once: Point | None = None

    @classmethod
    def at(cls, point: Point) -> "LastGood":
        return cls(point, [point])

    def after(self, night: Point, accepted: Collection[str]) -> "LastGood":
        if not night.reading.dependencies:
            return self._after_an_untraced_night(night, accepted)
        rows = {row.metric: row for row in night.reading.rows if row.against == RECENT}
        main_name = main_metric(night.reading)
        main = rows.get(main_name)
        state = self._fallen_to(main.base_sweep) if main else self
        if main and main.base_sweep != state.version.sweep.sweep_id:
            main = None  # it was judged against another version, so it says nothing of this one
        main_holds = main is not None and main.verdict in ("same", "faster")
        gains = [row for row in rows.values() if state._is_gain(row, night)]
        if main_name in accepted or (main_holds and (accepted or gains)):
            return state._moved_to(night, rows, accepted)
        if accepted:  # the main metric stays where it is
            moved = dict.fromkeys(accepted, LastGood.at(night))
            return replace(state, held_back=state.held_back | moved)
        is_same = main is not None and main.verdict == "same"
        is_faster = any(row.verdict == "faster" for row in rows.values())
        return replace(
            state,
            normal=[*state.normal, night] if is_same else state.normal,
            faster_once=night if is_faster else None,
        )

    def _after_an_untraced_night(self, night: Point, accepted: Collection[str]) -> "LastGood":
        """Format 1 began without a last good version: a night that raised no alarm was normal."""
        if accepted:
            return LastGood.at(night)
        if night.reading.alarms or self.normal[-1].reading.dependencies:
            return self
        if night.reading.improved and not self.faster_once:
            return replace(self, faster_once=night)
        return LastGood.at(night)

    def _fallen_to(self, sweep_id: str | None) -> "LastGood":
        """A night that could not run the version was paired with a later one."""
        if sweep_id == self.version.sweep.sweep_id:
            return self
        for index, point in enumerate(self.normal):
            if point.sweep.sweep_id == sweep_id and point.reading.dependencies:
                return replace(self, version=point, normal=self.normal[index:])
        return self

    def _is_gain(self, row: PastRow, night: Point) -> bool:
        own = self.held_back.get(row.metric, self)
        if row.base_sweep != own.version.sweep.sweep_id:
            return False  # it could not see the whole history
        if own is not self and row.verdict == "same":
            return True  # mended
        # Without git, an experiment cannot be told from the nightly.
        if row.verdict != "faster" or GIT_MISSING in night.sweep.environment:
            return False
        if row.method != "stored" and not row.why_stored:
            return True
        # More has changed than turns covered, and tonight's readings would become the level.
        # A variable in one person's shell must not set the pace for everyone.
        if not self.faster_once or _flags(night) != _flags(own.version):
            return False
        before = self.faster_once.reading.rows
        return any(each.metric == row.metric and each.verdict == "faster" for each in before)

    def _moved_to(
        self, night: Point, rows: dict[str, PastRow], accepted: Collection[str]
    ) -> "LastGood":
        moved = LastGood.at(night)
        for metric in (rows.keys() | self.held_back.keys()) - set(accepted):
            if not self._is_cleared(metric, rows.get(metric), night):
                moved.held_back[metric] = replace(self.held_back.get(metric, self), held_back={})
        return moved

    def _is_cleared(self, metric: str, row: PastRow | None, night: Point) -> bool:
        """Whether this night may become the metric's normal."""
        if not row:
            return metric in night.reading.values  # or else it was not measured
        if row.verdict == "unclear":
            return not row.admits_large and metric not in self.held_back
        return row.verdict != "slower"


def last_good(
    nights: list[Point],
    head: Summary,
    accepted: Callable[[Point], Collection[str]],
    lineage: Lineage | None,
) -> LastGood | None:
    """Each choice of settings has its own, so a sweep by hand cannot move the nightly's."""
    versions = _BySettings()
    for night in nights:
        settings, metrics = night.sweep.settings, accepted(night)
        before = versions.get(settings)
        after = before.after(night, metrics) if before else LastGood.at(night)
        if before and lineage and not _may_move(before.version, after.version, metrics, lineage):
            after = before
        versions.add(night.sweep, after, is_accepted=bool(metrics))
        if before and metrics:
            versions.share_acceptance(settings, before, after)
    return versions.get(head.settings)


def _may_move(old: Point, new: Point, accepted: Collection[str], lineage: Lineage) -> bool:
    if new is old:
        return True
    if lineage.is_elsewhere(new.sweep):
        return False
    if accepted or not new.reading.dependencies:
        return True
    # An older commit may well be faster. A sweep of it must not undo what was accepted since.
    return not lineage.is_behind(new.sweep, old.sweep)


class _BySettings:
    def __init__(self) -> None:
        self._versions: dict[_Settings, LastGood] = {}
        # Each night's settings, and whether something in it was accepted.
        self._nights: list[tuple[_Settings, bool]] = []
        self._days: dict[_Settings, set[float]] = defaultdict(set)

    def get(self, settings: _Settings) -> LastGood | None:
        return self._versions.get(settings) or self._inherited(settings)

    def add(self, sweep: Summary, version: LastGood, is_accepted: bool) -> None:
        self._versions[sweep.settings] = version
        self._nights.append((sweep.settings, is_accepted))
        self._days[sweep.settings].add(sweep.started_at // DAY_S)

    def share_acceptance(self, settings: _Settings, before: LastGood, after: LastGood) -> None:
        """With the settings that add keys to these, and that still borrow their version."""
        for other, own in self._versions.items():
            if own.version is before.version and _keys(settings) < _keys(other):
                self._versions[other] = after

    def _inherited(self, settings: _Settings) -> LastGood | None:
        """New settings start from the usual ones. Only a nightly's may have keys that they lack."""
        keys = _keys(settings)
        counts: Counter[_Settings] = Counter()
        for other, is_accepted in reversed(self._nights):
            if _keys(other) <= keys or len(self._days[other]) >= ROUTINE_DAYS:
                counts[other] += 1
                if is_accepted or counts.total() == LEVEL_NIGHTS:
                    break
        return self._versions[counts.most_common(1)[0][0]] if counts else None


def _keys(settings: _Settings) -> set[str]:
    return {word.partition("=")[0] for word in settings}


def _flags(night: Point) -> dict[str, str]:
    return {k: v for k, v in night.reading.conditions.items() if k.startswith("env.")}
