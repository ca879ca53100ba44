"""Whether each backend's interpreter really loads its adapter."""

from dataclasses import dataclass
from pathlib import Path

from orchestrator.plan._backends import Placement
from orchestrator_backends import _processes
from orchestrator_backends._server_protocol import ServerSpec
from orchestrator_backends._wire import CaseError
from orchestrator_backends.host._room import Room, open_room

_SDK_PACKAGES = ("torch", "torch-xla", "triton", "torch-neuronx", "neuronx-cc", "nki")


@dataclass(frozen=True)
class Checkup:
    name: str
    ready: bool
    reason: str | None
    python: str
    targets: list[str]
    versions: dict[str, str]


def check_backends(placements: list[Placement]) -> list[Checkup]:
    with _processes.leaving_no_descendants(), open_room() as room:
        for placement in placements:
            if not placement.obstacle:
                room.start(_server(placement))
        return [_check(placement, room) for placement in placements]


def _server(placement: Placement) -> ServerSpec:
    backend = placement.backend
    return ServerSpec(backend.python, backend.adapter, str(Path.cwd()), False, backend.env)


def _check(placement: Placement, room: Room) -> Checkup:
    reason, packages = placement.obstacle, dict[str, str]()
    if not reason:
        try:
            with room.connect(_server(placement)) as (_, greeting):
                packages = greeting.packages
                reason = greeting.failure.reason if greeting.failure else None
        except CaseError as error:
            reason = str(error)
    return Checkup(
        name=placement.backend.name,
        ready=reason is None,
        reason=reason,
        python=placement.backend.python,
        targets=[target for target in placement.targets if target],
        versions={name: packages[name] for name in _SDK_PACKAGES if name in packages},
    )
