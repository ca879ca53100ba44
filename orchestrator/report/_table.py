"""One kernel's results as a table, in which no number is ever wrapped or cut."""

from collections.abc import Callable
from statistics import median

from rich.cells import cell_len
from rich.console import Console

from orchestrator._results import CaseResult
from orchestrator.report._rows import spaced
from orchestrator.report._text import metric, padded, say

_LABELS = ("backend", "variant", "status")
# The first to go when the terminal is too narrow.
_EXPENDABLE = ("GB/s", "TFLOP/s", "registers", "spills", "speed-up")


def spread(case: CaseResult) -> float | None:
    """The range of the trials' medians, over their median."""
    medians = [median(t.samples["latency_us"]) for t in case.trials if "latency_us" in t.samples]
    return (max(medians) - min(medians)) / median(medians) if len(medians) > 1 else None


def print_kernel_table(console: Console, cases: list[CaseResult]) -> None:
    """The title has the shape values that all rows share, and a line above each shape the rest."""
    shared = {
        key: value
        for key, value in cases[0].shape.items()
        if all(key in case.shape and case.shape[key] == value for case in cases)
    }
    columns, hidden = _columns(cases), []
    for heading in _EXPENDABLE:
        if heading in columns and cell_len(_line(columns, 0)) > console.width:
            hidden.append(heading)
            del columns[heading]
    rows_by_shape: dict[str, list[int]] = {}
    for row, case in enumerate(cases, start=1):
        own = {key: value for key, value in case.shape.items() if key not in shared}
        rows_by_shape.setdefault(spaced(own), []).append(row)

    say(console, f"\n{cases[0].kernel}  {spaced(shared)}", "bold")
    say(console, _line(columns, 0), "dim")
    for shape, rows in rows_by_shape.items():
        if len(rows_by_shape) > 1:
            say(console, shape or "(as above)", "cyan")
        for row in rows:
            say(console, _line(columns, row), "" if cases[row - 1].status == "ok" else "red")
    if hidden:
        say(console, f"A wider terminal, or --json, also shows {', '.join(hidden)}.", "dim")


def _columns(cases: list[CaseResult]) -> dict[str, list[str]]:
    """Those that have any value: the heading and then each case's cell, padded to one width."""
    any_failed = any(case.status != "ok" for case in cases)
    cells: dict[str, Callable[[CaseResult], str]] = {
        "backend": lambda case: case.place,
        "variant": lambda case: case.variant,
        "status": lambda case: case.status if any_failed else "",
        "latency": _shown("latency_us"),
        "spread": lambda case: "" if (share := spread(case)) is None else f"{share:.1%}",
        "start-up": _shown("startup_us"),
        "compile": _shown("compile_s"),
        "TFLOP/s": _shown("tflops"),
        "GB/s": _shown("gbps"),
        "speed-up": _shown("speedup"),
        "registers": _shown("registers"),
        "spills": _shown("spill_bytes"),
    }
    columns = {}
    for heading, cell in cells.items():
        if any(texts := list(map(cell, cases))):
            columns[heading] = padded([heading, *texts], flush_right=heading not in _LABELS)
    return columns


def _line(columns: dict[str, list[str]], row: int) -> str:
    return "".join(f"  {cells[row]}" for cells in columns.values()).rstrip()


def _shown(name: str) -> Callable[[CaseResult], str]:
    return lambda case: metric(name, case.metrics[name]) if name in case.metrics else ""
