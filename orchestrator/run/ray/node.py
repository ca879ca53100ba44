"""The driver's hold on one node of a joined cluster."""

import dataclasses
import os
import pickle
import secrets
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from orchestrator.config.schema import ClusterConfig
from orchestrator.plan.nodes import CORES, CPU, MOST_WORKERS, WORKERS, Node, ResourceRequest
from orchestrator.run.cluster import Submission, Withdrawn, last_line
from orchestrator.run.ray import actor
from orchestrator.run.ray.settings import USUAL_PRIORITY, ray_options
from orchestrator.run.ray.shipping import CodeBundle, project_paths
from orchestrator.run.threads import in_thread
from orchestrator_backends.common.channels import Greeting, ServerSpec
from orchestrator_backends.host.agent import Assignment, NodeInfo
from orchestrator_backends.host.devices import Probe
from orchestrator_backends.protocol import Backend, Case, Outcome
from orchestrator_backends.vendor import Devices

ray.cloudpickle.register_pickle_by_value(actor)  # type: ignore[no-untyped-call]
_ACTOR: Any = ray.remote(num_cpus=0, max_concurrency=8)(actor.NodeActor)  # type: ignore[call-overload]
# Retries are ours to make and to record.
_TASK: Any = ray.remote(max_retries=0, runtime_env={"env_vars": USUAL_PRIORITY})
_RUN_ASSIGNMENT: Any = _TASK(actor.run_assignment)
_HOLD_WORKER: Any = _TASK(actor.hold_worker)

# Before 2.56, Ray hides the node's accelerators from an actor that asks for none.
_ACTOR_ENV = {"env_vars": {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"} | USUAL_PRIORITY}
_ANSWER_S = 180
_PING_S = 20
_START_S = 960
_WORKERS_START_S = 20
_NOT_DEVICES = (CPU, "memory", "object_store_memory")


class NodeError(Exception):
    """A node did not do what it was asked."""


@dataclasses.dataclass(frozen=True)
class OutsideVendor:
    """All that a node needs to ask a backend's `vendor:` for its devices."""

    backend: Backend
    requires: tuple[str, ...]
    bundle: CodeBundle


class RemoteNode:
    def __init__(
        self,
        info: Mapping[str, Any],
        name: str,
        config: ClusterConfig,
        vendors: Mapping[str, OutsideVendor],
    ) -> None:
        """`vendors`, by resource, is the registry's own, and grows as backends are planned."""
        self.id: str = info["NodeID"]
        self._labels: dict[str, str] = info.get("Labels") or {}
        self._config = config
        self._here = NodeAffinitySchedulingStrategy(self.id, soft=False)
        self._actor: Any = None
        self._lock = threading.Lock()
        self._interpreters: dict[tuple[str, tuple[str, ...]], tuple[str, str | None]] = {}
        self._projects: dict[str, str] = {}
        self._vendors = vendors
        self._probes: dict[str, Probe] = {}
        self._probing = threading.Lock()
        resources = {
            key: int(amount)
            for key, amount in info["Resources"].items()
            if key == CPU or not (key in _NOT_DEVICES or ":" in key or "_group_" in key)
        }
        self.node = Node(name, resources, self._targets(resources, {}))
        # Why it can no longer be used.
        self.gone: str | None = None

    def admit(self, backends: Any) -> None:
        """Sends `backends/`, and learns what the node has."""
        options = {"scheduling_strategy": self._here, "runtime_env": _ACTOR_ENV}
        self._actor = _ACTOR.options(**options).remote(backends)
        resources = dict(self.node.resources)
        self._inventory: NodeInfo = self._call("inventory", resources)
        chips = self._inventory.chips
        self.node = Node(
            self.node.name,
            resources
            | {
                CORES: len(self._inventory.pool.cores),
                WORKERS: self._config.workers or MOST_WORKERS,
            },
            self._targets(resources, chips),
            self._inventory.cpu_model,
            {resource: found.model for resource, found in chips.items()},
            {name: self._inventory.unusable(name, resources[name]) for name in chips},
        )

    def interpreter(self, typed: str, requires: tuple[str, ...]) -> tuple[str, str | None]:
        """Its path on the node, and why it will not do."""
        if (key := (typed, requires)) not in self._interpreters:
            try:
                found = self._call("interpreter", typed, typed == sys.executable, requires)
            except NodeError as error:
                found, self.gone = (typed, str(error)), str(error)
            self._interpreters[key] = found
        return self._interpreters[key]

    def lacks(self, request: ResourceRequest) -> str | None:
        problems = (self.interpreter(python, request.requires)[1] for python in request.pythons)
        return next(filter(None, problems), None) or self.missing_devices(request.resource)

    def missing_devices(self, resource: str | None) -> str | None:
        """Why an outside vendor finds none here. Asking it also settles their count and chip."""
        if not resource or resource not in self._vendors or not self.node.resources.get(resource):
            return None
        vendor = self._vendors[resource]
        python, problem = self.interpreter(vendor.backend.python, vendor.requires)
        if problem:
            return problem
        with self._probing:
            if resource not in self._probes:
                self._probe(resource, python, vendor)
        return self._probes[resource].devices.absent_because

    def serves(self, request: ResourceRequest) -> bool:
        if self.missing_devices(request.resource):
            return False
        return self.node.has(request) and not self.lacks(request)

    def folder_of(self, bundle: CodeBundle) -> str:
        with self._lock:
            if bundle.digest not in self._projects:
                self._projects[bundle.digest] = self._call("unpack", bundle.files, limit_s=_START_S)
            return self._projects[bundle.digest]

    def localised(
        self, case: Case, request: ResourceRequest, bundles: Mapping[str, CodeBundle]
    ) -> Case:
        """The case with the node's own paths."""
        python = self.interpreter(case.backend.python, request.requires)[0]
        backend = self._localised_backend(case.backend, python, case.project_dir, case)
        if backend.resource in self._probes:
            backend = self._probes[backend.resource].applied_to(backend)
        return dataclasses.replace(
            case,
            backend=backend,
            project_dir=self.folder_of(bundles.get(case.project_dir) or CodeBundle()),
            base=case.base and self.localised(case.base, request, bundles),
        )

    def greet(self, specs: list[ServerSpec]) -> list[Greeting]:
        greetings: list[Greeting] = self._call("greet", specs, limit_s=_START_S)
        return greetings

    def warm_up(self, specs: list[ServerSpec], workers: list[ResourceRequest]) -> None:
        """Starts the fork servers, and a Ray worker for each case that will run at once."""
        pool = self._inventory.pool
        arguments = pool.folder, pickle.dumps(specs), pickle.dumps(pool)
        standing = [_HOLD_WORKER.options(**self._options(w)).remote(*arguments) for w in workers]
        self.greet(specs)
        # Other jobs may hold the devices.
        for late in ray.wait(standing, num_returns=len(standing), timeout=_WORKERS_START_S)[1]:
            ray.cancel(late)

    def run(self, case: Case, request: ResourceRequest, submission: Submission) -> Outcome:
        pool, resource = self._inventory.pool, request.resource
        devices = [str(unit) for unit in range(self.node.resources[resource] if resource else 0)]
        is_found = resource in self._inventory.chips
        if resource in self._probes:
            devices, is_found = self._probes[resource].devices.ids, True
        assignment = Assignment(
            case,
            pool,
            ticket=f"ticket-{secrets.token_hex(8)}",
            devices=devices,
            numbered_by=self.id if resource and not is_found else None,
            aliases=self._inventory.aliases.get(resource or "", {}),
            compile_cores=dict(request.amounts).get(CORES, 0) if resource else 0,
            budget_s=submission.budget_s,
        )
        options = self._options(request)
        task = _RUN_ASSIGNMENT.options(**options).remote(
            pool.folder, resource, pickle.dumps(assignment)
        )
        while not ray.wait([task], timeout=0.5)[0]:
            if self.gone:
                in_thread(ray.cancel, task)
                raise NodeError(self.gone)
            if submission.unwanted and not submission.started:
                if self._call("withdraw", assignment.ticket):
                    ray.cancel(task)
                    raise Withdrawn
                submission.started = True
        outcome: Outcome = ray.get(task)
        return outcome

    def check(self) -> None:
        """Ray takes many seconds to notice a dead node, and more cases would be sent there."""
        try:
            self._call("ping", limit_s=_PING_S)
        except NodeError:
            self.gone = self.gone or "it stopped answering"

    def close(self) -> None:
        try:
            if self._actor:
                self._call("close", limit_s=_PING_S)
        finally:
            if self._actor:
                ray.kill(self._actor)

    def _probe(self, resource: str, python: str, vendor: OutsideVendor) -> None:
        backend = self._localised_backend(vendor.backend, python, str(Path.cwd()))
        try:
            probe: Probe = self._call("probe_vendor", backend, self.folder_of(vendor.bundle))
        except NodeError as error:
            self.gone = str(error)
            probe = Probe(Devices([], absent_because=self.gone))
        found = probe.devices
        if found.ids:
            count = {resource: min(self.node.resources[resource], len(found.ids))}
            self.node = dataclasses.replace(
                self.node,
                resources={**self.node.resources, **count},
                targets={**self.node.targets, **self._targets(count, {resource: found})},
                models={**self.node.models, resource: found.model},
                unusable={**self.node.unusable, resource: 0},
            )
        self._probes[resource] = probe

    def _localised_backend(
        self, backend: Backend, python: str, project_dir: str, case: Case | None = None
    ) -> Backend:
        env = dict(backend.env)
        paths = project_paths(backend, project_dir, case)
        if paths:
            inherited = env.get("PYTHONPATH", self._inventory.pool.environ.get("PYTHONPATH"))
            env["PYTHONPATH"] = os.pathsep.join(filter(None, [*paths, inherited]))
        return dataclasses.replace(backend, python=python, env=env)

    def _call(self, method: str, *arguments: Any, limit_s: int = _ANSWER_S) -> Any:
        answer = self._actor.call.remote(method, *arguments)
        for _ in range(limit_s):
            if self.gone:
                raise NodeError(self.gone)
            try:
                return ray.get(answer, timeout=1)
            except GetTimeoutError:
                continue
            except RayError as error:
                raise NodeError(last_line(error)) from None
        raise NodeError(f"it did not answer in {limit_s} s")

    def _options(self, request: ResourceRequest) -> dict[str, Any]:
        return ray_options(self.node.taken_by(request)) | {"scheduling_strategy": self._here}

    def _targets(
        self, resources: Mapping[str, int], chips: Mapping[str, Devices]
    ) -> dict[str, str | None]:
        # Ray's own label is the same for every Neuron chip.
        rays = {"GPU": self._labels.get("ray.io/accelerator-type", "").lower()}
        declared = self._labels.get(self._config.target_label)
        found = {name: devices.target for name, devices in chips.items()}
        return {
            name: declared or found.get(name) or rays.get(name) or None
            for name, count in resources.items()
            if name != CPU and count
        }
