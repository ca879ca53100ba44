"""A history without the readings that no later verdict can depend on.

Judging runs on it unchanged, and must give what it gives on the whole history. Of each case, it
keeps the latest nights, those on which the replay in last_good.py may turn, and those that give a
version in use its level. A night that only a rare question needs, such as the level of an older
version, leaves a key. By that, `Abridgement.recall` finds the sweep and reads it whole.

A rule that looks further back than `RECENT_NIGHTS` needs a line here, and a new `RULES`.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator
from dataclasses import dataclass, field

from orchestrator.judge.baselines import RECENT_NIGHTS, Baselines
from orchestrator.judge.checks import shows_the_level
from orchestrator.judge.comparisons import main_metric
from orchestrator.judge.last_good import DAY_S, LEVEL_NIGHTS, ROUTINE_DAYS
from orchestrator.judge.unchanged import settling_night
from orchestrator.model.case_id import split_axes, without_axes
from orchestrator.model.notes import Acceptance
from orchestrator.model.results import SERIES_KEYS, digest
from orchestrator.model.summary import GIT_MISSING, Point, Reading, Summary
from orchestrator.model.verdicts import RECENT, STATUS

# An abridgement that was made under other rules is not used.
RULES = 2
# Stands for a version in the key of a night that may be accepted, or be judged against.
_FORESEEN = "foreseen"

# What is left of each sweep that has lost a reading, by its id.
Shortened = dict[str, dict[str, Reading]]


@dataclass
class Abridgement:
    readings: Shortened = field(default_factory=dict)
    # The keys of every sweep that was old enough to lose one, with spaces between them.
    keys: dict[str, str] = field(default_factory=dict)
    # A digest of each acceptance that it was made under.
    accepted: list[str] = field(default_factory=list)

    def foresaw(self, later: list[Summary], acceptances: list[Acceptance]) -> bool:
        """False once a plain old night has become a version: the nights around it are gone.

        Also once an acceptance has been deleted, since the replay may then turn elsewhere.
        """
        if not _digests(acceptances).issuperset(self.accepted):
            return False
        for sweep_id, cases in _chosen(later, acceptances).items():
            if sweep_id in self.keys:
                wanted = {_key(case_id, _FORESEEN) for case_id in cases}
                if not wanted.issubset(self.keys[sweep_id].split()):
                    return False
        return True

    def recall(
        self,
        head: Summary,
        baselines: Baselines,
        pinned: Summary | None,
        read: Callable[[list[str]], list[Summary]],
    ) -> Baselines:
        """With every old sweep whole that `head`, now that it is measured, turns out to need."""
        asked: set[str] = set()
        while ids := self._lacking(head, baselines, pinned) - asked:
            asked |= ids
            baselines = baselines.with_whole(read(sorted(ids)))
        return baselines

    def _lacking(self, head: Summary, baselines: Baselines, pinned: Summary | None) -> set[str]:
        if not self.readings:
            return set()
        # By key, the place in the order after which a night with it matters.
        wanted: dict[str, float] = {}
        for case in head.readings.values():
            if case.status != "ok":
                continue
            for reference in baselines.references(case, pinned):
                version = reference.version.sweep.sweep_id
                settled = settling_night(Point(head, case), reference, baselines.nights(case))
                for case_id in (case.id, *baselines.old_ids[case.id]):
                    wanted[_key(case_id, version)] = -math.inf
                    if settled is not reference.version:
                        since = settled.sweep.order if settled else -math.inf
                        wanted[_key(case_id, version, case)] = since
        found = {sweep.sweep_id for sweep in baselines.sweeps_like(head)}
        for sweep in baselines.sweeps:
            keys = wanted.keys() & self.keys.get(sweep.sweep_id, "").split()
            if any(sweep.order >= wanted[key] for key in keys):
                found.add(sweep.sweep_id)
        return found & self.readings.keys()


def _key(case_id: str, version: str | None, state: Reading | None = None) -> str:
    """Two that are equal by chance only have one more sweep read."""
    return digest([case_id, version, state and [state.dependencies, state.conditions]])[:12]


def abridge(
    sweeps: list[Summary],
    later: list[Summary],
    acceptances: list[Acceptance],
    earlier: Abridgement,
    whole: Collection[str] = (),
) -> Abridgement:
    """`sweeps` are the possible baselines, oldest first, as `earlier` has left them.

    It holds for any sweep after them. `later` are those so far. The ids in `whole` lose nothing.
    """
    old = {sweep.sweep_id: sweep for sweep in sweeps[:-RECENT_NIGHTS]}
    keys = {sweep_id: set(earlier.keys.get(sweep_id, "").split()) for sweep_id in old}
    chosen = _chosen([*sweeps, *later], acceptances)
    accepted = {acceptance.sweep_id for acceptance in acceptances}
    rivals = _rivals([*sweeps, *later])
    nights: dict[str, list[_Night]] = defaultdict(list)
    for sweep in sweeps:
        cases = chosen.get(sweep.sweep_id, set())
        if sweep.sweep_id in old:
            keys[sweep.sweep_id] |= {_key(case_id, _FORESEEN) for case_id in cases}
        for night in _nights_of(sweep, cases, sweep.sweep_id in accepted):
            night.is_old = sweep.sweep_id in old
            night.is_kept |= (sweep.sweep_id, night.reading.id) in rivals
            nights[night.reading.id].append(night)
    lost: dict[str, set[str]] = defaultdict(set)
    for case_id, own in nights.items():
        _choose(own)
        for night in own:
            sweep_id = night.sweep.sweep_id
            if night.is_old:
                keys[sweep_id] |= night.keys
                if not night.is_kept and sweep_id not in whole:
                    lost[sweep_id].add(case_id)
    left = {
        sweep_id: {i: each for i, each in sweep.readings.items() if i not in lost[sweep_id]}
        for sweep_id, sweep in old.items()
        if lost[sweep_id] or (sweep_id in earlier.readings and sweep_id not in whole)
    }
    joined = {sweep_id: " ".join(sorted(each)) for sweep_id, each in keys.items()}
    return Abridgement(left, joined, sorted(_digests(acceptances)))


def only_recent(sweeps: list[Summary]) -> Shortened:
    """The old sweeps with only the latest nights of each case: enough for noise and for charts."""
    counts: Counter[Hashable] = Counter()
    left: Shortened = {}
    for age, sweep in enumerate(reversed(sweeps)):
        kept = {}
        for night in _nights_of(sweep, set(), False):
            counts[night.reading.id, night.group] += 1
            if night.is_kept or counts[night.reading.id, night.group] <= RECENT_NIGHTS:
                kept[night.reading.id] = night.reading
        if age >= RECENT_NIGHTS:
            left[sweep.sweep_id] = kept
    return left


def _digests(acceptances: list[Acceptance]) -> set[str]:
    return {digest([each.sweep_id, each.cases]) for each in acceptances}


def _chosen(sweeps: list[Summary], acceptances: list[Acceptance]) -> dict[str, set[str]]:
    """By sweep, the cases whose night there was judged against, or accepted."""
    cases: dict[str, set[str]] = defaultdict(set)
    for sweep in sweeps:
        for reading in sweep.readings.values():
            for row in reading.rows:
                if row.against == RECENT and row.base_sweep:
                    cases[row.base_sweep].add(reading.id)
    for acceptance in acceptances:
        cases[acceptance.sweep_id] |= {"", *acceptance.cases}  # "" is the sweep itself
    return cases


def _rivals(sweeps: list[Summary]) -> set[tuple[str, str]]:
    """The sweep and runner-up of each lead. It is reused only while that case is as it was then."""
    found = set()
    for sweep in sweeps:
        for reading in sweep.readings.values():
            lead = reading.speedup and reading.speedup.get("lead")
            # One that was measured in its own sweep has not been reused yet.
            if isinstance(lead, dict) and lead.get("sweep_id") != sweep.sweep_id:
                found.add((str(lead.get("sweep_id")), str(lead.get("baseline_id"))))
    return found


@dataclass(slots=True)
class _Night:
    sweep: Summary
    reading: Reading
    # Any replay takes all the nights of one line or none, and for one set of settings.
    line: Hashable
    # Within a line, no question tells the nights of one group apart but by their rows.
    group: Hashable
    is_chosen: bool
    is_kept: bool
    is_old: bool = False
    # The versions for which alone it is needed.
    serves: set[str | None] = field(default_factory=set)
    keys: set[str] = field(default_factory=set)


def _nights_of(sweep: Summary, chosen: set[str], is_accepted: bool) -> Iterator[_Night]:
    lacks_git = GIT_MISSING in sweep.environment
    # Such a sweep is trusted or not by itself.
    alone = sweep.sweep_id if sweep.lacked_history or (lacks_git and is_accepted) else None
    origin = sweep.environment.get("git_branch"), sweep.settings, lacks_git, alone
    renamed = {without_axes(case_id) for case_id in chosen - sweep.readings.keys()}
    # A case that is left out must not be taken for a sibling that has other axes.
    axes: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    for reading in sweep.readings.values():
        axes[without_axes(reading.id)].add(tuple(split_axes(reading.id)[1]))
    for reading in sweep.readings.values():
        family, environment = without_axes(reading.id), reading.environment
        line = origin, reading.status, reading.series, *map(environment.get, SERIES_KEYS)
        selection, inputs = sweep.environment.get("selection"), environment.get("inputs_values")
        traits = tuple(reading.values), STATUS in reading.alarms, repr(reading.params)
        group = line, selection, inputs, traits
        is_chosen = reading.id in chosen or family in renamed
        yield _Night(sweep, reading, line, group, is_chosen, is_chosen or len(axes[family]) > 1)


def _choose(nights: list[_Night]) -> None:
    """Sets `is_kept` and `keys` on the nights of one case."""
    groups: dict[Hashable, list[_Night]] = defaultdict(list)
    for night in nights:
        groups[night.group].append(night)
    in_use: set[str | None] = set()
    for group in groups.values():
        for night in group[-RECENT_NIGHTS:]:
            night.is_kept = True
            in_use.update(row.base_sweep for row in night.reading.rows)
        _keep_firsts(group)
        _serve_open_nights(group)
    passed = [night for night in nights if night.reading.status == "ok"]
    _keep_turns(passed)
    _serve_levels(passed)
    _keep_first_failures(nights, groups)
    for night in nights:
        night.is_kept |= not night.is_old or not in_use.isdisjoint(night.serves)
        if not night.is_kept:
            night.keys |= {_key(night.reading.id, version) for version in night.serves}
    _key_standing_verdicts(passed)


def _keep_firsts(group: list[_Night]) -> None:
    """The first night against each version, and the days that make settings a nightly's."""
    seen, days = set(), set[float]()
    for night in group:
        versions = tuple((row.metric, row.base_sweep) for row in night.reading.rows)
        day = night.sweep.started_at // DAY_S
        if versions not in seen or (len(days) < ROUTINE_DAYS and day not in days):
            night.is_kept = True
        seen.add(versions)
        days.add(day)


def _keep_turns(nights: list[_Night]) -> None:
    """Those on which a version may move or be inherited, and what the replay then looks at."""
    lines: dict[Hashable, list[_Night]] = {}
    settings: set[tuple[str, ...]] = set()
    # The lines that have had a night since the last turn, and their newest that were `same`.
    continued: set[Hashable] = set()
    newest_same: dict[tuple[Hashable, str | None], _Night] = {}
    was_old = True
    for night in nights:
        version = _same_as(night.reading)
        is_first = night.line not in lines
        is_turn = is_first or night.is_chosen or _may_be_a_gain(night.reading)
        if is_first and len(settings) > 1:
            for line in lines.values():
                for earlier in line[-LEVEL_NIGHTS:]:
                    earlier.is_kept = True
        if is_turn or was_old != night.is_old:  # any later night may yet become a turn
            for (_, other), same in newest_same.items():
                same.serves.add(other)
                same.is_kept |= not night.reading.dependencies
            newest_same.clear()
        # The night after a turn forgets a gain that was seen once.
        night.is_kept |= is_turn or night.line not in continued
        continued.add(night.line)
        if is_turn:
            continued.clear()
            if not version:
                night.keys.add(_key(night.reading.id, _FORESEEN))
        if version:
            newest_same[night.line, version] = night
        lines.setdefault(night.line, []).append(night)
        settings.add(night.sweep.settings)
        was_old = night.is_old
    for (_, other), same in newest_same.items():
        same.serves.add(other)


def _same_as(reading: Reading) -> str | None:
    """The version that its main metric was shown to be the same as."""
    main = main_metric(reading)
    for row in reversed(reading.rows):
        if (row.metric, row.against) == (main, RECENT):
            return row.base_sweep if row.verdict == "same" else None
    return None


def _may_be_a_gain(reading: Reading) -> bool:
    """Or the mending of a metric that was held back, or a night from before there were versions."""
    version = _same_as(reading)
    for row in reading.rows:
        is_mended = version and row.verdict == "same" and row.base_sweep != version
        if row.against == RECENT and (row.verdict == "faster" or is_mended):
            return True
    return not reading.dependencies


def _serve_levels(nights: list[_Night]) -> None:
    """The first that were the same as a version, or as one that it fell from."""
    readings = {night.sweep.sweep_id: night.reading for night in nights}
    fallen_to: dict[str, list[str]] = defaultdict(list)
    counts: Counter[Hashable] = Counter()
    for night in nights:
        reading, base = night.reading, _same_as(night.reading)
        if not base:
            continue
        if not any(row.why_stored for row in reading.rows if row.against == RECENT):
            for version in (base, *fallen_to[base]):
                level = night.group, base, version
                if counts[level] < LEVEL_NIGHTS:
                    night.serves |= {base, version}
                    counts[level] += not night.is_chosen and _shows(reading, readings.get(version))
        if night.is_chosen:
            fallen_to[base].append(night.sweep.sweep_id)


def _shows(night: Reading, version: Reading | None) -> bool:
    """Whether it surely counts towards the level. A renamed case's version has another id."""
    if not version:
        return not night.findings
    return all(each and shows_the_level(night, version, m) for m, each in night.values.items())


def _serve_open_nights(group: list[_Night]) -> None:
    """By the host's clock, a whole run of nights that stored numbers judged shows the pace."""
    for before, night in zip([group[0], *group], group, strict=False):
        if night.reading.environment.get("timer") == "wall":
            versions = {row.base_sweep for row in night.reading.rows if row.why_stored}
            night.serves |= versions
            before.serves |= versions


def _keep_first_failures(nights: list[_Night], groups: dict[Hashable, list[_Night]]) -> None:
    """The first since it last passed is how it usually fails."""
    failing: set[Hashable] = set()
    for night in nights:
        if night.reading.status != "ok":
            night.is_kept |= night.group not in failing
            failing.add(night.group)
        elif night is groups[night.group][-1]:
            failing.clear()


def _key_standing_verdicts(nights: list[_Night]) -> None:
    """A case may return to what it was on an old night, whose verdict then stands again."""
    seen = set()
    for night in reversed(nights):
        reading = night.reading
        rows = tuple(
            (row.metric, row.base_sweep, row.method == "stored", row.admits_large, row.verdict)
            for row in reading.rows
        )
        state = tuple(reading.dependencies.items()), tuple(reading.environment.items())
        kind = night.line, main_metric(reading), state, rows
        if not night.is_kept and kind not in seen:
            for version in {row.base_sweep for row in reading.rows if row.method != "stored"}:
                night.keys.add(_key(reading.id, version, reading))
        seen.add(kind)
