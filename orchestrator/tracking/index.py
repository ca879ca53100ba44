"""Which of an experiment's runs are sweeps and notes, and where their files are cached."""

import contextlib
import math
import sqlite3
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.model.summary import REPOSITORY, Summary
from orchestrator.store.files import text_digest
from orchestrator.store.folders import time_in
from orchestrator.store.summaries import SUMMARY
from orchestrator.tracking.child import ANSWER_S, StoreError
from orchestrator.tracking.location import Tracking

SWEEP_FILE, NOTE_FILE = "sweep.json", "note.json"
SWEEP_TAG, NOTE_TAG = "sweep_id", "note_id"
# A digest of what a run was last written from, so that it is neither written nor read twice.
REVISION_TAG = "revision"
POSITION_TAG = "position"
# On the run of a sweep that has the abridged history among its files.
ABRIDGED_TAG = "abridged"
_OUTLINE_TAGS = ("kind", "note", "experiment", "git_branch", REPOSITORY, POSITION_TAG, ABRIDGED_TAG)
SWEEP_KINDS = ("sweep", "ab")
KINDS = (*SWEEP_KINDS, "note")


@dataclass(frozen=True)
class Entry:
    run_id: str
    id: str
    is_sweep: bool
    revision: str
    # The few that say whose it is, should its files be lost.
    tags: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, run_id: str, tags: dict[str, str]) -> "Entry | None":
        """None for a run whose files are not there yet, or that is not ours."""
        is_sweep = tags.get("kind") in SWEEP_KINDS
        name = tags.get(SWEEP_TAG if is_sweep else NOTE_TAG)
        if not name or REVISION_TAG not in tags:
            return None
        kept = {key: tags[key] for key in _OUTLINE_TAGS if key in tags}
        return cls(run_id, name, is_sweep, tags[REVISION_TAG], kept)

    def outline(self) -> Summary | None:
        try:
            order = float(self.tags.get(POSITION_TAG, "nan"))
        except ValueError:
            return None
        started_at = time_in(self.id)
        if not started_at or "kind" not in self.tags:
            return None
        is_experiment = self.tags.get("experiment") == "true"
        kind, position = self.tags["kind"], order if math.isfinite(order) else None
        return Summary(
            self.id, kind, started_at, None, "", self.tags, is_experiment, {}, {}, position=position
        )

    @property
    def small_file(self) -> str:
        return SUMMARY if self.is_sweep else NOTE_FILE

    def cached(self, cache: Path, name: str) -> Path:
        return cache / f"{text_digest(f'{self.run_id} {self.revision}')}-{name}"


_QUERY = f"""
    SELECT runs.run_uuid, tags.key, tags.value
    FROM experiments JOIN runs USING (experiment_id) JOIN tags USING (run_uuid)
    WHERE experiments.name = ? AND runs.lifecycle_stage = 'active' AND runs.run_uuid IN
        (SELECT run_uuid FROM tags WHERE key = 'kind' AND value IN {KINDS})
        AND tags.key IN {(SWEEP_TAG, NOTE_TAG, REVISION_TAG, *_OUTLINE_TAGS)}
"""


def sqlite_index(tracking: Tracking) -> list[Entry] | None:
    """A short cut past loading MLflow, which takes seconds. None where it does not apply."""
    if not tracking.database_file:
        return None
    runs: dict[str, dict[str, str]] = {}
    try:
        opened = sqlite3.connect(f"{tracking.database_file.as_uri()}?mode=ro", ANSWER_S, uri=True)
        with contextlib.closing(opened) as database:
            for run_id, key, value in database.execute(_QUERY, [tracking.experiment]):
                runs.setdefault(run_id, {})[key] = value
    except sqlite3.Error as error:
        if "locked" in str(error):
            raise StoreError(f"{tracking.database_file} stayed locked for {ANSWER_S} s") from None
        return None
    entries = (Entry.of(run_id, tags) for run_id, tags in runs.items())
    return [entry for entry in entries if entry]
