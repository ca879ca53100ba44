"""Linux process control, so that no child outlives its parent."""

import contextlib
import ctypes
import fcntl
import io
import os
import signal
import threading
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_KILL_WAIT_S = 10.0

BEAT_S = 1.0
# A process that is silent for so long has frozen.
PATIENCE_S = 60


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def adopt_orphans() -> None:
    """Descendants stay descendants of this process, even those that daemonise."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def leave_parent() -> None:
    """Goes on as an orphan. A Ray worker kills its children as it exits, before they can tidy."""
    if os.fork():
        os._exit(0)


def children() -> set[int]:
    me = os.getpid()
    if Path(f"/proc/{me}/task/{me}/children").exists():
        lists = (read(task / "children") for task in Path(f"/proc/{me}/task").iterdir())
        return {int(pid) for text in lists for pid in text.split()}
    # Not every kernel is built with those lists.
    return {int(name) for name in os.listdir("/proc") if name.isdigit() and _parent(name) == me}  # noqa: PTH208


def _parent(pid: str) -> int | None:
    """By system calls alone, since every process is asked after every step."""
    with contextlib.suppress(OSError, IndexError), io.FileIO(f"/proc/{pid}/stat") as file:
        return int(file.read(256).rpartition(b")")[2].split()[1])
    return None


def end_descendants(spare: Collection[int] = ()) -> None:
    """Kills and reaps each child but `spare`. After `adopt_orphans`, their descendants follow."""
    deadline = time.monotonic() + _KILL_WAIT_S  # a process stuck in a driver cannot be killed
    while time.monotonic() < deadline:
        doomed = children().difference(spare)
        if not doomed:
            return
        for pid in doomed:
            with contextlib.suppress(ProcessLookupError, ChildProcessError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, os.WNOHANG)
        time.sleep(0.002)


@contextlib.contextmanager
def leaving_no_descendants() -> Iterator[None]:
    """Ends whatever was started inside, and spares the children that were there before."""
    others = children()
    adopt_orphans()
    try:
        yield
    finally:
        end_descendants(spare=others)


@contextlib.contextmanager
def running_on(cores: Collection[int]) -> Iterator[None]:
    """Inside, the calling thread and its new children keep to those cores."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def state(task: int | str) -> str:
    """Its letter, such as R, T or Z. Empty if it has gone."""
    return read(Path(f"/proc/{task}/stat")).rpartition(") ")[2][:1]


def seconds_kept_waiting(thread: str = "thread-self") -> float:
    """How long a thread has been ready to run while something else had its core."""
    fields = read(Path(f"/proc/{thread}/schedstat")).split()
    return int(fields[1]) / 1e9 if fields else 0.0


def watch_contention() -> Callable[[], float]:
    """Gives a function for the share of the time since now that other processes held our core."""
    started, used, waited = time.perf_counter(), time.process_time(), _threads_kept_waiting()

    def share() -> float:
        elapsed = time.perf_counter() - started
        # Our threads also wait for each other, but then one of them is running.
        unused = elapsed - (time.process_time() - used) / len(os.sched_getaffinity(0))
        return round(max(0.0, min(unused, _threads_kept_waiting() - waited)) / elapsed, 4)

    return share


def _threads_kept_waiting() -> float:
    return sum(
        seconds_kept_waiting(f"self/task/{t.name}") for t in Path("/proc/self/task").iterdir()
    )


def resident_bytes(pid: int) -> int:
    fields = read(Path(f"/proc/{pid}/statm")).split()
    return int(fields[1]) * os.sysconf("SC_PAGE_SIZE") if fields else 0


def own_bytes(pid: int) -> int:
    """Resident memory less mapped files, such as libraries, which other processes share."""
    fields = read(Path(f"/proc/{pid}/statm")).split()
    return (int(fields[1]) - int(fields[2])) * os.sysconf("SC_PAGE_SIZE") if fields else 0


@contextlib.contextmanager
def pid_file(path: Path, pid: int | None = None) -> Iterator[None]:
    """Locked while inside, so that the number in it cannot be another process's."""
    pid = pid or os.getpid()
    with path.with_name(f"{path.name}.{pid}").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        print(pid, file=file, flush=True)
        Path(file.name).rename(path)
        yield


def living_pid(path: Path) -> int | None:
    """The number in a `pid_file`, if that is still held."""
    with contextlib.suppress(FileNotFoundError), path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(file.read())
    return None


@contextlib.contextmanager
def beating(paths: Callable[[], list[Path]]) -> Iterator[None]:
    """Inside, a thread keeps touching those files, to show that this process still runs."""
    done = threading.Event()

    def beat() -> None:
        while not done.wait(BEAT_S):
            for path in paths():
                with contextlib.suppress(OSError):
                    os.utime(path)

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:  # the process has gone, or this kernel lacks the file
        return ""
