"""What each configured backend finds on a joined cluster, and where each case could run."""

import os
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from orchestrator.plan._backends import Placement, wire_backend
from orchestrator.plan._cluster_schema import ClusterConfig
from orchestrator.plan._nodes import Siting, Wants, some_of
from orchestrator.plan._schema import BackendConfig
from orchestrator.run._joined import parcels_for, roster_of
from orchestrator_backends._wire import Backend, Case


class Survey:
    def __init__(self, cluster: ClusterConfig) -> None:
        self.cluster, self.roster = cluster, roster_of(cluster)
        self._answers: dict[Wants, tuple[tuple[str, ...], str | None]] = {}
        self._notes: dict[str, None] = {}

    def place(self, name: str, config: BackendConfig) -> Placement:
        backend = wire_backend(name, config, _as_typed(config.python))
        siting, targets = Siting(tuple(config.requires)), list[str | None](config.targets)
        if (resource := backend.resource) and not targets:
            nodes = [member.node for member in self.roster.members()]
            targets = sorted({n.targets[resource] for n in nodes if resource in n.targets}, key=str)
        wanted = [self.wants(backend, target, siting) for target in targets or [None]]
        self.roster.probe(wanted)
        reasons = [self.where(wants)[1] for wants in wanted]
        obstacle = reasons[0] if all(reasons) else None
        if resource and not targets and self.cluster.wait:
            hint = f"To wait for a node, name its chip in backend.{name}.targets"
            obstacle = f"{self.roster.why_none(wanted[0])}. {hint}"
        if not resource and not self.cluster.every_node:
            siting = Siting(siting.requires, self._one_cpu_model(wanted[0]))
        return Placement(backend, targets or [None], [], obstacle, siting)

    def wants(self, backend: Backend, target: str | None, siting: Siting) -> Wants:
        return siting.wants_of(backend, target, self.cluster)

    def where(self, wants: Wants) -> tuple[tuple[str, ...], str | None]:
        """The nodes that can serve it; or why none can. Neither, if it will wait for one."""
        if wants not in self._answers:
            names = tuple(member.node.name for member in self.roster.serving(wants))
            may_come = self.cluster.wait and not any(
                member.node.has(wants) for member in self.roster.members()
            )
            self._answers[wants] = names, None if names or may_come else self.roster.why_none(wants)
        return self._answers[wants]

    def notes(self, runnable: list[Case]) -> Iterator[str]:
        """Raises, before anything runs, if the project is too large to send."""
        yield f"Nodes: {self.roster.describe()}"
        yield from self._notes
        for folder, parcel in parcels_for(runnable, self.cluster).items():
            yield f"To send from {folder}: {len(parcel.files)} files, {parcel.size / 1e6:.1f} MB"
            if parcel.unapplied:
                yield (
                    f"git cannot apply {some_of(parcel.unapplied)} here, so what it lists is sent "
                    "too (see cluster.ship.exclude)"
                )
            for reason in sorted(set(parcel.withheld.values())):
                names = [name for name, why in parcel.withheld.items() if why == reason]
                yield f"Not sent, as {reason}: {some_of(names)} (see cluster.ship.include)"

    def _one_cpu_model(self, wants: Wants) -> str | None:
        """Or a case would move between series from one night to the next."""
        models = Counter(member.node.cpu_model for member in self.roster.serving(wants))
        if len(models) < 2:
            return None
        chosen = max(sorted(models), key=models.__getitem__)
        note = f"{wants.backend} keeps to the nodes with the commonest processor, {chosen}"
        self._notes[note] = None
        return chosen


def _as_typed(python: str | None) -> str:
    """Each node looks for it. Only a relative path means something here alone."""
    if not python:
        return sys.executable
    is_relative = os.sep in python and not python.startswith("~")
    return str(Path(python).absolute()) if is_relative else python
