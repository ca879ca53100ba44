"""Judging from the abridged history gives what the whole history gives, whatever has happened."""

import contextlib
import dataclasses
import importlib
import random
from collections import Counter

import pytest

from orchestrator.errors import UsageError
from orchestrator.judge.baselines import Baselines
from orchestrator.judge.checks import CheckJudge
from orchestrator.judge.judged_levels import judged_levels
from orchestrator.judge.rules import Rules
from orchestrator.judge.sweep import SweepJudge
from orchestrator.model.case_id import CaseId
from orchestrator.model.notes import Acceptance, Pin
from orchestrator.model.results import SERIES_KEYS, series_of
from orchestrator.model.summary import GIT_MISSING, PastRow, Reading, Summary
from orchestrator.store import archive as archives
from orchestrator.store.archive import Archive
from orchestrator.store.notes import Note

RULES = Rules(main_branches=["main"])
METRICS = ("latency_us", "peak_memory_bytes")
# Habits that chance alone would leave out of a few histories.
RARE = (
    dict.fromkeys(("pod", "selection", "known"), 0.3) | {"flaky": 0.1},
    dict.fromkeys(("resume", "deletion", "damage"), 0.03),
    dict.fromkeys(("release", "old writer", "outage"), 0.1),
    dict.fromkeys((("accept", True), "note deleted"), 0.08),
)
USERS = (
    *("judge.abridgement", "judge.baselines", "judge.checks", "judge.last_good", "judge.stored"),
    *("store.archive", "report.html.history", "workflows.trends"),
)


def shorten(monkeypatch, recent, level, unabridged):
    """So that a short history is a long one."""
    constants = {"RECENT_NIGHTS": recent, "LEVEL_NIGHTS": level, "_UNABRIDGED": unabridged}
    # All are loaded first, or one would import a constant that is already changed, and keep it.
    for module in [importlib.import_module(f"orchestrator.{name}") for name in USERS]:
        for constant, value in (constants | {"_POOLED_NIGHTS": (2, recent)}).items():
            if constant in vars(module):
                monkeypatch.setattr(module, constant, value)


@pytest.fixture(autouse=True)
def shorter(monkeypatch):
    shorten(monkeypatch, recent=4, level=2, unabridged=2)
    monkeypatch.setattr(archives, "write_whole", write_without_waiting)


def write_without_waiting(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)


class Store:
    """A shared store, and the checkout of the repository that asks it."""

    experiment, outage, lacks_a_decision, abridged = "kernels", None, False, None
    marks = frozenset({"root:ours"})

    def __init__(self):
        self.sweeps, self.revisions, self.records, self.damaged = {}, {}, [], set()
        self.writes = 0

    def put(self, sweep):
        self.writes += 1
        self.sweeps[sweep.sweep_id], self.revisions[sweep.sweep_id] = sweep, str(self.writes)

    def history(self, *_):
        return self

    def summary(self, sweep_id):
        if sweep_id in self.damaged:
            raise UsageError("it is damaged.")
        return self.sweeps[sweep_id]

    def outline(self, sweep_id):
        return dataclasses.replace(self.sweeps[sweep_id], readings={})

    def notes(self):
        return [Note(str(n), record, None) for n, record in enumerate(self.records)]

    def fetch_summaries(self, ids): ...

    def strangers(self, unmarked):
        return set()


@dataclasses.dataclass
class Fork:
    """Git's answers for a branch that left main at this commit. Commits are numbers."""

    at: float

    def is_elsewhere(self, sweep):
        return sweep.environment["git_branch"] == "main" and commit(sweep) > self.at

    def is_behind(self, sweep, other):
        return commit(sweep) < commit(other)


def commit(sweep):
    return float(sweep.environment["git_commit"])


class Project:
    """Each has its own habits, since a history in which all happens at once has no quiet night."""

    def __init__(self, seed, home):
        self.random, self.home, self.store = random.Random(seed), home, Store()
        self.spells, self.late, self.night = {}, [], 0
        self.rates = {
            "edit": self.random.choice([0, 0.1, 0.5]),
            "faster": self.random.random() / 40,
        }
        self.counts, self.events = Counter(), Counter()
        self.rates |= RARE[seed] if seed < len(RARE) else {}

    def happens(self, what, rate=0.04):
        if what not in self.rates:
            self.rates[what] = self.random.choice([0, 0, 0, 0, 0, 1, 2]) * rate
        has_happened = self.random.random() < self.rates[what]
        self.events[what] += has_happened
        return has_happened

    def lasts(self, *what):
        """For spells of many nights."""
        self.spells[what] = self.spells.get(what, False) ^ self.happens(what[0], 0.02)
        return self.spells[what]

    def case(self, name, is_untraced):
        variant = f"{name}:BLOCK=64" if self.lasts("renamed", name) else name
        case = CaseId.of("k", variant, {"n": 1}, "cpu", None)
        environment = dict.fromkeys(SERIES_KEYS, "1") | {
            "timer": "wall" if name == "a" else "device",
            "device": "other" if self.happens("other device") else "usual",
            "inputs_version": str(self.lasts("inputs", name)),
            "inputs_values": str(self.lasts("values", name)),
        }
        has_failed = self.lasts("broken", name) or self.happens("flaky")
        values = {m: [self.random.gauss(1e7, 1e5) for _ in range(2)] for m in METRICS}
        if self.happens("one metric"):
            del values[METRICS[1]]
        if self.happens("edit"):
            self.spells[name] = self.random.randrange(16)
        return Reading(
            **case.id_fields(),
            node="node",
            status="wrong" if has_failed else "ok",
            reason=None,
            series=series_of(case.id, environment),
            values={} if has_failed else values,
            environment=environment,
            findings=["busy_machine"] if self.happens("busy", 0.2) else [],
            alarms=["status"] if has_failed and not self.happens("known", 0.1) else [],
            dependencies={} if is_untraced else {"code": str(self.spells.get(name))},
            controls={"interpreter": self.random.uniform(1, 1.3)},
            params={"BLOCK": 64},
        )

    def head(self):
        self.night += 1
        night, choose = self.night, self.random.choice
        is_untraced = self.lasts("release") if night < 20 else self.happens("old writer", 0.01)
        names = [name for name in "ab" if not (self.lasts("gone", name) or self.happens("rare"))]
        environment = {
            "git_branch": choose(["one", "two"]) if self.happens("branch", 0.1) else "main",
            "git_commit": str(night - 20 * self.happens("older commit")),
            "repository": "root:theirs" if self.happens("other repository") else "root:ours",
            "host": str(night) if self.happens("pod", 0.4) else "host",
            "selection": "some" if self.happens("selection") else "all",
        }
        if self.happens("no git"):
            environment[GIT_MISSING] = "true"
        overrides = ["backend.env.A=1"] if self.lasts("nightly's override") else []
        if self.happens("by hand", 0.1):
            overrides.append(f"backend.env.{choose('BC')}={choose('12')}")
        cases = [self.case(name, is_untraced) for name in names]
        return Summary(
            *(f"s{night:03}", "sweep", night * 40_000.0, night * 40_000.0 + 1, "", environment),
            *(self.happens("experiment"), {}, {case.id: case for case in cases}, overrides),
            lacked_history=self.happens("outage", 0.02),
        )

    def add_rows(self, case, references):
        is_stored = self.lasts("shallow clone") or self.happens("stored")
        for reference in references:
            base = reference.normal[-1] if self.happens("fall") else reference.version
            for metric in reference.metrics:
                verdict = "slower" if self.lasts("red", case.id, metric) else "same"
                for other in ("faster", "unclear"):
                    verdict = other if self.happens(other) else verdict
                how = ("stored", base.sweep.sweep_id, "why") if is_stored else ()
                how = how or ("paired", base.sweep.sweep_id, None)
                numbers = (1e7, self.random.gauss(1e7, 1e4), 0.0, -0.01, 0.01, None)
                case.rows.append(PastRow(metric, reference.against, verdict, *how, False, *numbers))
                case.alarms += [metric] * (verdict == "slower")
                case.improved += [metric] * (verdict == "faster")

    def afterwards(self, head):
        store = self.store
        (self.late.append if self.happens("late") else store.put)(head)
        if self.late and self.happens("sync", 0.1):
            store.put(self.late.pop(0))
        if not store.sweeps:
            return
        old = self.random.choice(list(store.sweeps.values()))
        for sweep in (head, old):
            if self.happens(("accept", sweep is head), 0.03):
                metrics = self.random.choice([METRICS, METRICS[:1], METRICS[1:], ["status"]])
                cases = {case_id: list(metrics) for case_id in sweep.readings or old.readings}
                store.records.append(Acceptance(sweep.sweep_id, cases, "", "", self.night))
        if self.happens("pin", 0.02):
            store.records.append(Pin("baseline", old.sweep_id, "", self.night))
        if store.records and self.happens("note deleted", 0.02):
            store.records.remove(self.random.choice(store.records))
        if self.happens("resume", 0.01):
            store.put(dataclasses.replace(old, readings=dict(list(old.readings.items())[1:])))
        elif self.happens("damage", 0.01):
            store.damaged ^= {old.sweep_id}
            store.put(old)
        elif self.happens("deletion", 0.01):
            del store.sweeps[old.sweep_id], store.revisions[old.sweep_id]

    def sweep(self):
        head = self.head()
        fork = Fork({"one": 10, "two": self.night // 2}.get(head.environment["git_branch"], 1e9))
        plain, pinned = Archive(self.home / "new", self.store, self.store), None
        with contextlib.suppress(UsageError):
            pinned = plain.resolve("baseline")
        whole = Baselines(head, plain.summaries(), plain.acceptances(), ["main"], fork)
        if self.night > 12 and self.random.random() < 0.25:
            self.compare(head, whole, plain, pinned, fork)
        for case in head.readings.values():
            self.add_rows(case, whole.references(case, pinned) if case.status == "ok" else [])
        self.afterwards(head)

    def compare(self, head, whole, plain, pinned, fork):
        archive = Archive(self.home, self.store, self.store)
        history, abridgement = archive.for_judging(head.order)
        short = Baselines(head, history, archive.acceptances(), ["main"], fork)
        recalled = abridgement.recall(head, short, pinned, archive.summaries)
        assert answers(head, recalled, pinned) == answers(head, whole, pinned), head.sweep_id
        latest = Baselines(head, archive.recent(head.order), archive.acceptances(), ["main"])
        assert latest_nights(head, latest) == latest_nights(head, whole), head.sweep_id
        assert archive.gaps() == plain.gaps()
        archive.renew_abridged(head.sweep_id)
        self.counts["whole"] += sum(len(sweep.readings) for sweep in whole.sweeps)
        self.counts["short"] += sum(len(sweep.readings) for sweep in short.sweeps)
        self.counts["latest"] += sum(len(sweep.readings) for sweep in latest.sweeps)
        self.counts["recalls"] += recalled is not short


def answers(head, baselines, pinned):
    """The verdict, and all that it or a chart could have rested on."""
    judge, checker = SweepJudge(head, baselines, pinned, RULES), CheckJudge(head, baselines, RULES)
    found = {"judgement": judge.judge(head.readings)}
    for check in judge.checks:
        case, reference = check.case, check.reference
        for metric in reference.metrics:
            since = checker._open_nights(check, metric)
            found[case.id, metric, reference.against] = (
                [reference.version.sweep.sweep_id, reference.normal[-1].sweep.sweep_id],
                checker.level(check, metric),
                since if case.environment["timer"] == "wall" else since[-3:],
                [night.reading for night in baselines.series(case)[-4:]],
                judged_levels(baselines.own_series(case), metric)[-4:],
                check.rows,
            )
    for case_id in head.readings:
        nights = baselines.last_answer(case_id), baselines.usual_failure(case_id)
        found[case_id] = [night and night.sweep.sweep_id for night in nights]
    return found


def latest_nights(head, baselines):
    """All that `compare` and a report's charts read."""
    found = [sweep.readings for sweep in baselines.sweeps[-1:]]
    for case in head.readings.values():
        for nights in (baselines.series(case), baselines.own_series(case)):
            found.append([(night.sweep.sweep_id, night.reading) for night in nights[-4:]])
    return found


def lived(seed, home, nights):
    project = Project(seed, home)
    for _ in range(nights):
        project.sweep()
    return project


def test_a_random_history_gives_the_same_answers_abridged(tmp_path):
    counts, events = Counter(), Counter()
    for seed in range(10):
        (tmp_path / str(seed)).mkdir()
        project = lived(seed, tmp_path / str(seed), 60)
        counts.update(project.counts)
        events.update(project.events)
    assert [what for what, times in events.items() if not times] == []
    assert counts["latest"] < counts["short"] < 0.95 * counts["whole"] and counts["recalls"]
