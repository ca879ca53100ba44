"""Tells apart the repositories that share a store.

A repository is known by marks: its root commit, and a digest of its origin. A shallow clone has
only the second, and one that was never pushed only the first. Any shared mark joins two sweeps.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from orchestrator.git import git_answer
from orchestrator.model.notes import Remark
from orchestrator.model.summary import Summary
from orchestrator.paths import home
from orchestrator.store.files import text_digest
from orchestrator.store.folders import sweep_folders

Marks = frozenset[str]

_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
# https://user:password@host:port/path and user@host:path.
_URL = re.compile(r"\w[\w+.-]*://(?:[^/]*@)?([^/]*?)(?::\d*)?/([^?#]*).*", re.DOTALL)
_SCP = re.compile(r"(?:[^/]*@)?([^/:]+):(.*)", re.DOTALL)


class Checkout:
    """The repository that a folder lies in, if it lies in one."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held: dict[frozenset[str], set[str]] = {}

    @cached_property
    def marks(self) -> Marks:
        top = git_answer(self._folder, "rev-parse", "--show-toplevel")
        if not top:
            return Marks()
        root, origin = self._root, _origin_of(self._folder)
        address = _address(origin) if origin else None
        if origin and not address:
            source = Path(top, unquote(origin.removeprefix("file://"))).resolve()
            root, address = root or _root_of(source), str(source)
        found = {f"root:{each}" for each in (root, *self._earlier_roots()) if each}
        if address:
            found.add(f"origin:{text_digest(address)}")
        return Marks(found)

    def strangers(self, unmarked: list[Summary]) -> set[str]:
        """The ids of those that their commits show to be another repository's.

        Only a whole clone can tell. If it holds none of them, its history may have been rewritten,
        so it keeps those that lie in its own folder.
        """
        commits = {}
        for sweep in unmarked:
            commit = sweep.environment.get("git_commit", "")
            is_kept_by_every_clone = sweep.environment.get("git_branch") in ("main", "master")
            if is_kept_by_every_clone and _COMMIT.fullmatch(commit):
                commits[sweep.sweep_id] = commit
        if not commits or not self._root:
            return set()
        held = self._holds(frozenset(commits.values()))
        unknown = {sweep_id for sweep_id, commit in commits.items() if commit not in held}
        if not held and home().is_relative_to(self._folder):
            unknown -= {folder.name for folder in sweep_folders(home())}
        return unknown

    @cached_property
    def _root(self) -> str | None:
        return _root_of(self._folder)

    def _earlier_roots(self) -> list[str]:
        """Amending or squashing the first commit makes no other repository."""
        listing = ("rev-list", "--walk-reflogs", "--max-parents=0", "HEAD", "--")
        return (git_answer(self._folder, *listing) or "").split() if self._root else []

    def _holds(self, commits: frozenset[str]) -> set[str]:
        if commits not in self._held:
            # With --missing, a partial clone does not try to fetch them.
            listing = ("rev-list", "--no-walk", "--ignore-missing", "--missing=allow-any")
            self._held[commits] = set((git_answer(self._folder, *listing, *commits) or "").split())
        return self._held[commits]


@dataclass(frozen=True)
class Scope:
    """The part of a store that a command sees."""

    # None: all of it.
    marks: Marks | None = None
    # The ids of the other repositories' sweeps.
    foreign: frozenset[str] = frozenset()
    # It runs in no repository, and the store holds several.
    is_a_guess: bool = False

    @classmethod
    def of(cls, checkout: Checkout, sweeps: list[Summary]) -> "Scope":
        """`sweeps` are all that there are, oldest first."""
        if not sweeps:
            return cls(checkout.marks or None)
        known = {sweep.repository for sweep in sweeps if sweep.repository}
        if not checkout.marks and len({_joined(marks, known) for marks in known}) < 2:
            return cls()
        marks = _joined(checkout.marks or sweeps[-1].repository, known)
        foreign = {s.sweep_id for s in sweeps if s.repository and not s.repository & marks}
        foreign |= checkout.strangers([sweep for sweep in sweeps if not sweep.repository])
        return cls(marks, frozenset(foreign), is_a_guess=not checkout.marks)

    def holds(self, remark: Remark, sweep_id: str | None) -> bool:
        """One that was made in no repository goes with the sweep that it is about."""
        if remark.repository and self.marks is not None:
            return not self.marks.isdisjoint(remark.repository.split())
        return sweep_id not in self.foreign


def _joined(marks: Marks, known: set[Marks]) -> Marks:
    """With all the others that its repository has had."""
    while True:
        more = marks.union(*(other for other in known if other & marks))
        if more == marks:
            return marks
        marks = more


def _root_of(folder: Path) -> str | None:
    if git_answer(folder, "rev-parse", "--is-shallow-repository") != "false":
        return None
    # By first parents, so that merging another project in does not change it.
    return git_answer(folder, "rev-list", "--first-parent", "--max-parents=0", "HEAD", "--") or None


def _origin_of(folder: Path) -> str | None:
    remotes = (git_answer(folder, "remote") or "").split()
    if not remotes:
        return None
    name = "origin" if "origin" in remotes else remotes[0]
    return git_answer(folder, "config", "--get", f"remote.{name}.url") or None


def _address(url: str) -> str | None:
    """The same by every protocol, and without credentials. None for a folder on this machine."""
    found = None if url.startswith("file://") else _URL.fullmatch(url) or _SCP.fullmatch(url)
    return f"{found[1]}/{found[2].strip('/').removesuffix('.git')}".lower() if found else None
