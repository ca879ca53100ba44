"""Whether each backend's interpreter really loads its adapter, here or on each node."""

from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.plan._backends import Placement
from orchestrator.plan._nodes import Wants
from orchestrator.plan._survey import Survey
from orchestrator.run._fleet import in_thread
from orchestrator.run._shipping import Parcel, pack
from orchestrator_backends import _boot, _processes
from orchestrator_backends._server_protocol import Greeting, ServerSpec
from orchestrator_backends._wire import Failure
from orchestrator_backends.host._room import open_room
from orchestrator_backends.host._station import greet

if TYPE_CHECKING:
    from orchestrator.run._member import Member

_SDK_PACKAGES = ("torch", "torch-xla", "triton", "torch-neuronx", "neuronx-cc", "nki")


@dataclass(frozen=True)
class Checkup:
    name: str
    ready: bool
    reason: str | None
    python: str
    targets: list[str]
    versions: dict[str, str]
    # On a joined cluster, the nodes of which all this is true.
    nodes: list[str] = field(default_factory=list)


def check_backends(placements: list[Placement]) -> list[Checkup]:
    specs = [_server(p, p.backend.python, str(Path.cwd())) for p in placements if not p.obstacle]
    with _processes.leaving_no_descendants(), open_room() as room:
        greetings = iter(greet(room, specs))
    return [
        _checkup(p, p.targets, _refusal(p.obstacle) if p.obstacle else next(greetings))
        for p in placements
    ]


def check_cluster(placements: list[Placement], survey: Survey) -> list[Checkup]:
    """One for each set of nodes that are alike, so that a node with another SDK stands out."""
    asked: list[tuple[Placement, list[str | None], str | None, Future[Greeting]]] = []
    for placement in placements:
        backend = placement.backend
        is_bundled = backend.adapter.startswith(f"{_boot.PACKAGE}.")
        parcel = Parcel() if is_bundled else pack(str(Path.cwd()), survey.cluster.ship)
        # Each chip has nodes of its own; with no device, any node serves every target.
        groups = [[t] for t in placement.targets] if backend.resource else [placement.targets]
        for targets in groups:
            wants = survey.wants(backend, targets[0], placement.siting)
            members = [member for member in survey.roster.members() if member.node.has(wants)]
            for member in members:
                answer = in_thread(_ask, member, placement, wants, parcel)
                asked.append((placement, targets, member.node.name, answer))
            if not members:
                answer = in_thread(_refusal, survey.roster.why_none(wants))
                asked.append((placement, targets, None, answer))
    alike: dict[str, Checkup] = {}
    for placement, targets, node, answer in asked:
        greeting = _refusal(str(error)) if (error := answer.exception()) else answer.result()
        check = _checkup(placement, targets, greeting)
        check = alike.setdefault(repr(check), check)
        if node:
            check.nodes.append(node)
    return list(alike.values())


def _ask(member: "Member", placement: Placement, wants: Wants, parcel: Parcel) -> Greeting:
    python, problem = member.interpreter(placement.backend.python, wants.requires)
    if problem:
        return _refusal(problem)
    return member.greet([_server(placement, python, member.folder_of(parcel))])[0]


def _server(placement: Placement, python: str, project_dir: str) -> ServerSpec:
    return ServerSpec(python, placement.backend.adapter, project_dir, False, placement.backend.env)


def _refusal(reason: str) -> Greeting:
    return Greeting({}, Failure("skipped", reason))


def _checkup(placement: Placement, targets: list[str | None], greeting: Greeting) -> Checkup:
    return Checkup(
        name=placement.backend.name,
        ready=greeting.failure is None,
        reason=greeting.failure.reason if greeting.failure else None,
        python=placement.backend.python,
        targets=[target for target in targets if target],
        versions={k: greeting.packages[k] for k in _SDK_PACKAGES if k in greeting.packages},
    )
