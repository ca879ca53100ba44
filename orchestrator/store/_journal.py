"""A sweep on disk: a JSON line for its plan, then one for each case as it finishes."""

import contextlib
import dataclasses
import errno
import fcntl
import json
import os
import secrets
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from orchestrator._errors import UsageError
from orchestrator._results import FORMAT, CaseResult, Sweep, add_speedups
from orchestrator._verdicts import Judgement
from orchestrator.store._files import key_of, write_whole
from orchestrator_backends import _codec
from orchestrator_backends._secrets import Redactor
from orchestrator_backends._wire import Finding, Outcome

JOURNAL = "journal.jsonl"
_LOCK, _RESERVE, _EXPERIMENT = "driver.lock", "reserve", "experiment.txt"
# Given up when the disk fills, to make room for the case that has just finished.
_RESERVE_BYTES = 4 * 2**20
_FULL = (errno.ENOSPC, errno.EDQUOT)


def new_sweep_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(3)}"


def sweep_folders(home: Path) -> list[Path]:
    return sorted(journal.parent for journal in home.glob(f"sweeps/*/{JOURNAL}"))


def case_folder(sweep_folder: Path, case_id: str) -> Path:
    """Named by a digest, since an id may hold anything and be of any length."""
    return sweep_folder / "cases" / key_of(case_id)[:12]


def journal_stamp(folder: Path) -> str:
    """Changes whenever the journal does."""
    try:
        status = (folder / JOURNAL).stat()
    except OSError:
        return ""
    return f"{status.st_size}-{status.st_mtime_ns}"


def experiment_of(folder: Path) -> str | None:
    """The MLflow experiment whose history it is part of. None until it is meant for one."""
    try:
        return (folder / _EXPERIMENT).read_text("utf-8", "replace").rstrip("\r\n") or None
    except OSError:
        return None


def assign_experiment(folder: Path, experiment: str) -> None:
    if experiment_of(folder) is None:
        write_whole(folder / _EXPERIMENT, f"{experiment}\n".encode())


def is_running(folder: Path) -> bool:
    """Whether a live driver holds the sweep."""
    try:
        with (folder / _LOCK).open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def is_torn(folder: Path) -> bool:
    """Whether a driver that is gone left half a line."""
    try:
        last = (folder / JOURNAL).read_bytes().rpartition(b"\n")[2]
    except OSError:
        return False
    return bool(last.strip()) and _parsed(last) is None and not is_running(folder)


class Journal:
    """Everything stored passes through here, and is redacted on the way."""

    def __init__(self, home: Path, sweep: Sweep, redactor: Redactor) -> None:
        folder = home / "sweeps" / sweep.sweep_id
        folder.mkdir(parents=True)
        self._hold(folder, redactor)
        write_whole(folder / JOURNAL, self._line("sweep", sweep))
        self._reserve()

    @classmethod
    def reopen(cls, folder: Path, redactor: Redactor) -> "Journal":
        """Makes a stopped sweep unfinished again. Its judgement goes, since more is to come."""
        journal = cls.__new__(cls)
        journal._hold(folder, redactor)
        try:
            journal._known_packages.update(read_sweep(folder).packages)
            journal._mend_last_line()
            journal._append("reopened_at", time.time())
        except BaseException:
            journal.close()
            raise
        journal._reserve()
        return journal

    def add(self, result: CaseResult, outcome: Outcome) -> None:
        """A later record of a case replaces the earlier one, whose files stay."""
        try:
            if not self._on_reserve:
                self._keep_files(result, outcome)
        finally:  # the numbers matter more than their logs
            packages = result.environment.get("packages")
            known = not packages or packages in self._known_packages or not outcome.packages
            listing = b"" if known else self._line("packages", {packages: outcome.packages})
            self._write(listing + self._line("case", result))
        if packages and not known:
            self._known_packages.add(packages)

    def add_findings(self, findings: list[Finding]) -> None:
        if findings:
            self._append("findings", findings)

    def add_judgement(self, judgement: Judgement) -> None:
        self._append("judgement", judgement)

    def finish(self) -> None:
        (self.folder / _RESERVE).unlink(missing_ok=True)
        self._append("finished_at", time.time())
        self.close()

    def close(self) -> None:
        """Lets another driver resume it, as the end of this process also does."""
        self._lock.close()

    def _hold(self, folder: Path, redactor: Redactor) -> None:
        self.folder = folder
        self._redactor = redactor
        self._known_packages: set[str] = set()
        self._on_reserve = False
        self._lock = _take_lock(folder)

    def _reserve(self) -> None:
        with contextlib.suppress(OSError), (self.folder / _RESERVE).open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, _RESERVE_BYTES)

    def _keep_files(self, result: CaseResult, outcome: Outcome) -> None:
        folder = case_folder(self.folder, result.id)
        log = folder / "log.txt"
        earlier = log.read_bytes() if log.exists() else b""
        if outcome.log or result.status not in ("ok", "skipped"):
            ending = f"{result.status}: {result.reason}\n" if result.reason else ""
            text = self._redactor.text(outcome.log + ending).encode(errors="replace")
            if not earlier.endswith(text) or not earlier:
                write_whole(log, earlier + (b"\n--- run again ---\n" if earlier else b"") + text)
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

    def _mend_last_line(self) -> None:
        path = self.folder / JOURNAL
        last = path.read_bytes().rpartition(b"\n")[2]
        if last and _parsed(last) is not None:
            self._write(b"\n")
        elif last:
            os.truncate(path, path.stat().st_size - len(last))
            message = "the journal's last line was cut short, by a crash or a full disk"
            kept = "Nothing: the lines before it were kept, and what it held was done again."
            self.add_findings([Finding("torn_journal", message, kept)])

    def _line(self, kind: str, record: object) -> bytes:
        return f"{_codec.dumps({kind: self._redactor.values(_codec.plain(record))})}\n".encode()

    def _append(self, kind: str, record: object) -> None:
        self._write(self._line(kind, record))

    def _write(self, lines: bytes) -> None:
        """On a full disk the lines are written in the reserve's place, and then it raises."""
        try:
            _append_whole(self.folder / JOURNAL, lines)
        except OSError as error:
            if error.errno in _FULL:
                self._on_reserve = True  # other cases in hand may follow, without their files
                (self.folder / _RESERVE).unlink(missing_ok=True)
                _append_whole(self.folder / JOURNAL, lines)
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


def _take_lock(folder: Path) -> IO[bytes]:
    lock = (folder / _LOCK).open("ab")
    for _ in range(20):  # `is_running` holds it for a moment
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return lock
        time.sleep(0.05)
    lock.close()
    raise UsageError(f"sweep {folder.name} is still running. Wait for it, or stop its driver.")


def read_sweep(folder: Path) -> Sweep:
    path = folder / JOURNAL
    sweep, cases = None, {}
    for number, record in _records(path):
        try:
            if sweep is None:
                sweep = sweep_from(record["sweep"], str(path))
                cases = {case.id: case for case in sweep.cases}
            else:
                _apply(record, sweep, cases)
        except (AttributeError, LookupError, TypeError):
            raise _damaged(path, number, first=sweep is None) from None
    if sweep is None:
        raise _damaged(path, 1, first=True)
    if sweep.finished_at:
        for case in cases.values():
            if case.status == "planned":
                case.status, case.reason = "lost", "the sweep was interrupted before it finished"
    add_speedups(list(cases.values()))
    return dataclasses.replace(sweep, cases=list(cases.values()))


def sweep_from(data: dict[str, Any], source: str) -> Sweep:
    if data["format"] != FORMAT:
        raise UsageError(f"{source} was written by a newer version. Upgrade to read it.")
    return _codec.build(Sweep, data)


def _apply(record: dict[str, Any], sweep: Sweep, cases: dict[str, CaseResult]) -> None:
    if "case" in record:
        cases[record["case"]["id"]] = _codec.build(CaseResult, record["case"])
    if "judgement" in record:
        sweep.judgement = _codec.build(Judgement, record["judgement"])
    if "reopened_at" in record:
        sweep.finished_at = sweep.judgement = None
    findings = [_codec.build(Finding, finding) for finding in record.get("findings", [])]
    sweep.findings += [finding for finding in findings if finding not in sweep.findings]
    sweep.packages |= record.get("packages", {})
    sweep.finished_at = record.get("finished_at", sweep.finished_at)


def _records(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    try:
        with path.open("rb") as file:
            for number, line in enumerate(file, start=1):
                if (record := _parsed(line)) is not None:
                    yield number, record
                elif not line.endswith(b"\n"):
                    return  # still being written, or cut off by a crash
                elif line.strip():
                    raise _damaged(path, number, first=number == 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def _parsed(line: bytes) -> dict[str, Any] | None:
    try:
        record = json.loads(line)
    except ValueError:
        return None
    return record if isinstance(record, dict) else None


def _damaged(path: Path, number: int, first: bool) -> UsageError:
    if first:
        return UsageError(f"{path} does not start with a sweep. Restore it, or delete its folder.")
    return UsageError(f"{path}, line {number} is damaged. Delete that line to keep the rest.")
