"""Starts a cluster, keeps it busy, and leaves no process behind."""

import contextlib
import functools
import socket
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait

from orchestrator._results import CaseResult
from orchestrator.plan._cases import PlannedCase
from orchestrator.plan._cluster_schema import ClusterConfig
from orchestrator.run._inline import submit_inline
from orchestrator.run._interrupts import Interrupts
from orchestrator_backends import _codec, _processes
from orchestrator_backends._wire import CaseError, Failure, Finding, Outcome
from orchestrator_backends.host._room import Room, open_room, server_for

Submit = Callable[[PlannedCase], Future[Outcome]]

_CPU = "CPU"
# More would compete for memory bandwidth and the shared cache.
_MOST_WORKERS = 8
_POLL_S = 0.2


class Cluster:
    def __init__(self, submit: Submit | None, capacity: Counter[str], interrupts: Interrupts):
        self._submit, self._capacity, self._interrupts = submit, capacity, interrupts

    def run(
        self,
        cases: list[PlannedCase],
        deadline: float | None = None,
        expected_s: Mapping[str, float] | None = None,
    ) -> Generator[tuple[PlannedCase, Outcome], None, None]:
        """Yields each case as it finishes. `deadline` is on the monotonic clock."""
        for planned in cases:
            if planned.skip_reason:
                yield planned, _not_run(Failure("skipped", planned.skip_reason))
        if self._submit:
            runnable = [planned for planned in cases if not planned.skip_reason]
            free = self._capacity.copy()
            yield from _keep_busy(runnable, self._submit, free, deadline, self._interrupts)

    def findings(self, results: list[CaseResult]) -> list[Finding]:
        """What is wrong with the nodes."""
        return []


@contextlib.contextmanager
def open_cluster(
    cases: list[PlannedCase], config: ClusterConfig, interrupts: Interrupts
) -> Iterator[Cluster]:
    """A cluster that can run `cases`, any number of times."""
    submit, capacity = None, Counter[str]()
    with _processes.leaving_no_descendants(), contextlib.ExitStack() as stack:
        if runnable := [planned for planned in cases if not planned.skip_reason]:
            room = stack.enter_context(open_room())
            capacity = _capacity(runnable, config, room)
            with interrupts.abortable():
                submit = _start(runnable, config, room, capacity[_CPU], stack)
        yield Cluster(submit, capacity, interrupts)


def _capacity(cases: list[PlannedCase], cluster: ClusterConfig, room: Room) -> Counter[str]:
    workers = min(cluster.workers or _MOST_WORKERS, len(room.cores))
    capacity = Counter({_CPU: workers})
    for planned in cases:
        resource, count = _demand(planned)
        capacity[resource] = max(capacity[resource], count, len(planned.devices))
    return capacity


def _demand(planned: PlannedCase) -> tuple[str, int]:
    backend = planned.case.backend
    if backend.resource:
        return backend.resource, planned.case.variant.devices
    return _CPU, backend.threads


def _start(
    cases: list[PlannedCase],
    cluster: ClusterConfig,
    room: Room,
    cpus: int,
    stack: contextlib.ExitStack,
) -> Submit:
    """The slow starts overlap each other, and all end before anything is timed."""
    distinct = {(p.case.backend.name, p.case.variant.compile is True): p.case for p in cases}
    servers = {_codec.dumps(spec): spec for spec in map(server_for, distinct.values())}.values()
    for spec in servers:
        room.start(spec)
    submit: Submit = functools.partial(submit_inline, room)
    if cluster.kind == "local":
        from orchestrator.run._ray import embedded_ray

        devices = {p.case.backend.resource: p.devices for p in cases if p.case.backend.resource}
        submit = stack.enter_context(embedded_ray(room, cpus, devices))
    for spec in servers:
        with contextlib.suppress(CaseError), room.connect(spec):  # its cases will say why
            pass
    return submit


def _keep_busy(
    cases: list[PlannedCase],
    submit: Submit,
    free: Counter[str],
    deadline: float | None,
    interrupts: Interrupts,
) -> Generator[tuple[PlannedCase, Outcome], None, None]:
    queues: dict[str, deque[PlannedCase]] = {}
    for planned in cases:
        queues.setdefault(_demand(planned)[0], deque()).append(planned)
    running: dict[Future[Outcome], PlannedCase] = {}
    while (running or any(queues.values())) and not interrupts.received:
        for resource, queue in queues.items():
            while queue and deadline is not None and time.monotonic() > deadline:
                yield queue.popleft(), _not_run(Failure("skipped", "the budget ran out"))
            while queue and (count := _demand(queue[0])[1]) <= free[resource]:
                free[resource] -= count
                running[submit(queue[0])] = queue[0]
                queue.popleft()
        for future in wait(running, _POLL_S, FIRST_COMPLETED).done:
            planned = running.pop(future)
            resource, count = _demand(planned)
            free[resource] += count
            if not (error := future.exception()):
                yield planned, future.result()
            elif not interrupts.received:
                cause = str(error).strip().rpartition("\n")[2] or type(error).__name__
                yield planned, _not_run(Failure("lost", f"its worker failed: {cause}"))


def _not_run(failure: Failure) -> Outcome:
    return Outcome(node=socket.gethostname(), failure=failure)
