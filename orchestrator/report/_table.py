"""One kernel's results as a table."""

from collections.abc import Callable
from statistics import median

from rich import box
from rich.table import Table

from orchestrator._results import CaseResult
from orchestrator.plan._shapes import label
from orchestrator.report._text import literal, metric

_METRIC_COLUMNS = {
    "start-up": "startup_us",
    "compile": "compile_s",
    "TFLOP/s": "tflops",
    "GB/s": "gbps",
    "speed-up": "speedup",
    "registers": "registers",
    "spills": "spill_bytes",
}


def place_of(case: CaseResult) -> str:
    return f"{case.backend}@{case.target}" if case.target else case.backend


def kernel_table(cases: list[CaseResult]) -> tuple[str, Table]:
    """The heading takes the shape values that all rows share."""
    first, any_failed = cases[0], any(case.status != "ok" for case in cases)
    shared = {
        key: value
        for key, value in first.shape.items()
        if all(key in case.shape and case.shape[key] == value for case in cases)
    }
    columns: dict[str, Callable[[CaseResult], str]] = {
        "shape": lambda case: _spaced(
            label({k: v for k, v in case.shape.items() if k not in shared})
        ),
        "backend": place_of,
        "variant": lambda case: case.variant,
        "status": lambda case: case.status if any_failed else "",
    }
    labels = len(columns)
    columns |= {"latency": _shown("latency_us"), "spread": _shown_spread}
    columns |= {heading: _shown(name) for heading, name in _METRIC_COLUMNS.items()}
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    cells = []
    for position, (heading, cell) in enumerate(columns.items()):
        texts = [cell(case) for case in cases]
        if any(texts):
            justify = "left" if position < labels else "right"
            table.add_column(heading, justify=justify, overflow="fold")  # type: ignore[arg-type]
            cells.append(texts)
    for case, *row in zip(cases, *cells, strict=True):
        table.add_row(*map(literal, row), style=None if case.status == "ok" else "red")
    return f"{first.kernel}  {_spaced(label(shared))}", table


def _spaced(shape_label: str) -> str:
    return shape_label.replace(",", " ")


def _shown(name: str) -> Callable[[CaseResult], str]:
    return lambda case: metric(name, case.metrics[name]) if name in case.metrics else ""


def _shown_spread(case: CaseResult) -> str:
    return "" if (share := spread(case)) is None else f"{share:.1%}"


def spread(case: CaseResult) -> float | None:
    """The range of the trials' medians, over their median."""
    medians = [median(t.samples["latency_us"]) for t in case.trials if "latency_us" in t.samples]
    return (max(medians) - min(medians)) / median(medians) if len(medians) > 1 else None
