"""A sweep's long lists of samples, stored once and exactly, in a file beside its journal.

In a record, such a list is the text `samples.bin#KEY`, where the key is a digest of its values.
The file is only ever added to. Each block in it is its length, then a zlib stream of:
a JSON line, the gaps between the sorted distinct values, and each sample's rank among those.
"""

import hashlib
import json
import struct
import zlib
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import accumulate, chain, islice, pairwise
from typing import Any

from orchestrator.model.results import CaseResult, Sweep
from orchestrator.store.records import without_empty_fields
from orchestrator_backends.protocol import StepResult

SAMPLES = "samples.bin"
# An older sweep keeps its samples in its records, even when it is resumed.
FIRST_FORMAT_WITH_FILE = 2
_LONGEST_IN_PLACE = 32
_LENGTH = struct.Struct("<I")


class LostSamples(ValueError):
    """A record refers to samples that the file lacks."""


def reference_to(values: list[float]) -> str:
    digest = hashlib.sha256(struct.pack(f"<{len(values)}d", *values)).hexdigest()
    return f"{SAMPLES}#{digest[:16]}"


def long_lists(case: CaseResult) -> dict[str, list[float]]:
    """By reference, those that its record leaves to the file."""
    lists = chain.from_iterable(trial.samples.values() for trial in case.trials + case.recheck)
    return {reference_to(values): values for values in lists if len(values) > _LONGEST_IN_PLACE}


def case_record(case: CaseResult, stored_format: int) -> dict[str, Any]:
    """Its fields as they are stored. A sweep keeps the format in which it began."""
    if stored_format < FIRST_FORMAT_WITH_FILE:
        return vars(case)
    trials, recheck = (list(map(_trial_record, each)) for each in (case.trials, case.recheck))
    return vars(case) | {"trials": trials, "recheck": recheck}


def sweep_record(sweep: Sweep) -> dict[str, Any]:
    return vars(sweep) | {"cases": [case_record(case, sweep.format) for case in sweep.cases]}


def _trial_record(trial: StepResult) -> dict[str, Any]:
    samples = {
        metric: reference_to(values) if len(values) > _LONGEST_IN_PLACE else values
        for metric, values in trial.samples.items()
    }
    documented = {"metrics": trial.metrics, "details": trial.details, "parts": trial.parts}
    return without_empty_fields(trial) | documented | {"samples": samples}


class SampleFile:
    """`read` gives its content, and is called only if a record refers to it."""

    def __init__(self, read: Callable[[], bytes]) -> None:
        self._read = read

    def fill(self, record: object) -> None:
        """Puts the lists back in a case's record, which has yet to be validated."""
        for trial in _items(record, "trials") + _items(record, "recheck"):
            samples = trial.get("samples") if isinstance(trial, dict) else None
            if not isinstance(samples, dict):
                continue
            for metric, values in samples.items():
                if isinstance(values, str) and values.startswith(f"{SAMPLES}#"):
                    samples[metric] = self._find(values)

    def fill_sweep(self, record: object) -> None:
        for case in _items(record, "cases"):
            self.fill(case)

    def _find(self, reference: str) -> list[float]:
        if reference not in self._lists:
            raise LostSamples(reference)
        return self._lists[reference]

    @cached_property
    def _lists(self) -> dict[str, list[float]]:
        lists = chain.from_iterable(lists for lists, _ in blocks(self._read()))
        return {reference_to(values): values for values in lists}


def _items(record: object, key: str) -> list[Any]:
    items = record.get(key) if isinstance(record, dict) else None
    return items if isinstance(items, list) else []


def block_of(lists: list[list[float]]) -> bytes:
    """A clock gives few distinct values, so a sample takes about a byte."""
    # By their bits, since 0.0 and -0.0 are equal.
    samples = _recast(list(chain.from_iterable(lists)), "d", "Q")
    distinct = sorted(set(samples))
    rank_of = {bits: rank for rank, bits in enumerate(distinct)}
    nanoseconds = _nanoseconds(_recast(distinct, "Q", "d"))
    gaps = [after - before for before, after in pairwise([0, *(nanoseconds or distinct)])]
    header = {"counts": list(map(len, lists)), "distinct": len(gaps), "ns": bool(nanoseconds)}
    content = f"{json.dumps(header)}\n".encode()
    content += _planes(gaps, "Q") + _planes([rank_of[bits] for bits in samples], "I")
    # Little memory gives each trial a code of its own. Repeats are rare, and by chance.
    packer = zlib.compressobj(memLevel=4, strategy=zlib.Z_FILTERED)
    stream = packer.compress(content) + packer.flush()
    return _LENGTH.pack(len(stream)) + stream


def blocks(content: bytes) -> Iterator[tuple[list[list[float]], int]]:
    """The lists of each whole block, and where it ends."""
    end = 0
    while end + _LENGTH.size <= len(content):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(content, end)[0]
        try:
            yield _unpacked(zlib.decompress(content[start:end])), end
        except (zlib.error, struct.error, ArithmeticError, LookupError, TypeError, ValueError):
            continue  # cut off by a crash, or damaged: a record that needs it will say so


def _unpacked(content: bytes) -> list[list[float]]:
    line, _, planes = content.partition(b"\n")
    header = json.loads(line)
    middle = 8 * header["distinct"]
    whole = list(accumulate(_from_planes(planes[:middle], "Q")))
    distinct = [ns / 1000 for ns in whole] if header["ns"] else _recast(whole, "Q", "d")
    samples = map(distinct.__getitem__, _from_planes(planes[middle:], "I"))
    return [list(islice(samples, count)) for count in header["counts"]]


def _nanoseconds(microseconds: list[float]) -> list[int] | None:
    """None unless they give back every value exactly."""
    if not all(0 < us < 1e12 for us in microseconds):
        return None
    whole = [round(us * 1000) for us in microseconds]
    return whole if [ns / 1000 for ns in whole] == microseconds else None


def _recast(values: list[Any], old: str, new: str) -> list[Any]:
    count = len(values)
    return list(struct.unpack(f"<{count}{new}", struct.pack(f"<{count}{old}", *values)))


def _planes(numbers: list[int], kind: str) -> bytes:
    """All their first bytes, then all their second: the high ones are mostly zero."""
    content, width = struct.pack(f"<{len(numbers)}{kind}", *numbers), struct.calcsize(kind)
    return b"".join(content[index::width] for index in range(width))


def _from_planes(planes: bytes, kind: str) -> tuple[int, ...]:
    width = struct.calcsize(kind)
    count, content = len(planes) // width, bytearray(len(planes))
    for index in range(width):
        content[index::width] = planes[index * count : (index + 1) * count]
    return struct.unpack(f"<{count}{kind}", content)
