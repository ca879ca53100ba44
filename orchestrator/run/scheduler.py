"""Keeps a cluster busy, longest case first, and retries what the infrastructure lost."""

import math
import time
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from itertools import takewhile

from orchestrator.config.schema import ClusterConfig
from orchestrator.model.case_id import place_label
from orchestrator.model.results import KERNEL_FAULTS
from orchestrator.plan.cases import PlannedCase
from orchestrator.plan.nodes import Node, ResourceRequest
from orchestrator.run.budget import Budget
from orchestrator.run.cluster import Cluster, Submission, Withdrawn, last_line
from orchestrator.run.forecast import Forecast
from orchestrator.run.interrupts import Interrupts
from orchestrator.run.node_health import NodeHealth
from orchestrator_backends.host.case import not_run
from orchestrator_backends.protocol import OUT_OF_BUDGET, Case, Failure, Outcome

_POLL_S = 0.2
# After this, a case that has not started moves to a node that looks free.
_PATIENCE_S = 15
# A node stops its cases at the deadline. One that has not said so by now is not waited for.
_GRACE_S = 5
# Only the end of a queue decides when a sweep ends, so only that many cases are guessed at.
_MOST_GUESSED = 512
# They are put in order again each time that this share of them has started.
_REORDER_AFTER = 1 / 32


@dataclass(eq=False)
class _Task:
    planned: PlannedCase
    request: ResourceRequest
    expected_s: float
    retries: list[str] = field(default_factory=list)
    failed_on: frozenset[Node] = frozenset()
    # Where another job held the devices, and for how long in all.
    crowded: Node | None = None
    queued_s: float = 0.0
    # Orders those with no history. One that is not guessed at keeps its place, before the others.
    guess: float = math.inf

    @property
    def is_guessed(self) -> bool:
        return self.guess < math.inf

    @property
    def priority(self) -> tuple[float, ...]:
        # Devices would stand idle each time that a wide case waited among narrow ones.
        width = self.planned.case.variant.devices if self.is_guessed else math.inf
        return self.expected_s, len(self.retries), width, self.guess

    @property
    def place(self) -> str:
        return place_label(self.request.backend, self.request.target)

    @property
    def devices(self) -> tuple[str | None, ...]:
        """Tasks with the same compete for the same devices."""
        return self.request.resource, self.request.target, self.request.node


@dataclass
class _Running:
    task: _Task
    node: Node
    submission: Submission
    since: float


class Scheduler:
    """For one list of cases."""

    def __init__(
        self, cluster: Cluster, config: ClusterConfig, health: NodeHealth, budget: Budget | None
    ) -> None:
        self._cluster, self._config, self._health, self._budget = cluster, config, health, budget
        # Interchangeable tasks share a queue, longest first.
        self._queues: dict[object, deque[_Task]] = {}
        self._running: dict[Future[Outcome], _Running] = {}
        self._used: dict[Node, Counter[str]] = {}
        self._unserved_since: dict[ResourceRequest, float] = {}
        self._finished: deque[tuple[PlannedCase, Outcome]] = deque()
        # Both by `_Task.devices`.
        self._forecasts: dict[object, Forecast] = {}
        self._starts_until_reorder = Counter[object]()

    def run(
        self,
        cases: list[tuple[PlannedCase, ResourceRequest]],
        expected_s: Mapping[str, float],
        interrupts: Interrupts,
    ) -> Iterator[tuple[PlannedCase, Outcome]]:
        # A case with no history may be the longest.
        tasks = [_Task(p, request, expected_s.get(p.case.id, math.inf)) for p, request in cases]
        for task in sorted(tasks, key=lambda task: -task.expected_s):
            self._queue_of(task).append(task)
        # Under a budget the order given is one of priority, since the last cases may be dropped.
        if not self._budget:
            self._forecast([task for task in tasks if task.expected_s == math.inf])
        while (self._running or any(self._queues.values())) and not interrupts.received:
            self._keep_to_the_budget()
            self._give_up_on_unserved()
            self._start_what_fits()
            self._recall_the_stuck()
            yield from self._drain()
            if self._running:
                for future in wait(self._running, _POLL_S, FIRST_COMPLETED).done:
                    if not (interrupts.received and _may_have_been_killed(future)):
                        self._collect(future)
            elif any(self._queues.values()):
                time.sleep(_POLL_S)
            yield from self._drain()
        self._cluster.ask_for(set())

    def _forecast(self, unknown: list[_Task]) -> None:
        rivals: dict[object, list[_Task]] = {}
        for task in unknown:
            rivals.setdefault(task.devices, []).append(task)
        for devices, tasks in rivals.items():
            guessed = tasks[-_MOST_GUESSED:]
            by_request = {task.request: task for task in guessed}
            if max(map(self._slots, by_request.values())) == 1:  # any order takes as long
                continue
            self._forecasts[devices] = Forecast([task.planned for task in guessed])
            for task in guessed:
                task.guess = 0

    def _reorder(self, devices: object) -> None:
        """Of the cases with no history, those that may be the longest go to the front."""
        fronts = []
        for queue in self._queues.values():
            if queue and queue[0].devices == devices:
                fronts.append((queue, list(takewhile(lambda task: task.is_guessed, queue))))
        running_s = {
            running.task.planned.case.id: time.monotonic() - running.since
            for running in self._running.values()
            if running.task.is_guessed and running.task.devices == devices
        }
        waiting = [task.planned.case.id for _, front in fronts for task in front]
        guesses = self._forecasts[devices].guesses(waiting, running_s)
        for queue, front in fronts:
            for task in front:
                task.guess = guesses[task.planned.case.id]
                queue.popleft()
            front.sort(key=lambda task: task.priority, reverse=True)
            queue.extendleft(reversed(front))
        self._starts_until_reorder[devices] = math.ceil(len(waiting) * _REORDER_AFTER)

    def _drain(self) -> Iterator[tuple[PlannedCase, Outcome]]:
        while self._finished:
            yield self._finished.popleft()

    def _queue_of(self, task: _Task) -> deque[_Task]:
        return self._queues.setdefault((task.request, task.failed_on, task.crowded), deque())

    def _nodes_for(self, task: _Task) -> list[Node]:
        nodes = self._health.usable(self._cluster.serving(task.request), task.place)
        untried = [node for node in nodes if node not in task.failed_on] or nodes
        return [node for node in untried if node != task.crowded] or untried

    def _free_node(self, task: _Task, but: Node | None = None) -> Node | None:
        """The least busy of those with room for it."""

        def load(node: Node) -> float:
            used = self._used.get(node) or Counter()
            amounts = node.taken_by(task.request).items()
            return max((used[name] + n) / node.resources[name] for name, n in amounts)

        free = [node for node in self._nodes_for(task) if node != but and load(node) <= 1]
        return min(free, key=load, default=None)

    def _start_what_fits(self) -> None:
        open_queues = [queue for queue in self._queues.values() if queue]
        while open_queues:
            queue = max(open_queues, key=lambda q: q[0].priority)
            head = queue[0]
            node = self._free_node(head)
            if node and head.is_guessed and self._starts_until_reorder[head.devices] <= 0:
                self._reorder(head.devices)
            elif node:
                self._start(queue, node)
                open_queues = [queue for queue in open_queues if queue]
            elif head.planned.case.variant.devices > 1 and self._nodes_for(head):
                # Smaller cases would take each device as it came free.
                open_queues = [queue for queue in open_queues if queue[0].devices != head.devices]
            else:
                open_queues = [other for other in open_queues if other is not queue]

    def _start(self, queue: deque[_Task], node: Node) -> None:
        if self._budget:
            task, budget_s = self._take_within_budget(queue, self._budget)
        else:
            task, budget_s = queue.popleft(), None
        self._starts_until_reorder[task.devices] -= 1
        submission = Submission(budget_s)
        self._used.setdefault(node, Counter()).update(node.taken_by(task.request))
        future = self._cluster.submit(node, task.planned.case, task.request, submission)
        self._running[future] = _Running(task, node, submission, time.monotonic())

    def _take_within_budget(
        self, queue: deque[_Task], budget: Budget
    ) -> tuple[_Task, tuple[float, float]]:
        """The next task, with its share of the budget and all that is left of that."""
        slots = self._slots(queue[0])
        # When some must be dropped, let them be few.
        short_first = budget.is_too_small(self._waiting(queue[0]), slots)
        is_shorter = queue[-1].expected_s < queue[0].expected_s
        task = queue.pop() if short_first and is_shorter else queue.popleft()
        promised_s = 0.0
        for running in self._running.values():
            if running.task.devices == task.devices and running.submission.budget_s:
                cost_s = budget.cost_s(running.task.planned.case) or math.inf
                allowed_s = min(running.submission.budget_s[0], cost_s)
                promised_s += max(0.0, allowed_s - (time.monotonic() - running.since))
        share_s = budget.share_s(task.planned.case, self._waiting(task), slots, promised_s)
        return task, (share_s, budget.left_s)

    def _slots(self, task: _Task) -> int:
        nodes = self._health.usable(self._cluster.serving(task.request), task.place)
        return sum(
            min(node.resources[name] // n for name, n in node.taken_by(task.request).items())
            for node in nodes
        )

    def _waiting(self, rival: _Task) -> list[Case]:
        queues = (q for q in self._queues.values() if q and q[0].devices == rival.devices)
        return [task.planned.case for queue in queues for task in queue]

    def _recall_the_stuck(self) -> None:
        for running in self._running.values():
            task, waited_s = running.task, time.monotonic() - running.since
            if not running.submission.started and (
                task.queued_s + waited_s > self._config.queue_limit
                or (waited_s > _PATIENCE_S and self._free_node(task, but=running.node))
            ):
                running.submission.unwanted = True

    def _collect(self, future: Future[Outcome]) -> None:
        running = self._running.pop(future)
        task, node, case = running.task, running.node, running.task.planned.case
        self._used[node].subtract(node.taken_by(task.request))
        if isinstance(error := future.exception(), Withdrawn):
            self._requeue(task, node, time.monotonic() - running.since)
            return
        outcome = not_run(case, Failure("lost", last_line(error))) if error else future.result()
        for side in filter(None, (outcome, outcome.base)):
            side.node = node.name
        lost_because = _lost_because(outcome)
        # Neither a kernel's own skip, nor a case that no other node may try, says who is to blame.
        if (lost_because or outcome.trials) and not task.request.node:
            self._health.record(node, task.place, case.id, lost_because)
        if lost_because and len(task.retries) < self._config.retries:
            task.failed_on |= {node}
            # A node that answers has itself tried again already.
            if error or not task.failed_on.issuperset(self._nodes_for(task) or [None]):
                task.retries.append(f"on {node.name}: {lost_because}")
                self._queue_of(task).appendleft(task)
                return
        if self._budget and running.submission.budget_s:
            self._budget.settle(case, outcome, running.submission.budget_s[0])
        if task.is_guessed and not lost_because:
            self._forecasts[task.devices].learn(case.id, outcome.duration_s)
        self._finish(task, outcome)

    def _requeue(self, task: _Task, node: Node, waited_s: float) -> None:
        task.crowded, task.queued_s = node, task.queued_s + waited_s
        if task.queued_s <= self._config.queue_limit:
            self._queue_of(task).appendleft(task)
        else:
            reason = (
                f"it waited {task.queued_s:.0f} s for {task.request.describe()}, which other jobs "
                "held. cluster.queue_limit sets how long"
            )
            self._finish(task, not_run(task.planned.case, Failure("lost", reason)))

    def _give_up_on_unserved(self) -> None:
        now, wait_s = time.monotonic(), self._config.wait or 0
        unserved = [q for q in self._queues.values() if q and not self._nodes_for(q[0])]
        self._unserved_since = {
            queue[0].request: self._unserved_since.get(queue[0].request, now) for queue in unserved
        }
        self._cluster.ask_for(set(self._unserved_since) if wait_s else set())
        if not unserved or self._cluster.is_settling():
            return
        for queue in unserved:
            task = queue[0]
            # A node may have become ready since the first look.
            if now - self._unserved_since[task.request] < wait_s or self._nodes_for(task):
                continue
            waited = f"after {wait_s:g} s, " if wait_s else ""
            self._fail_all(
                queue, Failure("lost", waited + self._cluster.why_unserved(task.request))
            )

    def _keep_to_the_budget(self) -> None:
        if not self._budget or self._budget.left_s > 0:
            return
        for queue in self._queues.values():
            self._fail_all(queue, OUT_OF_BUDGET)
        for future, running in list(self._running.items()):
            running.submission.unwanted = True
            if self._budget.left_s < -_GRACE_S and not future.done():
                del self._running[future]
                self._fail_all(deque([running.task]), OUT_OF_BUDGET)

    def _fail_all(self, queue: deque[_Task], failure: Failure) -> None:
        while queue:
            task = queue.popleft()
            self._finish(task, not_run(task.planned.case, failure))

    def _finish(self, task: _Task, outcome: Outcome) -> None:
        outcome.retries[:0] = task.retries
        self._finished.append((task.planned, outcome))


def _may_have_been_killed(future: Future[Outcome]) -> bool:
    """Ctrl-C reaches an embedded Ray's workers too, and a service manager's stop every trial."""
    if future.exception():
        return True
    return any(failure.status == "crashed" for failure in _failures(future.result()))


def _failures(outcome: Outcome) -> list[Failure]:
    return [side.failure for side in (outcome, outcome.base) if side and side.failure]


def _lost_because(outcome: Outcome) -> str | None:
    """Nothing, if either side's kernel is at fault: that is never retried into a pass."""
    failures = _failures(outcome)
    if any(failure.status in KERNEL_FAULTS for failure in failures):
        return None
    return next((failure.reason for failure in failures if _blames_the_node(failure)), None)


def _blames_the_node(failure: Failure) -> bool:
    """A node with the wrong SDK skips at once, so it would be the first free for every case."""
    unfit = failure.status == "skipped" and failure.phase in ("start", "device")
    return failure.status == "lost" or (unfit and failure.code != "out_of_budget")
