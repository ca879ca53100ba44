"""What the report takes from a sweep's folder: the ends of logs, and timelines of profiles."""

import os
from dataclasses import dataclass
from pathlib import Path, PurePath

from orchestrator.model.results import CaseResult
from orchestrator.model.units import size
from orchestrator.profiles.timeline import read_timeline, timeline_reader
from orchestrator.report.text import printable
from orchestrator.store.folders import why_pruned
from orchestrator_backends.common.files import UnreadableFile
from orchestrator_backends.common.profiles import ProfileReader, Timeline

_LOG_TAIL_BYTES = 4096
_MOST_LOGS = 100


@dataclass
class Files:
    """Reads until its allowance is spent, so ask about the cases that matter most first."""

    home: Path
    # The parsers read about 10 MB a second, and cannot be stopped half way.
    profile_bytes: int
    profiles: int
    logs: int = _MOST_LOGS

    def log_tail(self, sweep_id: str, case: CaseResult) -> str | None:
        path = self._find(sweep_id, case.log or "") if self.logs else None
        if path is None:
            return None
        if why := why_pruned(path):
            return why
        self.logs -= 1
        try:
            with path.open("rb") as file:
                skipped = file.seek(max(path.stat().st_size - _LOG_TAIL_BYTES, 0))
                tail = printable(file.read(_LOG_TAIL_BYTES).decode(errors="replace"))
        except OSError:
            return None
        return f"...{tail}" if skipped else tail

    def timelines(self, sweep_id: str, case: CaseResult) -> list[Timeline | str]:
        """For each of its profiles, a timeline or the reason that there is none."""
        found: list[Timeline | str] = []
        for stored in sorted(case.artifacts):
            name = PurePath(stored).name
            reader = timeline_reader(name)
            if reader is None:
                continue
            try:
                found.append(self._read(sweep_id, stored, reader))
            except (UnreadableFile, OSError) as why:
                found.append(f"{name} is not drawn. {why}")
        return found

    def _read(self, sweep_id: str, stored: str, reader: ProfileReader) -> Timeline:
        if not self.profiles:
            raise UnreadableFile("The page has no room for more. `inspect` reads the file.")
        path = self._find(sweep_id, stored)
        if path is None:
            advice = "see the case's run in MLflow, unless it has been pruned"
            raise UnreadableFile(f"It is not on this machine: {advice}.")
        if why := why_pruned(path):
            raise UnreadableFile(why)
        cost = _unpacked_bytes(path)
        if cost > self.profile_bytes:
            raise UnreadableFile(
                f"Its {size(cost)} would take too long. `report --html` reads more than a sweep "
                "does for its own report, and `inspect` reads any size."
            )
        self.profile_bytes -= cost
        self.profiles -= 1
        return read_timeline(reader, path)

    def _find(self, sweep_id: str, stored: str) -> Path | None:
        """The record may come from another machine: it names nothing outside the sweep's folder."""
        parts = PurePath(stored).parts
        if sweep_id not in parts:
            return None
        sweeps = self.home / "sweeps"
        path = sweeps.joinpath(*parts[parts.index(sweep_id) :])
        if why_pruned(path):
            return path
        is_inside = os.path.isfile(path) and path.resolve().is_relative_to(sweeps.resolve())  # noqa: PTH113
        return path if is_inside else None


def _unpacked_bytes(path: Path) -> int:
    stored = path.stat().st_size
    if path.suffix != ".gz" or stored < 4:
        return stored
    with path.open("rb") as file:
        file.seek(-4, os.SEEK_END)  # gzip ends with the length
        return max(int.from_bytes(file.read(), "little"), stored)
