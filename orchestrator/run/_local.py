"""This machine as a fleet of one node, with an embedded Ray or with threads of the driver."""

import contextlib
import socket
from collections import Counter
from concurrent.futures import Future, wait

from orchestrator.plan._cases import PlannedCase
from orchestrator.plan._cluster_schema import ClusterConfig
from orchestrator.plan._nodes import CORES, CPU, MOST_WORKERS, WORKERS, Node, Wants
from orchestrator.run._embedded import EmbeddedRay, embedded_ray
from orchestrator.run._fleet import Attempt, in_thread, seconds_until, servers_for
from orchestrator_backends._wire import Case, Finding, Outcome
from orchestrator_backends.host._case import run_case
from orchestrator_backends.host._room import open_room
from orchestrator_backends.host._station import greet

# Here only cores and devices limit what runs at once.
_PLENTY = 2**20


class LocalFleet:
    def __init__(
        self, cases: list[PlannedCase], config: ClusterConfig, stack: contextlib.ExitStack
    ) -> None:
        self._room = room = stack.enter_context(open_room())
        self._devices = {r: p.devices for p in cases if (r := p.case.backend.resource)}
        threads = [p.case.backend.threads for p in cases if not p.case.backend.resource]
        cores = max([min(config.workers or MOST_WORKERS, len(room.cores)), *threads])
        counts = {resource: len(ids) for resource, ids in self._devices.items()}
        resources = Counter({CPU: _PLENTY, WORKERS: _PLENTY, CORES: cores} | counts)
        self._node = Node(socket.gethostname(), resources)
        self._ray: EmbeddedRay | None = None
        if config.kind == "local":
            for spec in servers_for([planned.case for planned in cases]):
                with contextlib.suppress(OSError):  # its cases will say why
                    room.start(spec)  # beside Ray
            # Ray starts a worker for each of its CPUs, wanted or not.
            cpus = min(cores, sum(planned.case.backend.threads for planned in cases))
            self._ray = stack.enter_context(embedded_ray(cpus, self._devices))

    def prepare(self, cases: list[tuple[Case, Wants]], deadline: float | None) -> None:
        specs = servers_for([case for case, _ in cases])
        wait([in_thread(greet, self._room, specs)], seconds_until(deadline))

    def serving(self, wants: Wants) -> list[Node]:
        fits = all(self._node.resources[name] >= count for name, count in wants.amounts)
        return [self._node] if fits and not self._death() else []

    def is_settling(self) -> bool:
        return False

    def ask_for(self, wanted: set[Wants]) -> None:
        """No more nodes can come."""

    def why_none(self, wants: Wants) -> str:
        return self._death() or f"it wants {wants.describe()}, which this sweep did not set aside"

    def submit(self, node: Node, case: Case, wants: Wants, attempt: Attempt) -> Future[Outcome]:
        attempt.started = True
        room = self._room.within(*attempt.budget_s) if attempt.budget_s else self._room
        devices = self._devices.get(wants.resource or "", [])
        if self._ray:
            return self._ray.submit(case, room, devices)
        return in_thread(run_case, case, room, devices)

    def findings(self) -> list[Finding]:
        return []

    def _death(self) -> str | None:
        return self._ray.death() if self._ray else None
