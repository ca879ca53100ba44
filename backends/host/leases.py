"""Exclusive use of cores and devices, across all of one user's sweeps on a machine."""

import contextlib
import contextvars
import fcntl
import io
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

from ..common import processes
from ..protocol import CaseError
from .limits import cpu_quota

_POLL_S = 0.02
# Longer than a janitor takes to kill a frozen Ray worker, which frees what that held.
_SILENCE_S = 2 * processes.PATIENCE_S
# After a suspend or a change of the clock, a healthy holder gets several beats to show it.
_LOOKS = round(5 * processes.BEAT_S / _POLL_S)
_GATHERING = "for several"
_numbered_by = contextvars.ContextVar("numbered_by", default="")


def timing_cores() -> list[int]:
    """One hardware thread of each physical core, less one for the driver if there are over two.

    No more than a container's CPU quota covers: past that, every trial would be throttled.
    """
    by_siblings: dict[str, int] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        by_siblings.setdefault(siblings.read_text() if siblings.exists() else str(cpu), cpu)
    cores = list(by_siblings.values())[: cpu_quota()]
    return cores[1:] if len(cores) > 2 else cores


@contextlib.contextmanager
def pinned_cores(cores: Sequence[int], count: int) -> Iterator[list[int]]:
    """Waits for `count` free cores, and keeps the calling thread and its new children on them."""
    with lease("core", [str(core) for core in cores], count) as leased:
        mine = [int(core) for core in leased]
        with processes.running_on(mine):
            yield mine


@contextlib.contextmanager
def numbered_by(node: str) -> Iterator[None]:
    """Inside, devices are that node's own: another node on this machine may reuse the numbers."""
    before = _numbered_by.set(node)
    try:
        yield
    finally:
        _numbered_by.reset(before)


@contextlib.contextmanager
def lease(kind: str, names: Sequence[str], count: int) -> Iterator[list[str]]:
    """Waits until `count` of `names` are free. The locks end with the process, however it dies.

    Raises CaseError if frozen processes hold so many that it would wait for ever.
    """
    if count > len(names):
        raise ValueError(f"cannot lease {count} of {len(names)} {kind}s")
    prefix = kind if kind == "core" else kind + _numbered_by.get()
    held, queues = _Locks(prefix), _Locks(f"{prefix}-queue")
    with contextlib.closing(held), processes.beating(lambda: held.paths() + queues.paths()):
        with contextlib.closing(queues):
            while True:
                for name in names:
                    if len(held.files) == count:
                        break
                    # Its queue stops a sweep from taking back at once what another is waiting for.
                    if queues.take(name) or queues.frozen_holder(name):
                        held.take(name)
                if len(held.files) == count:
                    break
                frozen = [(name, pid) for name in names if (pid := held.frozen_holder(name))]
                if len(names) - len(frozen) < count:
                    raise _given_up(kind, *frozen[0])
                # Two that each kept a part of what they need would wait for each other.
                if count > 1 and not queues.take(_GATHERING):
                    held.close()
                    queues.close()
                time.sleep(_POLL_S)
        yield [name for name in names if name in held.files]


class _Locks:
    """A holder signs each file with its pid, and touches it for as long as it runs."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self.files: dict[str, io.FileIO] = {}
        # By name: when its file was touched, and for how many looks that has stood.
        self._looks: dict[str, tuple[float, int]] = {}

    def take(self, name: str) -> bool:
        if name not in self.files:
            file = io.FileIO(self._path(name), "a")
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                file.close()
                return False
            with contextlib.suppress(OSError):  # on a full disk it goes unsigned
                file.truncate(0)
                file.write(str(os.getpid()).encode())
            self.files[name] = file
        return True

    def paths(self) -> list[Path]:
        return [Path(str(file.name)) for file in self.files.copy().values()]

    def close(self) -> None:
        while self.files:
            with self.files.popitem()[1] as file, contextlib.suppress(OSError):
                file.truncate(0)

    def frozen_holder(self, name: str) -> str | None:
        """The pid of its holder, if that has fallen silent."""
        path = self._path(name)
        if name in self.files or not path.exists():
            return None
        touched_at = path.stat().st_mtime
        before, looks = self._looks.get(name, (touched_at, 0))
        looks = looks + 1 if touched_at == before else 0
        self._looks[name] = touched_at, looks
        # By the file's age, so that each later case need not wait as long again.
        if looks <= _LOOKS or abs(time.time() - touched_at) <= _SILENCE_S:
            return None
        pid = processes.read(path)  # a holder that has not signed promises no beat
        return pid if pid and processes.state(pid) else None

    def _path(self, name: str) -> Path:
        return _lock_path(f"{self._kind}-{name}")


def _given_up(kind: str, name: str, pid: str) -> CaseError:
    reason = f"process {pid} holds {kind} {name}, and is stopped or frozen"
    return CaseError("lost", reason, advice="Continue or end that process")


def stopped_holders() -> list[int]:
    """The processes that hold a lease and are stopped, as by Ctrl-Z, so will not give it back."""
    holders = set()
    with contextlib.suppress(OSError):
        for path in _lock_path("any").parent.iterdir():
            with contextlib.suppress(ValueError):  # it is not signed yet
                holders.add(processes.living_pid(path))
    return sorted(pid for pid in holders if pid and processes.state(pid) == "T")


def _lock_path(name: str) -> Path:
    # Not $TMPDIR: sweeps with different ones still share the machine.
    folder = Path(f"/tmp/orchestrator-leases-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise PermissionError(f"{folder} belongs to another user; have it removed")
    return folder / quote(name, safe="")
