"""Runs cases from threads of the driver, with no Ray."""

import threading
from concurrent.futures import Future

from orchestrator.plan._cases import PlannedCase
from orchestrator_backends._wire import Outcome
from orchestrator_backends.host._case import run_case
from orchestrator_backends.host._room import Room


def submit_inline(room: Room, planned: PlannedCase) -> Future[Outcome]:
    future: Future[Outcome] = Future()

    def work() -> None:
        try:
            future.set_result(run_case(planned.case, room, planned.devices))
        except Exception as error:
            future.set_exception(error)

    # Not a ThreadPoolExecutor, whose threads would keep the driver from exiting after Ctrl-C.
    threading.Thread(target=work, daemon=True).start()
    return future
