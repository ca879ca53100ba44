"""A sweep on disk: a JSON line for its plan, then one for each case as it finishes."""

import dataclasses
import hashlib
import json
import os
import secrets
import time
from pathlib import Path
from typing import Any

from orchestrator._errors import UsageError
from orchestrator._results import FORMAT, CaseResult, Sweep, add_speedups
from orchestrator_backends import _codec
from orchestrator_backends._secrets import Redactor
from orchestrator_backends._wire import Outcome

_FILE = "journal.jsonl"


def new_sweep_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(3)}"


def sweep_folders(home: Path) -> list[Path]:
    return sorted(journal.parent for journal in home.glob(f"sweeps/*/{_FILE}"))


def case_folder(sweep_folder: Path, case_id: str) -> Path:
    """Named by a digest, since an id may hold anything and be of any length."""
    return sweep_folder / "cases" / hashlib.sha256(case_id.encode()).hexdigest()[:12]


class Journal:
    """Everything stored passes through here, and is redacted on the way."""

    def __init__(self, home: Path, sweep: Sweep, redactor: Redactor) -> None:
        self.folder = home / "sweeps" / sweep.sweep_id
        self._redactor = redactor
        self._known_packages: set[str] = set()
        self.folder.mkdir()
        self._append("sweep", sweep)

    def add(self, result: CaseResult, outcome: Outcome) -> None:
        folder = case_folder(self.folder, result.id)
        files = dict(outcome.artifacts)
        if outcome.log or result.status not in ("ok", "skipped"):
            ending = f"{result.status}: {result.reason}\n" if result.reason else ""
            text = self._redactor.text(outcome.log + ending)
            files["log.txt"] = text.encode(errors="replace")
            result.log = str(folder / "log.txt")
        for name, content in files.items():
            folder.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        result.artifacts = [str(folder / name) for name in outcome.artifacts]
        packages = result.environment.get("packages")
        if packages and packages not in self._known_packages:
            self._append("packages", {packages: outcome.packages})
            self._known_packages.add(packages)
        self._append("case", result)

    def finish(self) -> None:
        self._append("finished_at", time.time())

    def _append(self, kind: str, record: object) -> None:
        line = _codec.dumps({kind: self._redactor.values(_codec.plain(record))})
        with (self.folder / _FILE).open("a") as file:
            file.write(line + "\n")
            file.flush()
            os.fsync(file.fileno())


def read_sweep(folder: Path) -> Sweep:
    path = folder / _FILE
    records = _records(path)
    if not records or "sweep" not in records[0]:
        raise UsageError(f"{path} does not start with a sweep, so it cannot be read")
    if records[0]["sweep"].get("format") != FORMAT:
        raise UsageError(f"{path} was written by a newer version. Upgrade to read it.")
    sweep = _codec.build(Sweep, records[0]["sweep"])
    cases = {case.id: case for case in sweep.cases}
    for record in records[1:]:
        if "case" in record:
            cases[record["case"]["id"]] = _codec.build(CaseResult, record["case"])
        sweep.packages |= record.get("packages", {})
        sweep.finished_at = record.get("finished_at", sweep.finished_at)
    if sweep.finished_at:
        for case in cases.values():
            if case.status == "planned":
                case.status, case.reason = "lost", "the sweep was interrupted before it finished"
    add_speedups(list(cases.values()))
    return dataclasses.replace(sweep, cases=list(cases.values()))


def _records(path: Path) -> list[dict[str, Any]]:
    records = []
    with path.open("rb") as file:
        for number, line in enumerate(file, start=1):
            if not line.endswith(b"\n"):
                break  # still being written, or cut off by a crash: its case did not finish
            try:
                records.append(json.loads(line))
            except ValueError:
                message = f"{path}, line {number} is damaged. Delete that line to keep the rest."
                raise UsageError(message) from None
    return records
