"""Starts or joins a cluster, keeps it busy, and leaves no process behind."""

import contextlib
import socket
from collections.abc import Generator, Iterator, Mapping

from orchestrator._results import CaseResult, was_dropped
from orchestrator.plan._cases import PlannedCase
from orchestrator.plan._cluster_schema import ClusterConfig
from orchestrator.run._budget import Budget
from orchestrator.run._fleet import Fleet
from orchestrator.run._health import Strikes, slow_nodes
from orchestrator.run._interrupts import Interrupts
from orchestrator.run._joined import JoinedFleet
from orchestrator.run._local import LocalFleet
from orchestrator.run._scheduler import Scheduler, not_run
from orchestrator_backends import _processes
from orchestrator_backends._wire import OUT_OF_BUDGET, Failure, Finding, Outcome


class Cluster:
    def __init__(self, fleet: Fleet | None, config: ClusterConfig, interrupts: Interrupts):
        self._fleet, self._config, self._interrupts = fleet, config, interrupts
        self._strikes = Strikes()

    def run(
        self,
        cases: list[PlannedCase],
        deadline: float | None = None,
        expected_s: Mapping[str, float] | None = None,
    ) -> Generator[tuple[PlannedCase, Outcome], None, None]:
        """Yields each case as it finishes. `deadline` is on the monotonic clock."""
        here = "" if self._config.kind == "ray" else socket.gethostname()
        for planned, outcome in self._run(cases, deadline, expected_s or {}):
            outcome.node = outcome.node or here
            yield planned, outcome

    def findings(self, results: list[CaseResult]) -> list[Finding]:
        """What is wrong with the nodes, and what the budget left out."""
        found = [*(self._fleet.findings() if self._fleet else []), *self._strikes.findings()]
        if self._config.every_node:
            found += slow_nodes(results)
        if dropped := [case.id for case in results if was_dropped(case.status, case.reason)]:
            message = f"{OUT_OF_BUDGET} before {len(dropped)} of {len(results)} cases had finished"
            step = "Raise budget, or select fewer cases."
            found.append(Finding("budget_ran_out", message, step, {"cases": dropped}))
        return found

    def _run(
        self, cases: list[PlannedCase], deadline: float | None, expected_s: Mapping[str, float]
    ) -> Iterator[tuple[PlannedCase, Outcome]]:
        for planned in cases:
            if planned.skip_reason:
                yield planned, not_run(planned.case, Failure("skipped", planned.skip_reason))
        runnable = [(p, p.siting.wants(p.case, self._config)) for p in cases if not p.skip_reason]
        if not self._fleet or not runnable or self._interrupts.received:
            return
        with self._interrupts.abortable():
            self._fleet.prepare([(planned.case, wants) for planned, wants in runnable], deadline)
        budget = None if deadline is None else Budget(deadline, expected_s)
        scheduler = Scheduler(self._fleet, self._config, self._strikes, budget)
        yield from scheduler.run(runnable, expected_s, self._interrupts)


@contextlib.contextmanager
def open_cluster(
    cases: list[PlannedCase], config: ClusterConfig, interrupts: Interrupts
) -> Iterator[Cluster]:
    """A cluster that can run `cases`, any number of times."""
    fleet: Fleet | None = None
    with _processes.leaving_no_descendants(), contextlib.ExitStack() as stack:
        if runnable := [planned for planned in cases if not planned.skip_reason]:
            with interrupts.abortable():
                if config.kind == "ray":
                    fleet = stack.enter_context(contextlib.closing(JoinedFleet(config)))
                else:
                    fleet = LocalFleet(runnable, config, stack)
        yield Cluster(fleet, config, interrupts)
