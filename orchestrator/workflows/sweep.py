"""`sweep`: plan, measure, judge against the history, store, and tell."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from orchestrator import ray_job
from orchestrator.model.results import CaseResult, Sweep, summarise
from orchestrator.model.summary import GIT_MISSING, GIT_REFUSED
from orchestrator.model.verdicts import KERNEL_FAULTS, Judgement
from orchestrator.notify.killed import owing_a_post
from orchestrator.plan.cases import Plan, PlannedCase
from orchestrator.report.text import counted
from orchestrator.run.executor import Executor, Finished
from orchestrator.run.node_health import slow_nodes
from orchestrator.store.journal import Journal
from orchestrator.store.reading import read_sweep
from orchestrator.workflows.culprits import CulpritFinder
from orchestrator.workflows.judging import Judging
from orchestrator.workflows.operators import name_operators
from orchestrator.workflows.outputs import check_outputs
from orchestrator.workflows.planning import plan_cases
from orchestrator.workflows.provenance import code_digest, git_refusal, selection_digest
from orchestrator.workflows.recorder import Recorder
from orchestrator.workflows.request import Listener, Request
from orchestrator.workflows.stores import check_history_lasts
from orchestrator.workflows.working_tree import WorkingTree
from orchestrator_backends.protocol import Finding, Outcome


def run_sweep(request: Request, executor: Executor, listener: Listener) -> Sweep:
    run, config = SweepRun(request, executor, listener), request.config
    try:
        check_outputs(request.outputs)
        check_history_lasts(config)
        with request.checkouts.kept(executor.interrupts, listener.note):
            request.checkouts.build_working_tree(config)
        plan = plan_cases(config, executor)
        sweep = run.recorder.new_sweep([case.as_result() for case in plan.cases])
        sweep.environment |= {"selection": selection_digest(config), "code": code_digest(config)}
        sweep.position = run.recorder.archive.next_position(sweep.started_at)
        if refusal := git_refusal(Path.cwd()):
            sweep.environment[GIT_REFUSED] = "true"
            listener.warn(f"warning: {refusal}")
        elif "git_commit" not in sweep.environment and ray_job.is_uploaded(Path.cwd()):
            sweep.environment[GIT_MISSING] = "true"
            listener.warn(f"warning: {ray_job.WITHOUT_GIT}")
        return run.complete(plan, plan.cases, run.recorder.journal(sweep))
    except BrokenPipeError:
        raise
    except Exception as error:
        # Nobody watches a scheduled sweep, so one that cannot run has to say so.
        run.post(None, run.recorder.redactor.text(str(error) or type(error).__name__))
        raise


class SweepRun:
    """Takes a sweep from its open journal to its end, for `sweep` and `resume`."""

    def __init__(self, request: Request, executor: Executor, listener: Listener) -> None:
        self._request, self._executor, self._listener = request, executor, listener
        self._settings = request.config.sweep
        self._tree = WorkingTree(request.config)
        self.recorder = Recorder("sweep", request, listener)
        if variable := self._settings.notify.webhook_env:
            from orchestrator.notify.webhook import check_webhook  # late: it is slow to load

            self.recorder.keep_secret(check_webhook(variable))

    def complete(self, plan: Plan, to_run: list[PlannedCase], journal: Journal) -> Sweep:
        with self._owing_a_post(journal.folder.name):
            sweep = self._complete(plan, to_run, journal)
            self.post(sweep)
        return sweep

    def post(self, sweep: Sweep | None, error: str | None = None) -> None:
        if variable := self._settings.notify.webhook_env:
            from orchestrator.notify.webhook import notify

            recorder, typed = self.recorder, self._request.invocation.overrides
            line = notify(variable, sweep, recorder.archive, recorder.link, error, typed)
            if line:
                self._listener.note(line)

    @contextlib.contextmanager
    def _owing_a_post(self, sweep_id: str) -> Iterator[None]:
        """Tells of killed sweeps first, since what killed them may kill this one too."""
        variable, archive = self._settings.notify.webhook_env, self.recorder.archive
        if not variable or self._settings.experiment:
            yield
            return
        from orchestrator.notify.message import KILLED
        from orchestrator.notify.webhook import notify

        with owing_a_post(archive.home, variable, sweep_id) as killed:
            text = "\n".join(f"To finish it: orchestrator resume {each}" for each in killed)
            if killed and (line := notify(variable, None, archive, error=text, kind=KILLED)):
                self._listener.note(line)
            yield

    def _complete(self, plan: Plan, to_run: list[PlannedCase], journal: Journal) -> Sweep:
        interrupts = self._executor.interrupts
        sweep = read_sweep(journal.folder)
        self._announce(sweep, plan, len(to_run))
        with interrupts.caught(), self.recorder.uploading(journal):
            judging = Judging(self._request, sweep, self.recorder.archive, self._tree)
            checkouts = self._request.checkouts.kept(interrupts, self._listener.note)
            with checkouts, self._executor.started(plan.cases):
                judgement = self._measure(plan, to_run, journal, judging)
                journal.add_judgement(judgement)
                with interrupts.after_the_verdict():
                    self._explain(plan, journal, judging, judgement)
            journal.finish()
            sweep = read_sweep(journal.folder)
            self.recorder.publish(journal.folder, sweep, interrupts)
        return sweep

    def _measure(
        self, plan: Plan, to_run: list[PlannedCase], journal: Journal, judging: Judging
    ) -> Judgement:
        executor = self._executor
        finished = executor.run(to_run, judging.first_deadline(), judging.expected_s)
        self._store_each(journal, finished, len(to_run))
        judgement = judging.judge(plan.cases, journal, executor, self._listener)
        results = list(judging.results.values())
        findings = executor.findings() + _budget_findings(results)
        if self._settings.cluster.every_node:
            findings += slow_nodes(results)
        journal.add_findings(findings)
        return judgement

    def _explain(
        self, plan: Plan, journal: Journal, judging: Judging, judgement: Judgement
    ) -> None:
        """Adds the operators and the commits. Nothing here may change the verdict, or lose it."""
        request, executor, listener = self._request, self._executor, self._listener
        searches = self._settings.bisect and judgement.exit_code == 1 and judging.baselines.sweeps
        if searches and not executor.interrupts.received:
            self.recorder.secure(journal, executor.interrupts)
        name_operators(judgement, journal, judging.pair_of, executor, request.deadline(), listener)
        if not searches:
            return
        listener.note(f"{judgement.headline} Looking for the cause (bisect=false skips this).")
        try:
            sweep, archive = read_sweep(journal.folder), self.recorder.archive
            finder = CulpritFinder(request, sweep, judging.baselines, archive, self._tree, executor)
            finder.add_to(judgement, plan.cases, listener)
        except Exception as error:
            judgement.notes.append(f"The search for the cause failed: {error!r}")
        journal.add_explanations(judgement)

    def _result(self, planned: PlannedCase, outcome: Outcome) -> CaseResult:
        result, tree = summarise(planned.as_result(), outcome), self._tree
        result.rerun = self.recorder.rerun(result.id)
        if outcome.dependencies:
            result.dependencies = tree.dependencies(planned, outcome.dependencies)
        if tree.repository and result.status in ("ok", *KERNEL_FAULTS):
            result.uncommitted = tree.uncommitted(planned, outcome.dependencies)
        return result

    def _store_each(self, journal: Journal, finished: Finished, count: int) -> None:
        """A full disk stops the executor, but the cases that it has finished are still taken."""
        refusal = None
        with self._listener.progress(count) as show:
            for planned, outcome in finished:
                result = self._result(planned, outcome)
                try:
                    journal.add(result, outcome)
                except OSError as error:
                    refusal = refusal or error
                    self._executor.interrupts.received = True
                else:
                    show(result)
        if refusal:
            raise refusal

    def _announce(self, sweep: Sweep, plan: Plan, to_run: int) -> None:
        listener, kind = self._listener, self._settings.cluster.kind
        cases = counted(len(sweep.cases), "case")
        if to_run != len(sweep.cases):
            cases = f"{to_run} of {cases}"
        where = "the cluster" if kind == "ray" else sweep.environment["host"]
        listener.note(f"Sweep {sweep.sweep_id}: {cases} on {where} (cluster={kind})")
        if plan.left_out:
            listener.detail(f"Cannot run here: {', '.join(plan.left_out)}. `doctor` says why.")
        for name, reason in plan.left_out.items():
            if not self._request.config.backends[name].resource:  # it only needs installing
                listener.detail(f"    {name}: {reason}")
        for note in plan.notes:
            listener.detail(note)


def _budget_findings(results: list[CaseResult]) -> list[Finding]:
    dropped = [case.id for case in results if case.was_dropped]
    if not dropped:
        return []
    message = f"the budget ran out before {len(dropped)} of {len(results)} cases had finished"
    step = "Raise budget, or select fewer cases."
    return [Finding("budget_ran_out", message, step, {"cases": dropped})]
