"""The file that stands in for a history's older sweeps: their headers, and their abridgement.

It is only a cache. One that is damaged, or does not fit the sweeps that there are, is passed over.
"""

import json
import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from orchestrator.errors import UsageError
from orchestrator.judge.abridgement import RULES, Abridgement
from orchestrator.model.results import FORMAT
from orchestrator.model.summary import Summary
from orchestrator.store.records import load_json, validate
from orchestrator.store.summaries import header_of, packed, readings_in, table_of, unpacked

ABRIDGED = "abridged.json.gz"
_DAMAGE = (OSError, UsageError, LookupError, TypeError, ValueError, zlib.error)


@dataclass
class Abridged:
    """The file's first line. Most commands need no more."""

    # By id, without readings.
    headers: dict[str, Summary]
    # By id, the journal's stamp and MLflow's revision that each was read at.
    versions: dict[str, list[str]]
    # The ids of the possible baselines, oldest first.
    nights: list[str]
    # Those of them that have lost readings. The others are read from their own summaries.
    shortened: list[str]
    # The second line.
    rest: bytes = field(default=b"", repr=False)

    @classmethod
    def read(cls, file: Path) -> "Abridged | None":
        try:
            first, _, rest = unpacked(file.read_bytes(), ABRIDGED).partition(b"\n")
            document = load_json(first)
            if (document["format"], document["rules"]) != (FORMAT, RULES):
                return None
            found = replace(validate(cls, document), rest=rest)
            for header in found.headers.values():
                header.packages = {key: document["packages"][key] for key in header.packages}
        except _DAMAGE:
            return None
        return found

    def header(self, sweep_id: str, version: str) -> Summary | None:
        """None if the sweep has changed since."""
        return self.headers.get(sweep_id) if version in self.versions.get(sweep_id, ()) else None

    @cached_property
    def spared(self) -> dict[str, list[str]]:
        """The versions of the sweeps whose summaries judging does not read."""
        read = set(self.nights).difference(self.shortened)
        return {name: each for name, each in self.versions.items() if name not in read}

    @cached_property
    def abridgement(self) -> Abridgement | None:
        try:
            document = load_json(self.rest)
            readings = {name: readings_in(document["tables"][name]) for name in self.shortened}
            keys = validate(dict[str, str], document["keys"])
            return Abridgement(readings, keys, validate(list[str], document["accepted"]))
        except _DAMAGE:
            return None


def encode_abridged(
    sweeps: list[Summary], versions: dict[str, list[str]], nights: list[str], kept: Abridgement
) -> bytes:
    packages: dict[str, dict[str, str]] = {}
    headers: dict[str, Any] = {}
    for sweep in sweeps:
        packages |= sweep.packages  # most sweeps have the same
        shared: dict[str, Any] = {"packages": {key: {} for key in sweep.packages}, "readings": {}}
        headers[sweep.sweep_id] = header_of(sweep) | shared
    first = {"format": FORMAT, "rules": RULES, "headers": headers, "packages": packages}
    first |= {"versions": versions, "nights": nights, "shortened": list(kept.readings)}
    tables = {name: table_of(readings.values()) for name, readings in kept.readings.items()}
    lines = first, {"tables": tables, "keys": kept.keys, "accepted": kept.accepted}
    return packed("\n".join(json.dumps(line, separators=(",", ":")) for line in lines))
