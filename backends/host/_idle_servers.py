"""Bounds the memory of a room's idle fork servers. One that is ended starts again when wanted."""

import contextlib
import fcntl
import os
import signal
from pathlib import Path

from .. import _processes

# Of the memory that would be free without them.
MEMORY_SHARE = 0.4
# Both sides of an `ab`, or a trial's server and its profiler's.
_ALWAYS_KEPT = 2


def trim(room: Path) -> None:
    """Ends the least recently used servers that nobody is connected to, until the rest fit."""
    if len(files := list(room.glob("*.pid"))) <= _ALWAYS_KEPT:
        return
    servers = sorted(filter(None, map(_describe, files)))
    held = sum(size for _, size, _ in servers)
    limit = MEMORY_SHARE * (_processes.available_bytes() + held)
    for _, size, file in servers[:-_ALWAYS_KEPT]:
        if held > limit and _end_if_idle(file):
            held -= size


def _describe(file: Path) -> tuple[int, int, Path] | None:
    with contextlib.suppress(OSError):
        if pid := _living_pid(file):
            return file.with_suffix(".use").stat().st_mtime_ns, _processes.own_bytes(pid), file
    return None


def _living_pid(file: Path) -> int | None:
    """The server's guardian keeps this file locked, so the number cannot be someone else's."""
    with file.open() as opened:
        try:
            fcntl.flock(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(opened.read())
    return None


def _end_if_idle(file: Path) -> bool:
    with contextlib.suppress(OSError), file.with_suffix(".use").open("a") as use:
        fcntl.flock(use, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if pid := _living_pid(file):
            file.unlink()
            file.with_suffix(".sock").unlink()
            os.kill(pid, signal.SIGKILL)
            return True
    return False
