"""What the scheduler needs of any cluster: this machine, or the nodes of a joined one."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Protocol, TypeVar

from orchestrator.plan._nodes import Node, Wants
from orchestrator_backends._server_protocol import ServerSpec
from orchestrator_backends._wire import Case, Finding, Outcome
from orchestrator_backends.host._room import server_for

T = TypeVar("T")

_LONGEST_WAIT_S = 1e6
_THREAD_NAME = "fleet"


@dataclass
class Attempt:
    """Shared by the scheduler and the thread that waits for the case."""

    # Its share of the budget, and all that is left of it.
    budget_s: tuple[float, float] | None
    # The scheduler would take it back, if it has not started.
    unwanted: bool = False
    started: bool = False


class Withdrawn(Exception):
    """The case was taken back before it started."""


class Fleet(Protocol):
    def prepare(self, cases: list[tuple[Case, Wants]], deadline: float | None) -> None:
        """Does the slow starts, so that they end before anything is timed."""

    def serving(self, wants: Wants) -> list[Node]: ...

    def is_settling(self) -> bool:
        """Whether a node is being looked at, which may yet serve."""

    def ask_for(self, wanted: set[Wants]) -> None:
        """Shows an autoscaler these demands, and no others."""

    def why_none(self, wants: Wants) -> str: ...

    def submit(self, node: Node, case: Case, wants: Wants, attempt: Attempt) -> Future[Outcome]: ...

    def findings(self) -> list[Finding]: ...


def servers_for(cases: list[Case]) -> list[ServerSpec]:
    sides = (side for case in cases for side in (case, case.base) if side)
    return list({repr(spec): spec for spec in map(server_for, sides)}.values())


def in_thread(work: Callable[..., T], *arguments: object) -> Future[T]:
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work(*arguments))
        except Exception as error:
            future.set_exception(error)

    # Not a ThreadPoolExecutor, whose threads would keep the driver from exiting after Ctrl-C.
    threading.Thread(target=run, name=_THREAD_NAME, daemon=True).start()
    return future


def threads_end_within(seconds: float) -> bool:
    """Of all that `in_thread` started."""
    deadline = time.monotonic() + seconds
    while running := [t for t in threading.enumerate() if t.name == _THREAD_NAME]:
        if not seconds_until(deadline):
            return False
        running[0].join(seconds_until(deadline))
    return True


def seconds_until(deadline: float | None) -> float:
    left_s = _LONGEST_WAIT_S if deadline is None else deadline - time.monotonic()
    return min(max(0.0, left_s), _LONGEST_WAIT_S)


def last_line(error: BaseException) -> str:
    """The cause in one of Ray's errors, which hold a traceback or a page of advice."""
    if cause := getattr(error, "cause", None):
        return f"{type(cause).__name__}: {cause}"
    known = {
        "WorkerCrashedError": "its Ray worker died",
        "NodeDiedError": "the node died",
        "OutOfMemoryError": "Ray killed its worker, since the node was short of memory",
    }
    name = type(error).__name__
    return known.get(name) or str(error).strip().rpartition("\n")[2][:500] or name
