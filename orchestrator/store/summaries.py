"""The summary file: what judging needs from a sweep, small enough to read a year of."""

import contextlib
import gzip
import json
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, fields
from itertools import takewhile
from operator import itemgetter
from pathlib import Path
from typing import Any

from orchestrator.errors import UsageError
from orchestrator.model.results import FORMAT
from orchestrator.model.summary import PastRow, Reading, Summary, summary_of
from orchestrator.store.files import write_whole
from orchestrator.store.folders import journal_stamp
from orchestrator.store.migration import failure_from_reason, overrides_from_command
from orchestrator.store.reading import read_sweep
from orchestrator.store.records import check_format, load_json, validate
from orchestrator_backends.common.files import GZIP_RATIO_APPLIES_FROM_BYTES, MAX_GZIP_RATIO

SUMMARY = "summary.json.gz"
_MAX_BYTES = 512 * 2**20
_HEADER = [field.name for field in fields(Summary) if field.name != "readings"]
_COLUMNS = [field.name for field in fields(Reading)]


@dataclass
class _Table:
    """The readings, a row each. A year has millions of values, so gzip's checksum guards those."""

    environments: list[dict[str, Any]]
    columns: list[str]
    rows: list[Any]


def encode(summary: Summary, stamp: str | None = None) -> bytes:
    """`stamp` is that of the journal that it was made from."""
    document = {"format": FORMAT, "journal": stamp, **header_of(summary)}
    return packed(json.dumps(document | table_of(summary.readings.values()), separators=(",", ":")))


def header_of(summary: Summary) -> dict[str, Any]:
    return {name: getattr(summary, name) for name in _HEADER}


def table_of(readings: Iterable[Reading]) -> dict[str, Any]:
    environments: dict[tuple[tuple[str, str], ...], int] = {}
    rows = []
    for reading in readings:
        row = [getattr(reading, column) for column in _COLUMNS]
        shared = tuple(reading.environment.items())
        row[_COLUMNS.index("environment")] = environments.setdefault(shared, len(environments))
        rows.append(row)
    return vars(_Table([dict(items) for items in environments], _COLUMNS, rows))


def packed(text: str) -> bytes:
    return gzip.compress(text.encode(), 6, mtime=0)


def decode(content: bytes, source: str) -> tuple[Summary, str | None]:
    """Also gives the stamp of the journal that it was made from."""
    try:
        text, rest = unpacked(content, source)
        if rest:
            raise ValueError("more follows it")
        document = load_json(text)
        check_format(document, source)
        summary = validate(Summary, document | {"readings": {}})
        summary.readings = readings_in(document)
    except (LookupError, TypeError, ValueError, zlib.error):
        raise UsageError(f"{source} is damaged.") from None
    if "overrides" not in document:
        summary.overrides = overrides_from_command(summary.command)
    return summary, document.get("journal")


def unpacked(content: bytes, source: str) -> tuple[bytes, bytes]:
    """The text of the first gzip member, and what follows that member."""
    unpacker = zlib.decompressobj(zlib.MAX_WBITS | 16)  # with gzip's header and checksum
    limit = min(_MAX_BYTES, max(GZIP_RATIO_APPLIES_FROM_BYTES, MAX_GZIP_RATIO * len(content)))
    text = unpacker.decompress(content, limit + 1)
    if len(text) > limit:
        raise UsageError(f"{source} is damaged: it expands past {limit >> 20} MiB.")
    if not unpacker.eof:
        raise ValueError("it is cut off")
    return text, unpacker.unused_data


def readings_in(document: object) -> dict[str, Reading]:
    """Columns go by name, so that they can be added without a new format."""
    table = validate(_Table, document)
    # A Reading is made by position, which is much faster, so its new fields must come last.
    known = takewhile(lambda column: column in table.columns, _COLUMNS)
    in_order = itemgetter(*map(table.columns.index, known))
    shared, has_codes = table.columns.index("environment"), "code" in table.columns
    readings = {}
    for row in table.rows:
        row[shared] = table.environments[row[shared]]
        reading = Reading(*in_order(row))
        reading.rows = list(map(PastRow._make, reading.rows))
        if not has_codes and reading.status != "ok":
            reading.code = failure_from_reason(reading.status, reading.reason).code
        readings[reading.id] = reading
    return readings


def local_summary(folder: Path) -> Summary:
    """From the file beside the journal, which is made again whenever the journal has changed."""
    stamp = journal_stamp(folder)
    with contextlib.suppress(OSError, UsageError):
        summary, made_from = decode((folder / SUMMARY).read_bytes(), SUMMARY)
        if made_from == stamp:
            return summary
    summary = summary_of(read_sweep(folder))
    with contextlib.suppress(OSError):  # a read-only or full disk only makes it slower
        write_whole(folder / SUMMARY, encode(summary, stamp))
    return summary
