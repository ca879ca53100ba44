"""The nodes of a joined cluster, kept up to date as they come and go."""

import contextlib
import re
import threading
import time
from collections import Counter
from concurrent.futures import Future, wait
from typing import Any

import ray

from orchestrator.plan._cluster_schema import ClusterConfig
from orchestrator.plan._nodes import CPU, Wants, grouped
from orchestrator.run import _on_node
from orchestrator.run._fleet import in_thread
from orchestrator.run._member import Member
from orchestrator.run._ray import ray_options
from orchestrator.run._shipping import backends_files

_POLL_S = 1.0
_HEAD_SILENCE_S = 60
_MOST_ADMISSIONS = 3
_CLOSE_S = 30
_NO_HEAD = "the cluster's head stopped answering"


class Roster:
    def __init__(self, config: ClusterConfig) -> None:
        self.config = config
        self._backends = backends_files()
        self._members: dict[str, Member] = {}
        self._admissions: dict[str, Future[None]] = {}
        self._admitted = Counter[str]()
        self._passed_over: dict[str, str] = {}
        # By name: what became of each node that could not be used to the end.
        self.troubles: dict[str, str] = {}
        self._heard_at = time.monotonic()
        self.closed = threading.Event()
        self._refresh()
        in_thread(self._watch)
        wait(list(self._admissions.values()))

    def members(self) -> list[Member]:
        """Those that can be used now."""
        if self._head_is_silent():
            self.troubles["head"] = _NO_HEAD
            for member in list(self._members.values()):
                member.gone = _NO_HEAD
        ready = [self._members[key] for key, a in list(self._admissions.items()) if a.done()]
        return sorted((m for m in ready if not m.gone), key=lambda member: member.node.name)

    def serving(self, wants: Wants) -> list[Member]:
        return [member for member in self.members() if member.serves(wants)]

    def probe(self, wanted: list[Wants]) -> None:
        """Asks all nodes at once what `serving` would ask one at a time."""

        def ask(member: Member) -> None:
            for wants in wanted:
                member.serves(wants)

        wait([in_thread(ask, member) for member in self.members()])

    def is_settling(self) -> bool:
        if self._head_is_silent():
            return False
        return any(
            not self._admissions[key].done() or self._may_return(member)
            for key, member in list(self._members.items())
        )

    def demand(self, wants: Wants, over: threading.Event) -> None:
        """Keeps a task waiting for such a node, which is what an autoscaler answers."""
        chip = {self.config.target_label: wants.target} if wants.target else {}
        options: Any = ray_options(dict(wants.amounts))
        options["label_selector"] = self.config.labels | chip
        waiting = ray.remote(max_retries=0, **options)(_on_node.nothing).remote()
        over.wait()
        ray.cancel(waiting)

    def why_none(self, wants: Wants) -> str:
        if self._head_is_silent():
            return _NO_HEAD
        fitting = [member for member in self.members() if member.node.has(wants)]
        if lacking := grouped((m.node.name, lack) for m in fitting if (lack := m.lacks(wants))):
            return f"no node with {wants.describe()} has its SDK. {lacking}. Check backend.python"
        return f"no node can serve it: it wants {wants.describe()}. The nodes are {self.describe()}"

    def describe(self) -> str:
        return grouped(self.facts().items()) or "none"

    def facts(self) -> dict[str, str]:
        usable = {member.node.name: member.node.describe() for member in self.members()}
        return self._passed_over | self.troubles | usable

    def close(self) -> None:
        if not self.closed.is_set():
            self.closed.set()
            wait([in_thread(member.close) for member in self.members()], _CLOSE_S)

    def _watch(self) -> None:
        while not self.closed.wait(_POLL_S):
            with contextlib.suppress(Exception):  # silence is noticed by the clock
                self._refresh()

    def _refresh(self) -> None:
        alive = {info["NodeID"]: info for info in ray.nodes() if info["Alive"]}  # type: ignore[no-untyped-call]
        self._heard_at = time.monotonic()
        for key, member in list(self._members.items()):
            if key not in alive and self._admitted[key] <= _MOST_ADMISSIONS:
                self._admitted[key] = _MOST_ADMISSIONS + 1
                member.gone = self.troubles[member.node.name] = "the node died"
            elif member.gone:
                self.troubles.setdefault(member.node.name, member.gone)
        for key, info in sorted(alive.items()):
            known = self._members.get(key)
            if (not known or self._may_return(known)) and not self.closed.is_set():
                if known:
                    in_thread(known.close)  # or its trials would keep their devices
                self._consider(info, known.node.name if known else self._name(info, alive))

    def _consider(self, info: dict[str, Any], name: str) -> None:
        member, labels = Member(info, name, self.config), info.get("Labels") or {}
        if absent := [f"{k}={v}" for k, v in self.config.labels.items() if labels.get(k) != v]:
            self._passed_over[name] = f"{member.node.describe()}, without the label {absent[0]}"
        elif not member.node.resources.get(CPU):
            self._passed_over[name] = member.node.describe()
        else:
            self._admitted[member.id] += 1
            self._admissions[member.id] = Future()  # never a member that looks ready and is not
            self._members[member.id] = member
            self._admissions[member.id] = in_thread(self._admit, member)

    def _admit(self, member: Member) -> None:
        try:
            member.admit(self._backends)
        except Exception as error:
            member.gone = member.gone or f"it could not be set up: {error}"
            self.troubles.setdefault(member.node.name, member.gone)

    def _may_return(self, member: Member) -> bool:
        """Ray still lists it, so perhaps only our actor there died."""
        return bool(member.gone) and self._admitted[member.id] < _MOST_ADMISSIONS

    def _head_is_silent(self) -> bool:
        return time.monotonic() - self._heard_at > _HEAD_SILENCE_S

    @staticmethod
    def _name(info: dict[str, Any], alive: dict[str, dict[str, Any]]) -> str:
        def plain(node: dict[str, Any]) -> str:
            given = node.get("NodeName")  # without --node-name, its address
            named = given and given != node["NodeManagerAddress"]
            return re.sub(r"[^\w.-]", "_", str(given if named else node["NodeManagerHostname"]))

        shared = sum(plain(other) == plain(info) for other in alive.values()) > 1
        return f"{plain(info)}-{info['NodeID'][:6]}" if shared else plain(info)
