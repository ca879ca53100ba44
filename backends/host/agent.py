"""A node of a joined cluster: it says what it has, takes code, and runs cases."""

import contextlib
import dataclasses
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ..common.channels import Greeting, ServerSpec
from ..common.vendors import bundled_vendors
from ..protocol import Backend, Case, CaseError, Failure, Outcome
from ..vendor import Devices
from .case import not_run, run_case
from .devices import BrokenVendor, Probe, cpu_model, probe_vendor
from .interpreters import NotAnInterpreter, find_interpreter, missing_modules
from .janitor import watched
from .leases import numbered_by, pinned_cores
from .server_pool import ServerPool, open_pool

# A relative path, whether it is executable, and its content.
Files = list[tuple[str, bool, bytes]]


@dataclass(frozen=True)
class NodeInfo:
    pool: ServerPool
    cpu_model: str
    # By resource, for those whose hardware was found: the devices that cases may use.
    chips: dict[str, Devices]
    # By resource and Ray's id: the id under which a sweep on the node itself leases that device.
    aliases: dict[str, dict[str, str | None]]

    def unusable(self, resource: str, count: int) -> int:
        """How many of Ray's `count` units are not devices that cases may use."""
        ours = list(self.aliases.get(resource, {}).values())
        return count - sum(map(bool, ours[:count])) if ours else 0


@dataclass(frozen=True)
class Assignment:
    """One case, with its folders and interpreters as this node knows them."""

    case: Case
    pool: ServerPool
    # Whoever makes this file first decides: the task to run, or the driver to go elsewhere.
    ticket: str
    # For a resource whose units Ray does not number.
    devices: list[str]
    # Set where the devices are only declared, so that their numbers mean nothing to the machine.
    numbered_by: str | None
    aliases: dict[str, str | None]
    compile_cores: int
    budget_s: tuple[float, float] | None


class NodeAgent:
    def __init__(self, folder: str) -> None:
        self._open = contextlib.ExitStack()
        pool = self._open.enter_context(open_pool(folder))
        # Ray's own variables include the cluster's token.
        environ = {k: v for k, v in pool.environ.items() if not k.startswith("RAY_")}
        self._pool = dataclasses.replace(pool, environ=environ)

    def inventory(self, resources: dict[str, int]) -> NodeInfo:
        chips, aliases = {}, {}
        for vendor in bundled_vendors():
            if vendor.resource in resources:
                devices = vendor.find_devices()
                if devices.ids:
                    chips[vendor.resource] = devices
                aliases[vendor.resource] = vendor.ray_aliases(devices)
        return NodeInfo(self._pool, cpu_model(), chips, aliases)

    def probe_vendor(self, backend: Backend, project_dir: str) -> Probe:
        try:
            return probe_vendor(backend, project_dir, self._pool.environ)
        except BrokenVendor as error:
            return Probe(Devices([], absent_because=str(error)))

    def interpreter(
        self, typed: str, or_rays: bool, requires: tuple[str, ...]
    ) -> tuple[str, str | None]:
        """Its path here, and why it will not do."""
        python = find_interpreter(typed) or (sys.executable if or_rays else None)
        if not python:
            return typed, f"there is no interpreter at {typed}"
        try:
            missing = missing_modules(python, requires)
        except NotAnInterpreter as error:
            return python, str(error)
        return python, f"{'; '.join(missing)} (in {python})" if missing else None

    def unpack(self, files: Files) -> str:
        folder = tempfile.mkdtemp(prefix="project-", dir=self._pool.folder)
        for name, executable, content in files:
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            path.chmod(0o700 if executable else 0o600)
        return folder

    def greet(self, specs: list[ServerSpec]) -> list[Greeting]:
        return greet(self._pool, specs)

    def withdraw(self, ticket: str) -> bool:
        """Whether the case had not started. If so, it never will."""
        return _claim(self._pool, ticket)

    def ping(self) -> None:
        """Answers."""

    def close(self) -> None:
        self._open.close()


def greet(pool: ServerPool, specs: list[ServerSpec]) -> list[Greeting]:
    """Starts the servers side by side, and waits until each is ready or has failed."""
    for spec in specs:
        with contextlib.suppress(OSError):  # it is reported below
            pool.start(spec)
    greetings = []
    for spec in specs:
        try:
            with pool.connect(spec) as (_, greeting):
                greetings.append(greeting)
        except (CaseError, OSError) as error:
            greetings.append(Greeting({}, Failure("lost", str(error), "start")))
    return greetings


def run_assignment(assignment: Assignment, assigned: list[str]) -> Outcome | None:
    if not _claim(assignment.pool, assignment.ticket):
        return None
    pool = assignment.pool.within(*assignment.budget_s) if assignment.budget_s else assignment.pool
    with watched(pool.folder, pool.patience_s), contextlib.ExitStack() as held:
        if assignment.numbered_by:
            held.enter_context(numbered_by(assignment.numbered_by))
        if assignment.compile_cores:
            try:
                held.enter_context(pinned_cores(pool.cores, assignment.compile_cores))
            except CaseError as error:
                return not_run(assignment.case, error.failure)
        devices = sorted(assigned, key=lambda device: (len(device), device))  # 2 before 10
        if assignment.case.backend.vendor or not devices:  # Ray's ids are not an outside vendor's
            devices = assignment.devices
        elif assignment.aliases:  # less the cards of another model
            devices = list(filter(None, (assignment.aliases.get(each.strip()) for each in devices)))
        return run_case(assignment.case, pool, devices)


def _claim(pool: ServerPool, ticket: str) -> bool:
    try:
        os.close(os.open(Path(pool.folder, ticket), os.O_CREAT | os.O_EXCL))
    except FileExistsError:
        return False
    return True
