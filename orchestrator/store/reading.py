"""From a journal's lines back to its sweep."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.errors import UsageError
from orchestrator.model.results import (
    NO_SPEEDUP,
    SWEEP_FORMAT,
    CaseResult,
    Speedup,
    Sweep,
    add_speedups,
)
from orchestrator.model.verdicts import Judgement
from orchestrator.store.folders import JOURNAL, is_running
from orchestrator.store.migration import add_failure, add_methods
from orchestrator.store.records import check_format, load_json, validate
from orchestrator.store.samples import SAMPLES, LostSamples, SampleFile
from orchestrator_backends.protocol import Failure, Finding


@dataclass
class _FirstLine:
    # Checked apart, since its format may be a newer one.
    sweep: object


@dataclass
class _Line:
    """Any later line. It holds one of these."""

    case: CaseResult | None = None
    judgement: Judgement | None = None
    findings: list[Finding] = field(default_factory=list)
    packages: dict[str, dict[str, str]] = field(default_factory=dict)
    speedups: dict[str, Speedup] = field(default_factory=dict)
    finished_at: float | None = None
    reopened_at: float | None = None
    position: float | None = None


def is_torn(folder: Path) -> bool:
    """Whether a driver that is gone left half a line."""
    try:
        last = (folder / JOURNAL).read_bytes().rpartition(b"\n")[2]
    except OSError:
        return False
    return bool(last.strip()) and not is_whole(last) and not is_running(folder)


def is_whole(line: bytes) -> bool:
    """For a last line with no line end: no part of a JSON object is JSON."""
    try:
        load_json(line)
    except ValueError:
        return False
    return True


def read_sweep(folder: Path) -> Sweep:
    path = folder / JOURNAL
    sweep, cases, samples = None, {}, _samples_in(folder)
    # All at once: a running sweep writes a line's samples first, so those are then there too.
    for number, line in list(_lines(path)):
        try:
            data = load_json(line)
            if sweep is None:
                sweep = sweep_from(validate(_FirstLine, data).sweep, str(path), samples)
                cases = {case.id: case for case in sweep.cases}
            else:
                samples.fill(data.get("case") if isinstance(data, dict) else None)
                _apply(validate(_Line, data), sweep, cases)
        except LostSamples:
            raise UsageError(
                f"{folder / SAMPLES} is damaged: it lacks the samples of line {number} of "
                f"{JOURNAL}. Restore it, or delete that line to keep the rest."
            ) from None
        except ValueError:
            raise _damaged(path, number, first=sweep is None) from None
    if sweep is None:
        raise _damaged(path, 1, first=True)
    if sweep.finished_at:
        for case in cases.values():
            if case.status == "planned":
                case.status, case.reason = "lost", "the sweep was interrupted before it finished"
                case.failure = Failure(case.status, case.reason)
    sweep.cases = list(cases.values())
    add_speedups(sweep)
    sweep.environment = sweep.settled_environment
    return sweep


def read_plan(folder: Path) -> Sweep | None:
    """The sweep as it began, which damage to a later line leaves whole."""
    with contextlib.suppress(UsageError, ValueError):
        for _, line in _lines(folder / JOURNAL):
            plan = validate(_FirstLine, load_json(line)).sweep
            return sweep_from(plan, JOURNAL, _samples_in(folder))
    return None


def sweep_from(data: object, source: str, samples: SampleFile | None = None) -> Sweep:
    """Raises ValueError if it is damaged."""
    check_format(data, source, SWEEP_FORMAT)
    if samples:
        samples.fill_sweep(data)
    sweep = validate(Sweep, data)
    for case in sweep.cases:
        add_failure(case)
    if sweep.judgement:
        add_methods(sweep.judgement)
    return sweep


def _samples_in(folder: Path) -> SampleFile:
    path = folder / SAMPLES

    def read() -> bytes:
        try:
            return path.read_bytes()
        except OSError as error:
            advice = f"It holds the samples that {JOURNAL} refers to. Restore it."
            raise UsageError(f"cannot read {path}: {error.strerror}. {advice}") from None

    return SampleFile(read)


def _apply(line: _Line, sweep: Sweep, cases: dict[str, CaseResult]) -> None:
    if line.case:
        add_failure(line.case)
        cases[line.case.id] = line.case
    for case_id in line.speedups.keys() & cases.keys():
        cases[case_id].against_baseline = line.speedups[case_id]
    if line.judgement:
        sweep.judgement = line.judgement
        add_methods(sweep.judgement)
    if line.reopened_at:
        sweep.finished_at = sweep.judgement = None
        # What is still left out is listed again at the end.
        left_out = ("budget_ran_out", NO_SPEEDUP)
        sweep.findings = [found for found in sweep.findings if found.kind not in left_out]
    if line.position:
        sweep.position = line.position
    if line.finished_at:
        sweep.finished_at = line.finished_at
    sweep.findings += [finding for finding in line.findings if finding not in sweep.findings]
    sweep.packages |= line.packages


def _lines(path: Path) -> Iterator[tuple[int, bytes]]:
    try:
        with path.open("rb") as file:
            for number, line in enumerate(file, start=1):
                if not line.endswith(b"\n") and not is_whole(line):
                    return  # still being written, or cut off by a crash
                if line.strip():
                    yield number, line
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def _damaged(path: Path, number: int, first: bool) -> UsageError:
    if first:
        return UsageError(f"{path} does not start with a sweep. Restore it, or delete its folder.")
    return UsageError(f"{path}, line {number} is damaged. Delete that line to keep the rest.")
