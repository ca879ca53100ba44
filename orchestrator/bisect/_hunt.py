"""Confirms the two ends, narrows down between them, and confirms the answer."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from orchestrator._errors import UsageError
from orchestrator._results import CaseResult
from orchestrator._verdicts import STATUS, Comparison
from orchestrator.bisect._search import Search
from orchestrator.bisect._symptom import Symptom, worst
from orchestrator.bisect._versions import Versions
from orchestrator.judge._rules import Rules
from orchestrator.plan._config import Config
from orchestrator.plan._rules import rules_of
from orchestrator.plan._sides import plan_side
from orchestrator.run._execute import Cluster, open_cluster
from orchestrator.run._interrupts import Interrupts
from orchestrator.run._pairing import Pairing
from orchestrator.run._side import open_side

_SEARCHES, _TRIES_WHEN_UNCLEAR = 2, 2
# Then the cluster is at fault, not the versions.
_MOST_LOSSES = 12


@dataclass
class Step:
    version: str
    against: str
    # `good`, `bad` or `skipped`.
    verdict: str
    change: float | None = None
    reason: str | None = None


@dataclass
class Answer:
    first_bad: str | None = None
    # Why there is none.
    reason: str | None = None
    # Those of which one is the first bad, if they could not be told apart.
    candidates: list[str] = field(default_factory=list)
    # The bad end against the good one, and the answer against its parent.
    symptom: Comparison | None = None
    confirmation: Comparison | None = None
    steps: list[Step] = field(default_factory=list)


@dataclass
class Hunt:
    config: Config
    words: list[str]
    versions: Versions
    metric: str | None
    interrupts: Interrupts
    deadline: float | None
    tell: Callable[[Step], None]
    answer: Answer = field(default_factory=Answer)
    # Why, for each of the latest measurements that were all lost.
    _losses: list[str] = field(default_factory=list, init=False)

    def run(self) -> Answer:
        versions, answer = self.versions, self.answer
        # A known failure is still worth tracing, and no gate waits on this.
        rules = dataclasses.replace(rules_of(self.config), gate=False, known_failures=[])
        with contextlib.ExitStack() as stack:
            ends = stack.enter_context(self._pairing(versions.good, versions.bad, rules))
            ends.focus = self.metric
            cluster = stack.enter_context(
                open_cluster(ends.first_round(), self.config.sweep.cluster, self.interrupts)
            )
            list(ends.run(cluster, self.deadline))
            answer.symptom = row = worst(ends.rows(), self.metric)
            if not (row and (result := ends.pairs[row.id].head)):
                answer.reason = self._stopped() or _why_no_symptom(ends.rows(), self.metric)
                return answer
            self._note(Step(versions.bad, versions.good, "bad", row.change, row.reason))
            for _ in range(_SEARCHES):
                if self._search(cluster, Symptom.of(row, result), rules):
                    break
        return answer

    def _search(self, cluster: Cluster, symptom: Symptom, rules: Rules) -> bool:
        """False if its answer did not hold, so that a step of it may have been wrong."""
        versions, answer, search = self.versions, self.answer, Search(self.versions.parents)
        while not self._stopped() and (version := search.next()):
            is_bad, _ = self._try(cluster, versions.good, version, symptom, symptom.halfway(rules))
            search.mark(version, is_bad)
        answer.candidates = search.candidates
        if self._stopped() or len(answer.candidates) > 1:
            answer.reason = (
                self._stopped() or "these could not be told apart, since some do not run"
            )
            return True
        parent = next(iter(versions.parents[search.bad]), versions.good)
        is_bad, row = self._try(cluster, parent, search.bad, symptom, rules)
        if is_bad and row and row.verdict in ("slower", "broken"):
            answer.first_bad, answer.confirmation = search.bad, row
            answer.reason, answer.candidates = None, []
            return True
        answer.reason = self._stopped() or (
            "the search ended here, but against its parent it is not clearly worse. "
            "The change may be spread over many steps, or come and go"
        )
        return False

    def _try(
        self, cluster: Cluster, base: str, version: str, symptom: Symptom, rules: Rules
    ) -> tuple[bool | None, Comparison | None]:
        row, result, reason = None, None, None
        for _ in range(_TRIES_WHEN_UNCLEAR):
            try:
                row, result = self._measure(cluster, base, version, symptom.row, rules)
            except UsageError as error:  # such as a commit from before the kernel was written
                reason = str(error)
            was_lost = result is not None and result.status == "lost"
            self._losses = [*self._losses, str(result.reason)] if result and was_lost else []
            if self._stopped() or not (was_lost or (row and row.verdict == "unclear")):
                break
        is_bad = symptom.is_in(row, result)
        verdict = "skipped" if is_bad is None else "bad" if is_bad else "good"
        reason = reason or (result.reason if result else None)
        if is_bad is None:
            reason = reason or (row.reason if row else None) or "it could not be compared"
        self._note(Step(version, base, verdict, row.change if row else None, reason))
        return is_bad, row

    def _measure(
        self, cluster: Cluster, base: str, head: str, wanted: Comparison, rules: Rules
    ) -> tuple[Comparison | None, CaseResult | None]:
        with self._pairing(base, head, rules) as pairing:
            if wanted.id not in pairing.pairs:
                raise UsageError("it does not have this case")
            pairing.narrow_to(wanted.id, wanted.metric)
            list(pairing.run(cluster, self.deadline))
            pair = pairing.pairs[wanted.id]
            return next((r for r in pair.look.rows if r.metric == wanted.metric), None), pair.head

    @contextlib.contextmanager
    def _pairing(self, base: str, head: str, rules: Rules) -> Iterator[Pairing]:
        with contextlib.ExitStack() as stack:
            specs = (self.versions.side("base", base), self.versions.side("head", head))
            before, after = (open_side(spec, stack) for spec in specs)
            plans = [plan_side(self.config, self.words, s.spec, s.folder) for s in (before, after)]
            yield Pairing(before, after, plans[0], plans[1], rules)

    def _note(self, step: Step) -> None:
        self.answer.steps.append(step)
        self.tell(step)

    def _stopped(self) -> str | None:
        if self.interrupts.received:
            return "it was interrupted"
        if len(self._losses) >= _MOST_LOSSES:
            return f"{len(self._losses)} measurements in a row were lost: {self._losses[-1]}"
        return "the budget ran out" if self.deadline and time.monotonic() > self.deadline else None


def _why_no_symptom(rows: list[Comparison], metric: str | None) -> str:
    for row in rows:
        if row.metric == STATUS and row.status != "ok":
            cause = f"{row.status}: {row.reason}"
            return f"{row.id} gives no comparison ({cause}). Choose a good end that runs"
    wanted = [row for row in rows if row.metric == (metric or "latency_us")]
    if metric and metric != STATUS and not wanted:
        return f"no selected case measures {metric}"
    if unclear := [row for row in wanted if row.verdict == "unclear"]:
        return f"the bad end is not clearly worse than the good one: {unclear[0].reason}"
    return "the bad end is no worse than the good one. Check the ends, and the cases selected"
