"""Runs one step in a fresh process, and says what became of it."""

import contextlib
import errno
import json
import os
import select
import signal
import socket
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from ..common import codec, processes
from ..common.channels import (
    JOB_FILE,
    PHASE_FILE,
    RESULT_FILE,
    SIGNAL_FILE,
    WAITING,
    ChildStatus,
    ForkRequest,
    receive,
    send,
)
from ..common.processes import PATIENCE_S
from ..protocol import Failure, Job, StepResult
from .limits import available_bytes, capacity_bytes
from .server_pool import SERVER_FROZE

DISK_FULL = "the node's disk is full (free some space, or set TMPDIR)"
_BEFORE_THE_KERNEL = ("start", "device", WAITING)
_WATCH_INTERVAL_S = 0.1
_MEMORY_SHARE = 0.8
# A process is to blame for a lack of memory if it held this much of what was free, and of all.
_GREEDY_SHARE_OF_FREE, _GREEDY_SHARE_OF_ALL = 0.5, 0.25
# Reading what is free takes time from the trial's core, so it is done only as the trial grows.
_GROWTH_BYTES = 16 * 2**20
# A side waits for its partner's time, which has the same limit. With more, both are waiting.
_MOST_WAITING = 3
_STACK_DUMP_S = 0.2
_DEATH_WAIT_S = 30
_FORK_WAIT_S = 300
_FULL_BELOW_BYTES = 4 * 2**20
# A failed write may have been deleted since. With more than this left, it was to another disk.
_MAY_HAVE_BEEN_FULL_BYTES = 2**30
_HEAD_BYTES = 64 * 1024
_TAIL_BYTES = 192 * 1024


class Log:
    """Keeps the start and the end of whatever is written."""

    def __init__(self) -> None:
        self._head, self._tail, self._dropped = bytearray(), bytearray(), 0
        self._heading = b""

    def begin(self, heading: str) -> None:
        """Starts a section. Its heading appears only if something follows."""
        self._heading = f"--- {heading} ---\n".encode()

    def write(self, chunk: bytes) -> None:
        if not chunk:
            return
        chunk, self._heading = self._heading + chunk, b""
        room = _HEAD_BYTES - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        excess = len(self._tail) - _TAIL_BYTES
        if excess > 0:
            del self._tail[:excess]
            self._dropped += excess

    def text(self) -> str:
        if not self._dropped:
            return (self._head + self._tail).decode(errors="replace")
        # Whole lines where there are any: a secret cut in two would not be recognised.
        head = self._head[: self._head.rfind(b"\n") + 1] or self._head
        tail = self._tail.partition(b"\n")[2] or self._tail
        dropped = self._dropped + len(self._head) + len(self._tail) - len(head) - len(tail)
        return (head + f"[{dropped} bytes left out]\n".encode() + tail).decode(errors="replace")


def run_step(
    server: socket.socket, job: Job, env: dict[str, str], cores: list[int], log: Log
) -> StepResult:
    folder = Path(tempfile.mkdtemp(prefix="step-", dir=job.case_dir))
    (folder / JOB_FILE).write_text(codec.dumps(job))
    output, child_output = os.pipe()
    try:
        try:
            send(server, ForkRequest(str(folder), env, cores, job.step == "setup"), child_output)
        finally:
            os.close(child_output)
        ending = _supervise(server, output, job, folder, log)
        while select.select([output], [], [], 0)[0]:
            rest = os.read(output, 1 << 16)
            if not rest:
                break
            log.write(rest)
    finally:
        os.close(output)
    result = _result_in(folder, ending)
    if result.failure and _is_the_disks_fault(result.failure, folder):
        reason = f"{DISK_FULL}: {result.failure.reason}"
        return StepResult(failure=Failure("lost", reason, result.failure.phase))
    return result


def _result_in(folder: Path, ending: Failure) -> StepResult:
    if (folder / RESULT_FILE).exists():
        return codec.build(StepResult, json.loads((folder / RESULT_FILE).read_text()))
    phase = _phase_in(folder)
    if ending.status == "crashed" and phase in _BEFORE_THE_KERNEL:
        return StepResult(failure=Failure("lost", f"before the kernel ran: {ending.reason}", phase))
    return StepResult(failure=replace(ending, phase=phase))


def _is_the_disks_fault(failure: Failure, folder: Path) -> bool:
    """torch and the compilers each have their own words for a write that failed, or none."""
    if failure.status not in ("crashed", "compile_error"):
        return False
    if os.strerror(errno.EDQUOT) in failure.reason:
        return True
    disk = os.statvfs(folder)
    says_so = os.strerror(errno.ENOSPC) in failure.reason
    free_bytes = (disk.f_bavail if os.geteuid() else disk.f_bfree) * disk.f_frsize
    least_bytes = _MAY_HAVE_BEEN_FULL_BYTES if says_so else _FULL_BELOW_BYTES
    # A file system that has no such limit gives a total of 0.
    return bool((disk.f_blocks and free_bytes < least_bytes) or (disk.f_files and not disk.f_ffree))


def _phase_in(folder: Path) -> str:
    noted = folder / PHASE_FILE
    return (noted.read_text().strip() if noted.exists() else "") or "start"


def _supervise(server: socket.socket, output: int, job: Job, folder: Path, log: Log) -> Failure:
    """Waits for the child to end. Returns what to call that, should it have left no report."""
    server_died = Failure("lost", "the fork server died")
    if not select.select([server], [], [], _FORK_WAIT_S)[0]:
        return Failure("lost", f"the fork server did not answer in {_FORK_WAIT_S} s", "start")
    child = receive(server, ChildStatus)
    if child is None:
        return server_died
    limits = job.case.measure
    seen_at = time.monotonic()
    deadline = seen_at + limits.timeout_s
    free_bytes = available_bytes()
    waited_s, weighed_at_bytes = 0.0, 0
    sources = [server.fileno(), output]
    while True:
        watched_from = time.monotonic()
        ready = select.select(sources, [], [], _WATCH_INTERVAL_S)[0]
        if job.turns and _phase_in(folder) == WAITING:  # its partner's time is not its own
            deadline += time.monotonic() - watched_from
            waited_s += time.monotonic() - watched_from
        else:
            waited_s = 0.0
        if server.fileno() in ready:
            ended = receive(server, ChildStatus)
            return server_died if ended is None else _death(ended, free_bytes, folder)
        if output in ready:
            if chunk := os.read(output, 1 << 16):
                log.write(chunk)
            else:
                sources.remove(output)
        held = processes.resident_bytes(child.pid)
        if held:
            seen_at = time.monotonic()
        elif time.monotonic() - seen_at > PATIENCE_S:  # it has ended, and nobody has said so
            return Failure("lost", SERVER_FROZE)
        if waited_s > _MOST_WAITING * limits.timeout_s + _FORK_WAIT_S:
            failure = Failure("lost", "its turn never came")
            break
        if held and time.monotonic() > deadline:
            _signal(child.pid, signal.SIGUSR1)
            time.sleep(_STACK_DUMP_S)
            advice = "The log shows where it was; measure.timeout_s raises the limit"
            failure = Failure("timeout", f"no result after {limits.timeout_s:g} s", advice=advice)
            break
        if limits.memory_limit_gb and held > limits.memory_limit_gb * 1e9:
            failure = _over_the_limit(limits.memory_limit_gb)
            break
        if not limits.memory_limit_gb and held > weighed_at_bytes + _GROWTH_BYTES:
            # Others grow too. When a container runs out, all its processes may be killed.
            weighed_at_bytes, room = held, held + available_bytes()
            if held > _MEMORY_SHARE * room:
                limit_gb = _MEMORY_SHARE * room / 1e9
                is_greedy = _is_greedy(held, free_bytes)
                failure = _over_the_limit(limit_gb) if is_greedy else _crowded_out(room)
                break
    _signal(child.pid, signal.SIGKILL)
    select.select([server], [], [], _DEATH_WAIT_S)  # its device is free only once it has gone
    return failure


def _is_greedy(held_bytes: int, free_bytes: int) -> bool:
    """`free_bytes` are those at its start."""
    if held_bytes <= _GREEDY_SHARE_OF_FREE * free_bytes:
        return False
    return held_bytes > _GREEDY_SHARE_OF_ALL * capacity_bytes()


def _signal(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


def _over_the_limit(limit_gb: float) -> Failure:
    reason = f"out of memory: it took more than {limit_gb:.1f} GB"
    advice = "measure.memory_limit_gb sets the limit"
    return Failure("crashed", reason, code="memory_limit", number=limit_gb, advice=advice)


def _crowded_out(free_bytes: int) -> Failure:
    reason = f"other work left it only {free_bytes / 1e9:.1f} GB of the node's memory"
    return Failure("lost", reason, code="memory_limit", number=_MEMORY_SHARE * free_bytes / 1e9)


def _death(ended: ChildStatus, free_bytes: int, folder: Path) -> Failure:
    exit_code = ended.exit_code or 0
    if exit_code >= 0:
        reason = f"the process exited with code {exit_code} before it finished"
        return Failure("crashed", reason, code="exit", number=exit_code)
    number = -exit_code
    names = {member.value: member.name for member in signal.Signals}
    killed = f"killed by {names.get(number, number)}"
    if number not in (signal.SIGKILL, signal.SIGTERM):
        reason = f"{killed} ({signal.strsignal(number)})"
    elif (folder / SIGNAL_FILE).exists() and (folder / SIGNAL_FILE).read_text() == str(number):
        reason = f"{killed}, which it sent to itself"
    elif number == signal.SIGKILL and _is_greedy(ended.peak_bytes, free_bytes):
        reason = f"{killed} as memory ran out: it had taken {ended.peak_bytes / 1e9:.1f} GB"
    else:
        advice = "See the node's `dmesg` for the OOM killer, and its other jobs"
        return Failure("lost", f"{killed} from outside", "", "signal", number, advice)
    return Failure("crashed", reason, code="signal", number=number)
