"""A Python profile of any of the three kinds, as `inspect` shows it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from orchestrator.compile_time import _call_graph, _pstats_table
from orchestrator.compile_time._pstats_file import is_pstats_file, read_pstats_file
from orchestrator.compile_time._speedscope import is_speedscope, read_speedscope
from orchestrator_backends._files import open_text
from orchestrator_backends._wire import Finding, Inspection, Table
from orchestrator_backends.compile_time._breakdown import Breakdown, finding, tables

KIND = "python_profile"
_SAMPLE_CHARS = 2**20
_TITLES = {"stages": "By stage", "packages": "By package", "functions": "By function"}
_TITLES_BY_SOURCE = {
    "cProfile": {"stages": "By stage, estimated from the callers"},
    "table": {"packages": "By package, own time only"},
}
_NEXT_STEP = (
    "Call it less often, or cache its results. `--base FILE` shows what grew since another."
)


@dataclass(frozen=True)
class PythonProfile:
    breakdown: Breakdown
    # `samples`, `cProfile` or `table`. Each has its own overhead and its own blind spots.
    source: str


def read_python_profile(
    path: Path, renamed: Mapping[str, str] | None = None
) -> PythonProfile | None:
    """None if the file is of another kind. `renamed` gives other names to its source files."""
    renamed = renamed or {}
    if is_pstats_file(path):
        return PythonProfile(_call_graph.break_down(*read_pstats_file(path, renamed)), "cProfile")
    with open_text(path) as text:
        sample = text.read(_SAMPLE_CHARS)
    if is_speedscope(sample):
        return PythonProfile(read_speedscope(path, renamed), "samples")
    if _pstats_table.is_pstats_table(sample):
        rows, total_s = _pstats_table.read_pstats_table(path, renamed)
        return PythonProfile(_pstats_table.break_down(rows, total_s), "table")
    return None


def inspect_profile(profile: PythonProfile) -> Inspection:
    breakdown = profile.breakdown
    if not breakdown.total_s:
        return Inspection(KIND, "profiler_error", "the profile holds no time. Record it again.")
    is_table = profile.source == "table"
    titles = _TITLES | _TITLES_BY_SOURCE.get(profile.source, {})
    return Inspection(
        KIND,
        "ok",
        metrics={"total_s": breakdown.total_s},
        findings=[_of_table(breakdown) if is_table else finding(breakdown, _NEXT_STEP)],
        tables={name: Table(titles[name], rows) for name, rows in tables(breakdown).items()},
    )


def _of_table(breakdown: Breakdown) -> Finding:
    total_s, calls = breakdown.total_s, _pstats_table.telling_calls(breakdown)
    next_step = "Give the file that cProfile writes (-o FILE) to see its callers and stages too."
    if not calls:
        return finding(breakdown, next_step)
    shares = [min(entry.seconds / total_s, 1.0) for _, entry in calls]
    places = [
        f"spent {name}"
        if entry.function == _call_graph.WAIT
        else f"in {name}, under {entry.function}"
        for name, entry in calls
    ]
    message = f"{shares[0]:.0%} of this profile is {places[0]}"
    if len(calls) > 1:
        message += f". Within or beside that, {shares[1]:.0%} is {places[1]}"
    package, entry = calls[0]
    evidence = {"package": package, "time_s": entry.seconds, "share": shares[0], "total_s": total_s}
    return Finding("compile_profile", message, next_step, evidence)
