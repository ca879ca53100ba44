"""Writes a sweep to disk: a JSON line for its plan, then one for each case as it finishes."""

import contextlib
import fcntl
import os
import time
from pathlib import Path
from typing import IO

from orchestrator.errors import UsageError
from orchestrator.model.results import CaseResult, Speedup, Sweep
from orchestrator.model.verdicts import Judgement
from orchestrator.store.files import write_whole
from orchestrator.store.folders import DRIVER_LOCK, JOURNAL, case_folder
from orchestrator.store.reading import is_whole, read_sweep
from orchestrator.store.samples import (
    FIRST_FORMAT_WITH_FILE,
    SAMPLES,
    block_of,
    blocks,
    case_record,
    long_lists,
)
from orchestrator_backends.common import codec
from orchestrator_backends.common.files import is_disk_full
from orchestrator_backends.common.redact import Redactor
from orchestrator_backends.protocol import Finding, Outcome

RESERVE = "reserve"
# Given up when the disk fills, to make room for the case that has just finished.
_RESERVE_BYTES = 4 * 2**20


class Journal:
    """Everything stored passes through here, and is redacted on the way."""

    def __init__(self, home: Path, sweep: Sweep, redactor: Redactor) -> None:
        folder = home / "sweeps" / sweep.sweep_id
        folder.mkdir(parents=True)
        self._hold(folder, redactor)
        self._format = sweep.format
        write_whole(folder / JOURNAL, self._line("sweep", sweep))
        self._reserve()

    @classmethod
    def reopen(cls, folder: Path, redactor: Redactor) -> "Journal":
        """Makes a stopped sweep unfinished again. Its judgement goes, since more is to come."""
        journal = cls.__new__(cls)
        journal._hold(folder, redactor)
        try:
            sweep = read_sweep(folder)
            journal._format = sweep.format
            journal._known_packages.update(sweep.packages)
            for case in sweep.cases:
                journal._known_samples.update(long_lists(case))
            journal._mend_last_block()
            journal._mend_last_line()
            journal._append("reopened_at", time.time())
        except BaseException:
            journal.close()
            raise
        journal._reserve()
        return journal

    def add(self, result: CaseResult, outcome: Outcome) -> None:
        """A later record of a case replaces the earlier one, whose files stay."""
        (self.folder / JOURNAL).stat()  # if it was deleted, no headless one may take its place
        try:
            if not self._on_reserve:
                self._keep_files(result, outcome)
        finally:  # the numbers matter more than their logs
            self._add_record(result, outcome.packages)

    def add_findings(self, findings: list[Finding]) -> None:
        if findings:
            self._append("findings", findings)

    def add_speedups(self, by_case: dict[str, Speedup]) -> None:
        if by_case:
            self._append("speedups", by_case)

    def add_judgement(self, judgement: Judgement) -> None:
        self._append("judgement", judgement)

    def add_explanations(self, judgement: Judgement) -> None:
        """The stored judgement again, with its causes. A full disk loses only those."""
        with contextlib.suppress(OSError):
            self.add_judgement(judgement)

    def move_to(self, position: float) -> None:
        self._append("position", position)

    def mark_finished(self) -> None:
        """From now on the sweep counts as whole, though explanations may follow."""
        self._append("finished_at", time.time())

    def finish(self) -> None:
        (self.folder / RESERVE).unlink(missing_ok=True)
        self.mark_finished()
        self.close()

    def close(self) -> None:
        """Lets another driver resume it, as the end of this process also does."""
        self._lock.close()

    def _hold(self, folder: Path, redactor: Redactor) -> None:
        self.folder = folder
        self._redactor = redactor
        self._known_packages: set[str] = set()
        self._known_samples: set[str] = set()
        self._on_reserve = False
        self._lock = take_lock(folder)

    def _reserve(self) -> None:
        with contextlib.suppress(OSError), (self.folder / RESERVE).open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, _RESERVE_BYTES)

    def _add_record(self, result: CaseResult, packages: dict[str, str]) -> None:
        """A list of packages or of samples is written once, before the first case that has it."""
        lines = self._line("case", case_record(result, self._format))
        digest = result.environment.get("packages")
        if digest and packages and digest not in self._known_packages:
            lines = self._line("packages", {digest: packages}) + lines
        lists = long_lists(result) if self._format >= FIRST_FORMAT_WITH_FILE else {}
        new = [values for key, values in lists.items() if key not in self._known_samples]
        self._write(lines, block_of(new) if new else b"")
        self._known_samples.update(lists)
        if digest and packages:
            self._known_packages.add(digest)

    def _keep_files(self, result: CaseResult, outcome: Outcome) -> None:
        folder = case_folder(self.folder, result.id)
        log = folder / "log.txt"
        earlier = log.read_bytes() if log.exists() else b""
        if outcome.log or result.status not in ("ok", "skipped"):
            ending = f"{result.status}: {result.reason}\n" if result.reason else ""
            text = self._redactor.text(outcome.log + ending).encode(errors="replace")
            if not earlier:
                write_whole(log, text)
            elif not earlier.endswith(text):
                write_whole(log, earlier + b"\n--- run again ---\n" + text)
        if log.exists():
            result.log = str(log)
        for name, content in outcome.artifacts.items():
            path, copy = folder / name, 1
            while path.exists() and path.read_bytes() != content:
                copy += 1
                path = folder / f"{copy}-{name}"
            write_whole(path, content)
            if str(path) not in result.artifacts:
                result.artifacts = [*result.artifacts, str(path)]

    def _mend_last_block(self) -> None:
        """Half a block would hide those that follow it. No line refers to one."""
        with contextlib.suppress(FileNotFoundError):
            ends = [end for _, end in blocks((self.folder / SAMPLES).read_bytes())]
            os.truncate(self.folder / SAMPLES, max(ends, default=0))

    def _mend_last_line(self) -> None:
        path = self.folder / JOURNAL
        last = path.read_bytes().rpartition(b"\n")[2]
        if is_whole(last):
            self._write(b"\n")
        elif last:
            os.truncate(path, path.stat().st_size - len(last))
            message = "the journal's last line was cut short, by a crash or a full disk"
            kept = "Nothing: the lines before it were kept, and what it held was done again."
            self.add_findings([Finding("torn_journal", message, kept)])

    def _line(self, kind: str, record: object) -> bytes:
        return f"{codec.dumps({kind: self._redactor.values(codec.plain(record))})}\n".encode()

    def _append(self, kind: str, record: object) -> None:
        self._write(self._line(kind, record))

    def _write(self, lines: bytes, samples: bytes = b"") -> None:
        """On a full disk the lines are written in the reserve's place, and then it raises."""

        def write() -> None:
            if samples:
                _append_whole(self.folder / SAMPLES, samples)
            _append_whole(self.folder / JOURNAL, lines)

        try:
            write()
        except OSError as error:
            if is_disk_full(error):
                self._on_reserve = True  # other cases in hand may follow, without their files
                (self.folder / RESERVE).unlink(missing_ok=True)
                write()
            raise


def _append_whole(path: Path, lines: bytes) -> None:
    with path.open("ab", buffering=0) as file:
        before = file.tell()
        try:
            while lines:
                lines = lines[file.write(lines) :]
            os.fsync(file.fileno())
        except OSError as error:
            file.truncate(before)
            raise OSError(error.errno, error.strerror, str(path)) from None


def take_lock(folder: Path) -> IO[bytes]:
    lock = (folder / DRIVER_LOCK).open("ab")
    for _ in range(20):  # `is_running` holds it for a moment
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return lock
        time.sleep(0.05)
    lock.close()
    raise UsageError(f"sweep {folder.name} is still running. Wait for it, or stop its driver.")
