"""What a node has, what a case asks for, and the words for a mismatch."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from orchestrator.config.schema import ClusterConfig
from orchestrator_backends.common.vendors import vendor_of
from orchestrator_backends.protocol import Backend, Case

CPU = "CPU"
# Counted beside Ray's resources: cores that a case is pinned to, and CPU cases at once.
CORES, WORKERS = "timing cores", "workers"
# More would compete for memory bandwidth and the shared cache.
MOST_WORKERS = 8
_MOST_NAMES = 4


@dataclass(frozen=True)
class Node:
    """Known by its name, so that one which comes back keeps its record."""

    name: str
    resources: Mapping[str, int] = field(compare=False)
    # By resource: the chip behind it, if that is known.
    targets: Mapping[str, str | None] = field(default_factory=dict, compare=False)
    cpu_model: str = field(default="", compare=False)
    # By resource, where the hardware was found: `h100_pcie`, whose chip is `h100`.
    models: Mapping[str, str | None] = field(default_factory=dict, compare=False)
    # By resource: how many of its units are cards of another model, which no case may use.
    unusable: Mapping[str, int] = field(default_factory=dict, compare=False)

    def has(self, request: "ResourceRequest") -> bool:
        return (
            all(self._usable(name) >= count for name, count in request.amounts)
            and (not request.resource or self._has_chip(request.resource, request))
            and request.cpu_model in (None, self.cpu_model)
            and request.node in (None, self.name)
        )

    def taken_by(self, request: "ResourceRequest") -> dict[str, int]:
        # Ray chooses the units, and may give it every unusable one.
        amounts = {name: count + self.unusable.get(name, 0) for name, count in request.amounts}
        if request.resource and request.takes_all:
            amounts[request.resource] = self.resources[request.resource]
        return amounts

    def _usable(self, resource: str) -> int:
        return self.resources.get(resource, 0) - self.unusable.get(resource, 0)

    def _has_chip(self, resource: str, request: "ResourceRequest") -> bool:
        target, model = self.targets.get(resource), self.models.get(resource)
        if target == request.target:
            return request.model in (None, model)
        # A model may be asked for by name, unless a label such as `h200_slow` sets the node apart.
        if not target or not model or model != request.target:
            return False
        return set(target.split("_")) <= set(model.split("_"))

    def describe(self) -> str:
        devices = [
            f"{self.resources[name]} {name}{f' ({target})' if target else ''}"
            for name, target in self.targets.items()
        ]
        return ", ".join([*devices, f"{self.resources.get(CPU, 0)} CPU"])


@dataclass(frozen=True)
class ResourceRequest:
    backend: str
    resource: str | None
    target: str | None
    amounts: tuple[tuple[str, int], ...]
    # The interpreters, as typed, and the modules that each must have.
    pythons: tuple[str, ...]
    requires: tuple[str, ...]
    cpu_model: str | None = None
    node: str | None = None
    model: str | None = None
    # Nothing can confine its processes to some of a node's devices, as with TPUs.
    takes_all: bool = False

    def describe(self) -> str:
        chip = f" ({self.model or self.target})" if self.target else ""
        amounts = dict(self.amounts)
        parts = [f"{amounts[self.resource]} {self.resource}{chip}"] if self.resource else []
        parts.append(f"{amounts[CPU]} CPU{f' ({self.cpu_model})' if self.cpu_model else ''}")
        if amounts.get(CORES, 0) > 1:
            parts.append(f"{amounts[CORES]} {CORES}")
        return " and ".join(parts) + (f" on {self.node}" if self.node else "")


@dataclass(frozen=True)
class Constraints:
    """What the plan settled about where a case runs."""

    requires: tuple[str, ...] = ()
    cpu_model: str | None = None
    # Under cluster.every_node, the one node that this copy of the case is for.
    node: str | None = None
    # For each target whose nodes have several models, the one that it keeps to.
    models: tuple[tuple[str | None, str], ...] = ()

    def request(self, case: Case, cluster: ClusterConfig) -> ResourceRequest:
        sides = [side for side in (case, case.base) if side]
        devices = max(side.variant.devices for side in sides)
        pythons = tuple(dict.fromkeys(side.backend.python for side in sides))
        return replace(
            self.request_for(case.backend, case.target, cluster, devices), pythons=pythons
        )

    def request_for(
        self, backend: Backend, target: str | None, cluster: ClusterConfig, devices: int = 1
    ) -> ResourceRequest:
        if not backend.resource:
            amounts = {CPU: backend.threads, CORES: backend.threads, WORKERS: 1}
        else:
            amounts = {backend.resource: devices, CPU: backend.threads}
            if cluster.compile_cpus:
                amounts[CPU] = amounts[CORES] = max(cluster.compile_cpus, backend.threads)
        return ResourceRequest(
            backend.name,
            backend.resource,
            target if backend.resource else None,
            tuple(amounts.items()),
            (backend.python,),
            self.requires,
            self.cpu_model,
            self.node,
            dict(self.models).get(target),
            takes_all=not (backend.vendor or vendor_of(backend.resource or "")),
        )


def why_unserved(
    request: ResourceRequest, sdk_problems: Mapping[str, str | None], all_nodes: str
) -> str:
    """`sdk_problems` has an entry for each node whose hardware fits, by its name."""
    wanted = request.describe()
    if lacking := grouped((name, problem) for name, problem in sdk_problems.items() if problem):
        return f"no node with {wanted} has its SDK. {lacking}. Check backend.python"
    return f"no node can serve it: it wants {wanted}. The nodes are {all_nodes}"


def grouped(facts: Iterable[tuple[str, str]]) -> str:
    """`a, b: 8 GPU; c: 2 CPU`, from each node's name and what there is to say of it."""
    names: dict[str, list[str]] = {}
    for name, fact in sorted(facts):
        names.setdefault(fact, []).append(name)
    return "; ".join(f"{some_of(members)}: {fact}" for fact, members in names.items())


def some_of(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more
