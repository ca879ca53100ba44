"""The summaries turned round, so that `history` can read a year of one case at a time.

It is only a cache: a ZIP file for each block of sweeps, with a member for each case. A block is
made again when one of its sweeps has changed, or when the checksum before its content is wrong.
"""

import contextlib
import io
import json
import zlib
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from itertools import chain, groupby, repeat
from pathlib import Path
from statistics import median
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

from orchestrator.model.case_id import CaseId
from orchestrator.model.metrics import METRICS
from orchestrator.model.summary import PastRow, Point, Reading, Summary
from orchestrator.store.archive import Archive
from orchestrator.store.files import write_whole

_BLOCK_SWEEPS = 32
_INDEX = "index"
_COLUMNS = [field.name for field in fields(Reading)]


class ByCase:
    """Its readings have one value for each timing, the median, and lack what only judging reads."""

    def __init__(self, archive: Archive) -> None:
        headers = [replace(header, readings={}) for header in archive.headers()]
        self._blocks = [
            _Block(archive, headers[at : at + _BLOCK_SWEEPS], archive.cache_file(f"{at}.zip"))
            for at in range(0, len(headers), _BLOCK_SWEEPS)
        ]
        # By id, in the order in which they first ran.
        self.cases: dict[str, CaseId] = {}
        for block in self._blocks:
            for case_id, member in block.members.items():
                if case_id not in self.cases:
                    self.cases[case_id] = CaseId(**member.case)

    def sweeps(self, case_ids: Collection[str]) -> list[Summary]:
        """The headers of those that have any of these cases, oldest first."""
        found = []
        for block in self._blocks:
            members = filter(None, map(block.members.get, case_ids))
            places = set(chain.from_iterable(member.places for member in members))
            found += [block.sweeps[place] for place in sorted(places)]
        return found

    def nights(self, case_id: str) -> list[Point]:
        """Oldest first."""
        return [night for block in self._blocks for night in block.nights(case_id)]


@dataclass
class _Member:
    name: str
    # The fields of its CaseId.
    case: dict[str, Any]
    # Of the sweeps that have it, within the block.
    places: list[int]


class _Block:
    def __init__(self, archive: Archive, sweeps: list[Summary], file: Path) -> None:
        self._archive, self.sweeps, self._file = archive, sweeps, file
        try:
            self._open(file.read_bytes())
        except (OSError, ValueError):
            self._make()

    def _source(self) -> list[object]:
        ids = [sweep.sweep_id for sweep in self.sweeps]
        return [_COLUMNS, ids, list(map(self._archive.version, ids))]

    def _open(self, content: bytes) -> None:
        if content[:4] != _checksum(memoryview(content)[4:]):
            raise ValueError("it is damaged")
        self._zip = ZipFile(io.BytesIO(content))
        source, members = json.loads(self._zip.read(_INDEX))
        if source != self._source():
            raise ValueError("it was made from other sweeps")
        self.members = {case_id: _Member(*member) for case_id, member in members.items()}

    def _make(self) -> None:
        readings: dict[str, dict[int, Reading]] = defaultdict(dict)
        headers, self.sweeps = {sweep.sweep_id: sweep for sweep in self.sweeps}, []
        for sweep in self._archive.each_summary(headers):
            for reading in sweep.readings.values():
                readings[reading.id][len(self.sweeps)] = _slim(reading)
            self.sweeps.append(headers[sweep.sweep_id])
        content, members = io.BytesIO(), {}
        with ZipFile(content, "w", ZIP_DEFLATED, compresslevel=1) as made:
            for number, (case_id, by_place) in enumerate(readings.items()):
                own = list(by_place.values())
                members[case_id] = str(number), own[0].id_fields(), list(by_place)
                made.writestr(str(number), json.dumps([_runs(own, name) for name in _COLUMNS]))
            made.writestr(_INDEX, json.dumps([self._source(), members]))
        whole = _checksum(content.getbuffer()) + content.getvalue()
        with contextlib.suppress(OSError):  # a read-only or full disk only makes it slower
            write_whole(self._file, whole)
        self._open(whole)

    def nights(self, case_id: str) -> list[Point]:
        member = self.members.get(case_id)
        if not member:
            return []
        columns = []
        for name, (values, counts) in zip(
            _COLUMNS, json.loads(self._zip.read(member.name)), strict=True
        ):
            if name == "rows":
                values = [list(map(PastRow._make, rows)) for rows in values]
            columns.append(chain.from_iterable(map(repeat, values, counts)))
        sweeps = (self.sweeps[place] for place in member.places)
        return list(map(Point, sweeps, map(Reading, *columns)))


def _checksum(content: memoryview) -> bytes:
    return zlib.crc32(content).to_bytes(4, "big")


def _slim(reading: Reading) -> Reading:
    values = {}
    for metric, trials in reading.values.items():
        if trials and metric in METRICS:
            values[metric] = trials if METRICS[metric].is_count else [median(trials)]
    return replace(reading, values=values, duration_s=None, parts={}, speedup=None, growths=[])


def _runs(readings: list[Reading], column: str) -> tuple[list[object], list[int]]:
    """Its values, and for how many nights running each stood. Most seldom change."""
    runs = [(value, len(list(run))) for value, run in groupby(getattr(r, column) for r in readings)]
    return [value for value, _ in runs], [count for _, count in runs]
