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
from pathlib import Path

from .. import _codec, _processes
from .._server_protocol import JOB_FILE, PHASE_FILE, REPORT_FILE, Child, Fork, receive, send
from .._turn_protocol import WAITING
from .._wire import Failure, Job, Report
from ._log import Log

DISK_FULL = "the node's disk is full (free some space, or set TMPDIR)"
_BEFORE_THE_KERNEL = ("start", "device", WAITING)
_WATCH_INTERVAL_S = 0.1
_MEMORY_SHARE = 0.8
_STACK_DUMP_S = 0.2
_DEATH_WAIT_S = 30
_FORK_WAIT_S = 300
_FULL_BELOW_BYTES = 4 * 2**20
# A failed write may have been deleted since. With more than this left, it was to another disk.
_MAY_HAVE_BEEN_FULL_BYTES = 2**30


def run_step(
    server: socket.socket, job: Job, env: dict[str, str], cores: list[int], log: Log
) -> Report:
    folder = Path(tempfile.mkdtemp(prefix="step-", dir=job.case_dir))
    (folder / JOB_FILE).write_text(_codec.dumps(job))
    output, child_output = os.pipe()
    try:
        try:
            send(server, Fork(str(folder), env, cores), child_output)
        finally:
            os.close(child_output)
        ending = _supervise(server, output, job, folder, log)
        while select.select([output], [], [], 0)[0] and (rest := os.read(output, 1 << 16)):
            log.write(rest)
    finally:
        os.close(output)
    report = _report_in(folder, ending)
    if report.failure and _is_the_disks_fault(report.failure, folder):
        reason = f"{DISK_FULL}: {report.failure.reason}"
        return Report(failure=Failure("lost", reason, report.failure.phase))
    return report


def _report_in(folder: Path, ending: Failure) -> Report:
    if (folder / REPORT_FILE).exists():
        return _codec.build(Report, json.loads((folder / REPORT_FILE).read_text()))
    phase = _phase_in(folder)
    if ending.status == "crashed" and phase in _BEFORE_THE_KERNEL:
        return Report(failure=Failure("lost", f"before the kernel ran: {ending.reason}", phase))
    return Report(failure=Failure(ending.status, ending.reason, phase))


def _is_the_disks_fault(failure: Failure, folder: Path) -> bool:
    """torch and the compilers each have their own words for a write that failed, or none."""
    if failure.status not in ("crashed", "compile_error"):
        return False
    if os.strerror(errno.EDQUOT) in failure.reason:
        return True
    disk, says_so = os.statvfs(folder), os.strerror(errno.ENOSPC) in failure.reason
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
    child = receive(server, Child)
    if child is None:
        return server_died
    limits = job.case.measure
    deadline = time.monotonic() + limits.timeout_s
    memory_limit = (
        limits.memory_limit_gb * 1e9
        if limits.memory_limit_gb
        else _MEMORY_SHARE * _processes.available_bytes()
    )
    sources = [server.fileno(), output]
    while True:
        watched_from = time.monotonic()
        ready = select.select(sources, [], [], _WATCH_INTERVAL_S)[0]
        if job.turns and _phase_in(folder) == WAITING:  # its partner's time is not its own
            deadline += time.monotonic() - watched_from
        if server.fileno() in ready:
            ended = receive(server, Child)
            return server_died if ended is None else _death(ended.exit_code or 0)
        if output in ready:
            if chunk := os.read(output, 1 << 16):
                log.write(chunk)
            else:
                sources.remove(output)
        if time.monotonic() > deadline:
            _signal(child.pid, signal.SIGUSR1)
            time.sleep(_STACK_DUMP_S)
            reason = f"no result after {limits.timeout_s:g} s. The log shows where it was; "
            failure = Failure("timeout", f"{reason}measure.timeout_s raises the limit")
            break
        if _processes.resident_bytes(child.pid) > memory_limit:
            reason = f"out of memory: it took more than {memory_limit / 1e9:.1f} GB. "
            failure = Failure("crashed", f"{reason}measure.memory_limit_gb sets the limit")
            break
    _signal(child.pid, signal.SIGKILL)
    select.select([server], [], [], _DEATH_WAIT_S)  # its device is free only once it has gone
    return failure


def _signal(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


def _death(exit_code: int) -> Failure:
    if exit_code >= 0:
        return Failure("crashed", f"the process exited with code {exit_code} before it finished")
    number = -exit_code
    if number == signal.SIGKILL:
        return Failure("crashed", "killed by SIGKILL, most often because memory ran out")
    names = {member.value: member.name for member in signal.Signals}
    return Failure("crashed", f"killed by {names.get(number, number)} ({signal.strsignal(number)})")
