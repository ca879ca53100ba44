"""All that a worker of the embedded Ray loads, so that it starts without the driver's libraries."""

from orchestrator_backends._wire import Case, Outcome
from orchestrator_backends.host._case import run_case
from orchestrator_backends.host._room import Room


def run_placed_case(case: Case, room: Room, devices: list[str]) -> Outcome:
    import ray

    assigned = ray.get_runtime_context().get_accelerator_ids().get(case.backend.resource or "")
    return run_case(case, room, assigned or devices)
