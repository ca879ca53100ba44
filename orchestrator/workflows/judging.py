"""From a sweep's first measurements to its verdict: pair what changed, and recheck suspects."""

import dataclasses
import time
from statistics import median

from orchestrator.config.rules import rules_of
from orchestrator.errors import UsageError
from orchestrator.judge.baselines import Baselines
from orchestrator.judge.conclusion import conclude
from orchestrator.judge.sweep import SweepJudge
from orchestrator.model.metrics import COMPILE, FEWEST_COLD_COMPILES, needs_cold_start
from orchestrator.model.results import CaseResult, Sweep, summarise
from orchestrator.model.summary import Reading, Summary, reading_of, summary_of
from orchestrator.model.verdicts import KERNEL_FAULTS, PINNED, Comparison, Judgement
from orchestrator.plan.cases import PlannedCase
from orchestrator.report.text import counted
from orchestrator.run.executor import Executor
from orchestrator.store.archive import Archive
from orchestrator.store.journal import Journal
from orchestrator.store.reading import read_sweep
from orchestrator.workflows.against_last_good import LastGoodPairing
from orchestrator.workflows.lineage import GitLineage
from orchestrator.workflows.old_versions import OldVersions
from orchestrator.workflows.request import Listener, Request
from orchestrator.workflows.rounds import Pair
from orchestrator.workflows.speedups import Speedups
from orchestrator.workflows.working_tree import WorkingTree
from orchestrator_backends.protocol import Finding, Outcome

_FEWEST_TRIALS = 5
_TIMED_SWEEPS = 5
# Of a budget, what the first measurements may use: with the code of the last sweep, and with other.
_FIRST_SHARE, _FIRST_SHARE_IF_CHANGED = 0.85, 0.6
# Pairing stops here, so that suspects can still be measured again.
_PAIRING_SHARE = 0.92


class Judging:
    """It reads the history at once, so that reading disturbs no timing."""

    def __init__(self, request: Request, sweep: Sweep, archive: Archive, tree: WorkingTree) -> None:
        self._request, self._archive, self._tree = request, archive, tree
        self._sweep, self._rules = sweep, rules_of(request.config)
        planned, lineage = summary_of(sweep), None
        summaries, self._abridgement = archive.for_judging(planned.order)
        archive.renew_abridged(sweep.sweep_id)
        if tree.repository:
            branch = sweep.environment.get("git_branch")
            lineage = GitLineage(tree.repository, branch, self._rules.main_branches)
        self.baselines = Baselines(
            planned, summaries, archive.acceptances(), self._rules.main_branches, lineage
        )
        self._pinned: Summary | None = None
        self._notes: list[str] = []
        self._gaps = archive.gaps()
        try:
            self._pinned = archive.resolve(PINNED) if PINNED in archive.pins() else None
        except UsageError as error:
            self._gaps = dataclasses.replace(self._gaps, lacks_a_decision=True)
            self._notes.append(f"The pinned baseline was not used: {error}")
        self._notes += archive.warnings
        self.expected_s = _durations([s for s in summaries if s.kind == "sweep"])
        self.results: dict[str, CaseResult] = {}
        # By case and base sweep. They can be run again while the checkouts are kept.
        self._pairs: dict[tuple[str, str | None], Pair] = {}

    def first_deadline(self) -> float | None:
        if not self.baselines.sweeps:
            return self._request.deadline(_FIRST_SHARE_IF_CHANGED if self._pinned else 1)
        last, now = self.baselines.sweeps[-1].environment, self._sweep.environment
        is_same = all(last.get(key) == now.get(key) for key in ("code", "git_commit"))
        return self._request.deadline(_FIRST_SHARE if is_same else _FIRST_SHARE_IF_CHANGED)

    def judge(
        self, cases: list[PlannedCase], journal: Journal, executor: Executor, listener: Listener
    ) -> Judgement:
        """The journal holds the first measurements, and is given any later ones."""
        self._sweep, self._journal = read_sweep(journal.folder), journal
        self.results = {case.id: case for case in self._sweep.cases}
        # Judged as finished, and without the second measurements of an earlier try.
        first = [dataclasses.replace(case, recheck=[]) for case in self._sweep.cases]
        head = summary_of(dataclasses.replace(self._sweep, cases=first, finished_at=time.time()))
        self.baselines = self._abridgement.recall(head, self.baselines, self._pinned, self._recall)
        judge = SweepJudge(head, self.baselines, self._pinned, self._rules)
        versions = OldVersions(self._request, self._tree, self._archive, executor)
        pairing = LastGoodPairing(judge, cases, versions, self._rules, self._fail)
        pairing.run(executor, self._request.deadline(_PAIRING_SHARE), listener)
        self._pairs = pairing.pairs
        for case_id, findings in pairing.findings.items():
            self._add_findings(self.results[case_id], findings)
        for case_id, names in pairing.old_files.items():
            if deleted := self._tree.deleted(names):
                self._add_uncommitted(self.results[case_id], deleted)
                head.uncommitted = sorted(deleted.union(head.uncommitted or []))
        suspects = judge.suspects()
        again = self._recheck(suspects, cases, executor, listener)
        # After all that a verdict needs, but before the verdict: a kernel may fail only now.
        speedups = Speedups(self.results, journal, self._fail)
        speedups.reuse(head, self.baselines, but=suspects.keys())
        speedups.measure(cases, executor, self._request.deadline(), listener)
        for case in self.results.values():
            if case.status != head.readings[case.id].status:
                judge.take_failure(reading_of(case))
        judgement = judge.judge(again)
        judgement.notes += self._notes
        if self._lacks_history(list(head.readings.values())):
            judgement.lacks_history = True
            judgement.notes.append(
                "What could not be read may hide a regression, so this sweep cannot pass. "
                f"Once it can be read, `resume {head.sweep_id}` judges this one again."
            )
            conclude(judgement)
        for row in judgement.comparisons:
            row.rerun = self.results[row.id].rerun if row.id in self.results else None
        journal.add_findings(judge.findings())
        return judgement

    def pair_of(self, row: Comparison) -> Pair | None:
        return self._pairs.get((row.id, row.base_sweep))

    def _recall(self, ids: list[str]) -> list[Summary]:
        """One that can no longer be read is a gap like any other."""
        found = self._archive.summaries(ids)
        self._gaps = dataclasses.replace(self._gaps, sweeps=self._archive.gaps().sweeps)
        self._notes += [each for each in self._archive.warnings if each not in self._notes]
        return found

    def _lacks_history(self, cases: list[Reading]) -> bool:
        gaps, baselines = self._gaps, self.baselines
        if gaps.lacks_a_decision:
            return True
        for unread in gaps.sweeps:
            if not unread or any(baselines.could_matter(unread, case) for case in cases):
                return True
        if not gaps.outage:
            return False
        # A home's own store holds nothing that its journals lack. A gate takes no such chance.
        if self._rules.gate or not gaps.outage.is_private:
            return True
        for case in cases:
            answers = (baselines.last_answer(case.id), *baselines.nights(case))
            is_known = any(point and not point.sweep.lacked_history for point in answers)
            if case.status in ("ok", *KERNEL_FAULTS) and not is_known:
                return True
        return False

    def _recheck(
        self,
        suspects: dict[str, set[str]],
        cases: list[PlannedCase],
        executor: Executor,
        listener: Listener,
    ) -> dict[str, Reading]:
        """Each suspect's second measurement, or a `lost` reading that says why it has none."""
        results = self.results
        waiting = {i for i in suspects if results[i].status == "ok" and not results[i].recheck}
        to_run = [_more_thorough(p, suspects[p.case.id]) for p in cases if p.case.id in waiting]
        unanswered = dict.fromkeys(waiting, "its backend cannot run here now")
        unanswered |= {planned.case.id: "the sweep was interrupted" for planned in to_run}
        if to_run:
            listener.note(f"Measuring {counted(len(to_run), 'suspect')} again.")
            for planned, outcome in executor.run(to_run, self._request.deadline()):
                del unanswered[planned.case.id]
                if why := self._add_recheck(planned, outcome):
                    unanswered[planned.case.id] = why
        again = {}
        for case_id in suspects:
            case = results[case_id]
            case = dataclasses.replace(case, trials=case.recheck, recheck=[], metrics={})
            if case_id in unanswered:
                case = dataclasses.replace(case, status="lost", reason=unanswered[case_id])
            again[case_id] = reading_of(case)
        return again

    def _add_recheck(self, planned: PlannedCase, outcome: Outcome) -> str | None:
        """Returns why it gave no answer, if it gave none."""
        first, second = self.results[planned.case.id], summarise(planned.as_result(), outcome)
        if second.status in KERNEL_FAULTS:
            self._fail(planned, outcome)
            return None
        if second.status != "ok" or second.series != first.series:
            return second.reason or "its device or timer was another"
        kinds = {finding.kind for finding in first.findings}
        self.results[first.id] = dataclasses.replace(
            first,
            recheck=second.trials,
            # The first were picked out for being slow, and the verdict does not rest on them.
            metrics=first.metrics | second.metrics,
            findings=first.findings + [f for f in second.findings if f.kind not in kinds],
            details=second.details | first.details,
            retries=first.retries + second.retries,
        )
        self._journal.add(self.results[first.id], outcome)
        return None

    def _add_findings(self, case: CaseResult, findings: list[Finding]) -> None:
        kinds = {finding.kind for finding in findings}
        case.findings = [each for each in case.findings if each.kind not in kinds] + findings
        self._journal.add(case, Outcome(case.node or ""))

    def _add_uncommitted(self, case: CaseResult, names: set[str]) -> None:
        case.uncommitted = sorted(names.union(case.uncommitted or []))
        self._journal.add(case, Outcome(case.node or ""))

    def _fail(self, planned: PlannedCase, outcome: Outcome) -> None:
        """A kernel that failed once has no numbers."""
        first, result = self.results[planned.case.id], summarise(planned.as_result(), outcome)
        result.rerun, result.uncommitted = first.rerun, first.uncommitted
        self.results[result.id] = result
        self._journal.add(result, outcome)


def _more_thorough(planned: PlannedCase, metrics: set[str]) -> PlannedCase:
    first = planned.case.measure
    cold = max(first.cold_compiles, FEWEST_COLD_COMPILES) if needs_cold_start(*metrics) else 1
    measure = dataclasses.replace(
        first,
        trials=max(first.trials, _FEWEST_TRIALS),
        cold_compiles=cold,
        profile_compile=COMPILE in metrics and not first.profile_compile,
    )
    # A server of its own, since forks of the first share its memory layout.
    case = dataclasses.replace(planned.case, measure=measure, replica=1)
    return dataclasses.replace(planned, case=case)


def _durations(sweeps: list[Summary]) -> dict[str, float]:
    seconds: dict[str, list[float]] = {}
    for sweep in sweeps:
        for reading in sweep.readings.values():
            if reading.duration_s and reading.status not in ("lost", "skipped"):
                seconds.setdefault(reading.id, []).append(reading.duration_s)
    return {case_id: median(found[-_TIMED_SWEEPS:]) for case_id, found in seconds.items()}
