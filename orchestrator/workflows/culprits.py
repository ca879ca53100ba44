"""Names the cause of each red case of a sweep: its commits, or else what changed instead."""

import contextlib
import dataclasses
import functools
import time
from pathlib import Path

from orchestrator.errors import UsageError
from orchestrator.git import git_answer
from orchestrator.judge.baselines import Baselines
from orchestrator.judge.differences import differences
from orchestrator.judge.paired import PairedVerdict, judge_pairs
from orchestrator.judge.shifts import Shift, least_shift, shift_of
from orchestrator.model.bisection import Versions
from orchestrator.model.metrics import LATENCY, MEAN
from orchestrator.model.results import Sweep
from orchestrator.model.summary import CODE, SETTINGS, Point, summary_of
from orchestrator.model.verdicts import STATUS, BisectStep, Comparison, Culprit, Judgement
from orchestrator.plan.cases import PlannedCase
from orchestrator.plan.nodes import some_of
from orchestrator.report import wording
from orchestrator.report.text import counted
from orchestrator.run.executor import Executor
from orchestrator.store.archive import Archive
from orchestrator.workflows.commit_search import CommitSearch, Found
from orchestrator.workflows.old_versions import OldVersions
from orchestrator.workflows.probes import Prober, Stopped, fails_like, tracing_rules
from orchestrator.workflows.request import Listener, Request
from orchestrator.workflows.rounds import Focus, Pair, run_rounds
from orchestrator.workflows.versions import commits_between
from orchestrator.workflows.working_tree import WorkingTree
from orchestrator_backends.protocol import INSTALLED

# For all the searches of a sweep that has no `budget`.
_DEFAULT_LIMIT_S = 1800
_MOST_NOTES = 10
# How far back an earlier search is looked for. A night between may have made none.
_NIGHTS_BACK = 5


@dataclasses.dataclass
class CulpritFinder:
    request: Request
    sweep: Sweep
    baselines: Baselines
    archive: Archive
    tree: WorkingTree
    executor: Executor

    def __post_init__(self) -> None:
        self._head = summary_of(self.sweep)
        self._results = {case.id: case for case in self.sweep.cases}
        self._deadline = self.request.deadline() or time.monotonic() + _DEFAULT_LIMIT_S
        self._rules = tracing_rules(self.request.config)
        self._suspects: list[str] = []
        self._stored = functools.cache(self.archive.sweep)

    def add_to(self, judgement: Judgement, cases: list[PlannedCase], listener: Listener) -> None:
        """It changes no verdict."""
        red: dict[tuple[str, str], Comparison] = {}
        for row in wording.worst_first(judgement):
            if row.consequence(gate=False) == "failure":
                red.setdefault((row.id, row.metric), row)
        planned = {each.case.id: each for each in cases}
        for row in red.values():
            latency = red.get((row.id, LATENCY))
            if latency and _follows_latency(row, latency):
                row.first_bad, row.cause = latency.first_bad, latency.cause
                row.culprits = list(latency.culprits)
            elif version := self._good_version(row):
                listener.detail(f"{row.id}: looking for the commit")
                self._explain(row, version, planned[row.id])
                self._suspects += [each.commit for each in row.culprits]
        judgement.notes[:0] = _notes(list(red.values()))

    def _good_version(self, row: Comparison) -> Point | None:
        if row.metric == STATUS:
            for night in reversed(self.baselines.history(row.id)):
                # Passing under an override that tonight lacks clears no commit.
                if night.reading.status == "ok" and {*night.sweep.settings} <= {
                    *self._head.settings
                }:
                    return night
            return None
        with contextlib.suppress(UsageError, KeyError):
            sweep = self.archive.resolve(row.base_sweep or "")
            return Point(sweep, sweep.readings[row.id])
        return None

    def _explain(self, row: Comparison, version: Point, planned: PlannedCase) -> None:
        last, bad = (each.environment.get("git_commit", "") for each in (version.sweep, self._head))
        edited = self._results[row.id].uncommitted or []
        others = [f"{name}, which is not committed" for name in edited]
        others += self._changes_since(version) + self._files_changed_since(version)
        changed = [f"what changed is {some_of(others)}"] if others else []
        # A branch is searched from where it forked.
        good = git_answer(Path.cwd(), "merge-base", last, bad) if last.isalnum() else None
        if not (last and bad) or bad in (last, good):
            causes = changed
        elif not good:
            causes = [f"not known, since this checkout lacks the commit {last[:10]}", *changed]
        else:
            prober = self._prober(row, version, planned)
            # Only turns of these two commits alone need not be made again.
            is_paired = row.metric != STATUS and row.method != "stored" and not row.why_stored
            has_ends = is_paired and good == last and not others
            try:
                causes = self._search(prober, commits_between(good, bad), has_ends, changed)
            except Stopped as stop:
                causes = [_unfinished(str(stop)), *changed]
            # What was lost is tried again on the next night.
            row.steps = [s for s in prober.steps if s.size is not None or not prober.losses]
        row.first_bad = row.culprits[0].commit if row.culprits else None
        row.cause = "; ".join(causes) or None

    def _search(
        self, prober: Prober, versions: Versions, has_ends: bool, changed: list[str]
    ) -> list[str]:
        """Fills in the row's culprits, and returns what they leave to be said."""
        row, good = prober.symptom, versions.good
        prober.steps, is_as_before = self._earlier_steps(row, versions)
        seen = whole = shift_of(row) or Shift(1.0)
        if not has_ends:
            known = [step for step in prober.steps if (step.kind, step.against) == ("ends", good)]
            ends = known[-1] if known and is_as_before else None
            if not ends or ends.size is None:
                ends = prober.measure("ends", good, versions.bad)
            if ends.size is None:
                why = wording.first_line(ends.reason)
                return [f"not known, since {_range(versions)} cannot be compared: {why}", *changed]
            whole = Shift(ends.size, ends.error)
        if whole.size <= 0:
            return [f"no commit since {good[:10]} shows it", *changed]
        found = CommitSearch(prober, versions, whole, self._suspects).run()
        row.culprits = list(map(_culprit, found.guilty))
        causes = _left_over(found, row)
        if found.stopped or (causes and prober.losses):
            return [_unfinished(found.stopped or f"a measurement was lost: {prober.losses[-1]}")]
        if not causes and not row.culprits:
            return [f"it did not show again in {_range(versions)}", *changed]
        rest = seen - whole
        return causes + changed if rest.size >= max(least_shift(row), 2 * rest.error) else causes

    def _prober(self, row: Comparison, version: Point, planned: PlannedCase) -> Prober:
        exports = OldVersions(self.request, self.tree, self.archive, self.executor)
        # A case that fails does not say which files it needs that git ignores.
        reading = version.reading if row.metric == STATUS else self._head.readings[row.id]

        def judge(pair: Pair) -> PairedVerdict:
            assert pair.head
            return judge_pairs(pair.base, pair.head, self._rules, cases=1)

        def run(base: str, head: str, focus: Focus) -> Pair:
            before, after = (exports.at_commit(c, planned.case, reading) for c in (base, head))
            pair = Pair(dataclasses.replace(planned, case=after), before, focus)
            list(run_rounds([pair], judge, self.executor, self._deadline))
            return pair

        return Prober(row, self._results[row.id], run, self.executor.interrupts, self._deadline)

    def _earlier_steps(self, row: Comparison, versions: Versions) -> tuple[list[BisectStep], bool]:
        """Those of the latest search under tonight's conditions, and whether it was as red."""
        for night in reversed(self.baselines.history(row.id)[-_NIGHTS_BACK:]):
            if night.sweep.settings != self._head.settings:
                continue
            # After a night that was not red, the old cause may be gone.
            was_well = night.reading.status == "ok" and row.metric not in night.reading.alarms
            if was_well or self._changes_since(night):
                break
            with contextlib.suppress(UsageError):
                if before := self._searched_row(self._stored(night.sweep.sweep_id), row):
                    steps = [step for step in before.steps if step.version in versions.parents]
                    moved = (shift_of(row) or Shift()) - (shift_of(before) or Shift())
                    return steps, abs(moved.size) < max(least_shift(row), 2 * moved.error)
        return [], False

    def _searched_row(self, sweep: Sweep, row: Comparison) -> Comparison | None:
        then = next((case for case in sweep.cases if case.id == row.id), None)
        if row.metric == STATUS and not fails_like(self._results[row.id], then):
            return None
        rows = sweep.judgement.comparisons if sweep.judgement else []
        return next((r for r in rows if (r.id, r.metric) == (row.id, row.metric) and r.steps), None)

    def _changes_since(self, night: Point) -> list[str]:
        """The packages, flags and drivers that are not as they were."""
        then, now = night.reading, self._head.readings[night.reading.id]
        if not (then.environment and now.environment):  # it died before it could tell
            words = {*night.sweep.settings} ^ {*self._head.settings}
            return [f"the override {word}" for word in sorted(words)]
        telling = {*then.conditions, *now.conditions, "python_path"}
        # A package that it does not load is no cause.
        if not now.dependencies or then.dependencies.get(INSTALLED) != now.dependencies.get(
            INSTALLED
        ):
            telling.update(self._head.packages.get(now.environment.get("packages", ""), {}))
        changed = differences([(night, Point(self._head, now))])
        return [wording.difference(each) for each in changed if each.key in telling]

    def _files_changed_since(self, night: Point) -> list[str]:
        """Those outside git. Which installed ones are loaded changes with the code too."""
        then, now = night.reading.dependencies, self._head.readings[night.reading.id].dependencies
        names = (then.keys() | now.keys()) - {CODE, SETTINGS, INSTALLED} if then and now else set()
        return sorted(name for name in names if then.get(name) != now.get(name))


def _follows_latency(row: Comparison, latency: Comparison) -> bool:
    """Whether it is a mean that grew no more than latency did. Means are slow to search."""
    mean, usual = shift_of(row), shift_of(latency)
    if row.metric != MEAN or row.base_sweep != latency.base_sweep or not (mean and usual):
        return False
    beyond = mean - usual
    return beyond.size < max(least_shift(row), 2 * beyond.error)


def _unfinished(why: str) -> str:
    return f"not fully known, since {why}. The next sweep goes on with the search"


def _range(versions: Versions) -> str:
    return f"{versions.good[:10]}..{versions.bad[:10]}"


def _left_over(found: Found, row: Comparison) -> list[str]:
    groups = (some_of([commit[:10] for commit in group]) for group in found.groups)
    is_creep = found.is_creep and row.metric != STATUS
    kind = "creep, with no one culprit" if is_creep else "no one commit is clearly worse"
    return [
        *(f"one of {group}, which could not be told apart" for group in groups),
        *(f"{kind}, in {_range(versions)}" for versions in found.unexplained),
    ]


def _culprit(step: BisectStep) -> Culprit:
    shown = ("show", "--no-patch", "--no-show-signature", "--format=%s%x00%an", step.version)
    subject, _, author = (git_answer(Path.cwd(), *shown) or "").partition("\0")
    return Culprit(step.version, subject, author, step.change)


def _notes(rows: list[Comparison]) -> list[str]:
    """One for each cause. The rows are worst first."""
    by_commit: dict[str, dict[str, str]] = {}
    by_cause: dict[str, dict[str, str]] = {}
    for row in rows:
        for culprit in row.culprits:
            by_commit.setdefault(culprit.label, {}).setdefault(row.id, wording.blame(row, culprit))
        if row.cause:
            by_cause.setdefault(row.cause, {})[row.id] = row.id
    notes = [
        *(f"Commit {label} made {_first_of(cases)}." for label, cases in by_commit.items()),
        *(f"The cause for {_first_of(cases)}: {cause}." for cause, cases in by_cause.items()),
    ]
    if more := notes[_MOST_NOTES:]:
        notes[_MOST_NOTES:] = [f"`--json` has {counted(len(more), 'more cause')}."]
    return notes


def _first_of(by_case: dict[str, str]) -> str:
    first, *more = by_case.values()
    return f"{first}, and {counted(len(more), 'more case')}" if more else first
