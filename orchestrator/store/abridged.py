"""The file that stands in for a history's older sweeps: their headers, and their abridgement.

It is only a cache. One that is damaged, or does not fit the sweeps that there are, is passed over.
Its three lines are a gzip member each, so that a command unpacks only those that it needs.
"""

import json
import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from orchestrator.errors import UsageError
from orchestrator.judge.abridgement import RULES, Abridgement, Shortened, only_recent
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
    # The other two lines, still packed.
    rest: bytes = field(default=b"", repr=False)

    @classmethod
    def read(cls, file: Path) -> "Abridged | None":
        try:
            first, rest = unpacked(file.read_bytes(), ABRIDGED)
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
    def recent(self) -> Shortened | None:
        try:
            second, _ = unpacked(self.rest, ABRIDGED)
            return _from_tables(load_json(second))
        except _DAMAGE:
            return None

    @cached_property
    def abridgement(self) -> Abridgement | None:
        try:
            _, rest = unpacked(self.rest, ABRIDGED)
            third, _ = unpacked(rest, ABRIDGED)
            document = load_json(third)
            readings = _from_tables(document["tables"])
            keys = validate(dict[str, str], document["keys"])
            return Abridgement(readings, keys, validate(list[str], document["accepted"]))
        except _DAMAGE:
            return None


def encode_abridged(
    sweeps: list[Summary], versions: dict[str, list[str]], nights: list[Summary], kept: Abridgement
) -> bytes:
    packages: dict[str, dict[str, str]] = {}
    headers: dict[str, Any] = {}
    for sweep in sweeps:
        packages |= sweep.packages  # most sweeps have the same
        shared: dict[str, Any] = {"packages": {key: {} for key in sweep.packages}, "readings": {}}
        headers[sweep.sweep_id] = header_of(sweep) | shared
    first = {"format": FORMAT, "rules": RULES, "headers": headers, "packages": packages}
    ids = [night.sweep_id for night in nights]
    first |= {"versions": versions, "nights": ids, "shortened": list(kept.readings)}
    last = {"tables": _as_tables(kept.readings), "keys": kept.keys, "accepted": kept.accepted}
    lines = first, _as_tables(only_recent(nights)), last
    return b"".join(packed(json.dumps(line, separators=(",", ":")) + "\n") for line in lines)


def _as_tables(sweeps: Shortened) -> dict[str, Any]:
    return {name: table_of(readings.values()) for name, readings in sweeps.items()}


def _from_tables(tables: object) -> Shortened:
    return {name: readings_in(table) for name, table in validate(dict[str, Any], tables).items()}
