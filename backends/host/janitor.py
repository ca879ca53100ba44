"""A temporary folder that goes even when its owner is killed, and a watch for frozen workers."""

import contextlib
import fcntl
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ..common import processes
from ..common.launch import boot_command

LIFELINE = "lifeline"
# Processes that are dying with the owner may still write there.
_REMOVALS, _PAUSE_S = 10, 0.5


@contextlib.contextmanager
def holding(folder: str) -> Iterator[None]:
    """Holds the folder's lifeline, a lock that others wait on, and removes the folder after.

    If this process is killed, the next to hold such a folder removes it.
    """
    try:
        with Path(folder, LIFELINE).open("w") as lifeline:
            fcntl.flock(lifeline, fcntl.LOCK_EX)
            print(socket.gethostname(), end="", file=lifeline, flush=True)
            _remove_abandoned(Path(folder))
            try:
                yield
            finally:
                Path(folder, LIFELINE).unlink(missing_ok=True)  # the janitor need not stay
    finally:
        _remove(Path(folder))


@contextlib.contextmanager
def owning(folder: str) -> Iterator[None]:
    """As `holding`, with a janitor: a process that removes it as soon as this one is killed."""
    with holding(folder):
        subprocess.run(
            boot_command(sys.executable, "host.janitor", folder),
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        yield


def _remove_abandoned(folder: Path) -> None:
    """Those like it that nobody holds. Stopping a job or a pod kills janitors too."""
    for other in folder.parent.glob(f"{folder.name.partition('-')[0]}-*"):
        with contextlib.suppress(OSError):
            if other.lstat().st_uid != os.getuid():
                continue
            with (other / LIFELINE).open("rb") as lifeline:
                # It is signed once it is held. A shared disk may not show another host's locks.
                if lifeline.read() == socket.gethostname().encode():
                    fcntl.flock(lifeline, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    shutil.rmtree(other, ignore_errors=True)


@contextlib.contextmanager
def watched(folder: str, patience_s: float) -> Iterator[None]:
    """Inside, the folder's janitor kills this process if it freezes, which frees its devices."""
    path = Path(folder, f"{os.getpid()}.{round(patience_s / processes.BEAT_S)}.pulse")
    with processes.pid_file(path), processes.beating(lambda: [path]):
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def watched_processes(folder: str) -> dict[Path, int]:
    pids = {path: processes.living_pid(path) for path in Path(folder).glob("*.pulse")}
    return {path: pid for path, pid in pids.items() if pid}


def main(folder: str) -> None:
    with Path(folder, LIFELINE).open() as lifeline:
        processes.leave_parent()
        threading.Thread(target=_end_the_frozen, args=(folder,), daemon=True).start()
        fcntl.flock(lifeline, fcntl.LOCK_SH)  # granted when the owner lets go or dies
    _remove(Path(folder))


def _remove(folder: Path) -> None:
    """An interrupted owner's threads may still be writing, so one try is not enough."""
    was_killed = (folder / LIFELINE).exists()
    for _ in range(_REMOVALS):
        shutil.rmtree(folder, ignore_errors=True)
        if not was_killed and not folder.exists():
            return
        time.sleep(_PAUSE_S)
    shutil.rmtree(folder, ignore_errors=True)


def _end_the_frozen(folder: str) -> None:
    """It counts looks, not seconds, so a machine that was suspended as a whole loses nothing."""
    looks: Counter[tuple[Path, int]] = Counter()
    while True:
        time.sleep(processes.BEAT_S)
        before, looks = looks, Counter()
        for path, pid in watched_processes(folder).items():
            with contextlib.suppress(OSError):
                last_beat = path, path.stat().st_mtime_ns
                looks[last_beat] = before[last_beat] + 1
                if looks[last_beat] > int(path.name.split(".")[1]):
                    os.kill(pid, signal.SIGKILL)
