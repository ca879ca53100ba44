"""An existing Ray cluster, as a fleet. A process joins once: its plan and its run share that."""

import functools
import threading
from collections import Counter
from collections.abc import Collection
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.plan._cluster_schema import ClusterConfig
from orchestrator.plan._nodes import Node, Wants
from orchestrator.run._fleet import (
    Attempt,
    Withdrawn,
    in_thread,
    last_line,
    seconds_until,
    servers_for,
    threads_end_within,
)
from orchestrator.run._join import address_of, connect
from orchestrator.run._shipping import Parcel, needs_project, pack
from orchestrator_backends._wire import Case, Finding, Outcome

if TYPE_CHECKING:
    from orchestrator.run._member import Member
    from orchestrator.run._roster import Roster

# How long the nodes that are ready wait for the rest.
_STRAGGLERS_S = 60
_LEAVING_S = 0.5
_connect_once = functools.cache(connect)
_rosters: list["Roster"] = []


def roster_of(config: ClusterConfig) -> "Roster":
    _connect_once(address_of(config.address))
    from orchestrator.run._roster import Roster  # it imports Ray, which reads its settings then

    if _rosters and (_rosters[0].config != config or _rosters[0].closed.is_set()):
        _rosters.pop().close()
    if not _rosters:
        _rosters.append(Roster(config))
    return _rosters[0]


def leave_cluster() -> None:
    """The last thing that a process does. It must then end without Ray's exit handler."""
    if not _rosters:
        return
    import ray

    _rosters.pop().close()
    # A thread may still be waiting for a dead node. Ray copes with a driver that just goes.
    if threads_end_within(_LEAVING_S):
        ray.shutdown()


def parcels_for(
    cases: list[Case], config: ClusterConfig, but: Collection[str] = ()
) -> dict[str, Parcel]:
    sides = (side for case in cases for side in (case, case.base) if side)
    folders = {side.project_dir for side in sides if needs_project(side)}
    return {folder: pack(folder, config.ship) for folder in folders.difference(but)}


class JoinedFleet:
    def __init__(self, config: ClusterConfig) -> None:
        self._config, self._roster = config, roster_of(config)
        self._parcels: dict[str, Parcel] = {}
        self._cases: list[tuple[Case, Wants]] = []
        self._warming: dict[Member, Future[bool]] = {}
        self._demands: dict[Wants, threading.Event] = {}

    def prepare(self, cases: list[tuple[Case, Wants]], deadline: float | None) -> None:
        # A second look must run the code that was first measured, whatever has been edited since.
        # Any other folder is an export, which may now hold another revision.
        kept = {path: parcel for path, parcel in self._parcels.items() if path == str(Path.cwd())}
        self._parcels = kept | parcels_for([case for case, _ in cases], self._config, but=kept)
        self._roster.probe(list({wants for _, wants in cases}))
        self._cases, self._warming = cases, {}
        waiting = set(self._warm_ups().values())
        while waiting and not any(f.done() and f.result() for f in self._warming.values()):
            done, waiting = wait(waiting, seconds_until(deadline), FIRST_COMPLETED)
            if not done:
                break
        wait(waiting, min(_STRAGGLERS_S, seconds_until(deadline) / 10))

    def serving(self, wants: Wants) -> list[Node]:
        warm = [member for member, warm_up in self._warm_ups().items() if warm_up.done()]
        return [member.node for member in warm if member.serves(wants)]

    def is_settling(self) -> bool:
        return self._roster.is_settling() or not all(f.done() for f in self._warm_ups().values())

    def ask_for(self, wanted: set[Wants]) -> None:
        for wants in self._demands.keys() - wanted:
            self._demands.pop(wants).set()
        for wants in wanted - self._demands.keys():
            self._demands[wants] = threading.Event()
            in_thread(self._roster.demand, wants, self._demands[wants])

    def why_none(self, wants: Wants) -> str:
        return self._roster.why_none(wants)

    def submit(self, node: Node, case: Case, wants: Wants, attempt: Attempt) -> Future[Outcome]:
        return in_thread(self._run, node, case, wants, attempt)

    def findings(self) -> list[Finding]:
        step = "See Ray's logs there, and `doctor cluster=ray`."
        return [
            Finding("node_lost", f"node {name} was lost: {reason}", step, {"node": name})
            for name, reason in sorted(self._roster.troubles.items())
        ]

    def close(self) -> None:
        self.ask_for(set())
        self._roster.close()

    def _run(self, node: Node, case: Case, wants: Wants, attempt: Attempt) -> Outcome:
        member = next((m for m in self._roster.members() if m.node == node), None)
        if not member:
            raise Withdrawn
        try:
            outcome = member.run(member.localised(case, wants, self._parcels), wants, attempt)
        except Withdrawn:
            raise
        except Exception as error:
            member.check()
            raise RuntimeError(member.gone or last_line(error)) from None
        if outcome.failure and outcome.failure.status == "lost":
            member.check()
        return outcome

    def _warm_ups(self) -> dict["Member", Future[bool]]:
        """Of the nodes that are there now. One that has just joined starts its own."""
        members = self._roster.members()
        for member in members:
            if member not in self._warming:
                self._warming[member] = in_thread(self._warm_up, member, self._cases)
        return {member: self._warming[member] for member in members}

    def _warm_up(self, member: "Member", cases: list[tuple[Case, Wants]]) -> bool:
        """Whether it has work, and is ready for it."""
        mine = [(case, w) for case, w in cases if member.serves(w)]
        free, workers = Counter(member.node.resources), []
        for _, wants in mine:
            if all(free[name] >= count for name, count in wants.amounts):
                free.subtract(dict(wants.amounts))
                workers.append(wants)
        kinds = {repr(servers_for([case])): (case, wants) for case, wants in mine}.values()
        try:
            if mine:
                local = [member.localised(case, wants, self._parcels) for case, wants in kinds]
                member.warm_up(servers_for(local), workers)
        except Exception:  # its cases will say why
            return False
        return bool(mine)
