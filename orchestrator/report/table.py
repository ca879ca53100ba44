"""Sweeps as one flat table, a row for each case. The CSV file and the DataFrames both show it."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any

from orchestrator.model.case_id import CaseId
from orchestrator.model.results import CaseResult, Sweep
from orchestrator.model.verdicts import Comparison
from orchestrator.report.text import printable
from orchestrator.report.wording import rows_by_case, why_same

# The columns that every table has: before the shape, before the metrics, and after them.
_NAMES: dict[str, type] = {
    "date": datetime,
    **dict.fromkeys(("sweep_id", "id", "kernel", "variant", "backend", "target"), str),
}
_VERDICT: dict[str, type] = {
    **dict.fromkeys(("status", "verdict", "verdict_metric", "method"), str),
    **dict.fromkeys(("change", "change_low", "change_high", "base_value", "head_value"), float),
}
_CONTEXT: dict[str, type] = {
    **dict.fromkeys(("against", "base_sweep", "first_bad", "cause", "reason", "findings"), str),
    **dict.fromkeys(("node", "device", "series", "commit", "branch", "sweep_kind"), str),
    **dict.fromkeys(("dirty", "experiment", "finished"), bool),
}
_FIXED = {*_NAMES, *_VERDICT, *_CONTEXT}
_INT64 = range(-(2**63), 2**63)


@dataclass(frozen=True)
class Column:
    # str, float, int, bool or datetime; or object, if its values are of several types.
    kind: type
    # None where a row has no value.
    values: list[Any]


@dataclass(frozen=True)
class _Row:
    fixed: dict[str, Any]
    shape: Mapping[str, Any]
    params: Mapping[str, Any]
    metrics: Mapping[str, float]


def flatten(sweeps: Iterable[Sweep]) -> dict[str, Column]:
    """By name. A metric or shape key whose name is taken becomes `metric.NAME` or `shape.KEY`."""
    rows = [row for sweep in sweeps for row in _rows(sweep)]

    def fixed(kinds: Mapping[str, type]) -> dict[str, Column]:
        return {
            name: Column(kind, [_cell(row.fixed.get(name)) for row in rows])
            for name, kind in kinds.items()
        }

    metrics = {}
    for name, values in _by_key([row.metrics for row in rows]).items():
        is_taken = name in _FIXED or name.startswith(("metric.", "shape.", "params."))
        metrics[f"metric.{name}" if is_taken else name] = Column(float, values)
    axes = {}
    for key, values in _by_key([row.shape for row in rows]).items():
        if key == "mode" and {"backward", "full"} & set(values):
            # A forward case has no mode in its shape, and grouping would drop its row.
            values = [value or "forward" for value in values]
        axes[f"shape.{key}" if key in _FIXED or key in metrics else key] = _typed(values)
    for key, values in _by_key([row.params for row in rows]).items():
        axes[f"params.{key}"] = _typed(values)
    return fixed(_NAMES) | axes | fixed(_VERDICT) | metrics | fixed(_CONTEXT)


def _rows(sweep: Sweep) -> Iterator[_Row]:
    of_sweep = _sweep_cells(sweep)
    worst = {case_id: rows[0] for case_id, rows in rows_by_case(sweep.judgement).items()}
    for case in sweep.cases:
        cells = of_sweep | _verdict_cells(worst.pop(case.id, None), sweep)
        cells |= _name_cells(case) | _result_cells(case, cells.get("reason"))
        yield _Row(cells, case.shape, case.params, case.metrics)
    for row in worst.values():  # only the base has these, and a verdict must not hide them
        yield _Row(of_sweep | _verdict_cells(row, sweep) | _name_cells(row), row.shape, {}, {})


def _sweep_cells(sweep: Sweep) -> dict[str, Any]:
    environment = sweep.environment
    side = environment.get("side")
    return {
        "date": datetime.fromtimestamp(int(sweep.started_at), timezone.utc),
        "sweep_id": sweep.sweep_id,
        "commit": environment.get("git_commit"),
        "branch": environment.get("git_branch"),
        "sweep_kind": f"{sweep.kind} {side}" if side else sweep.kind,
        "dirty": environment.get("git_dirty") == "true",
        "experiment": sweep.experiment,
        "finished": bool(sweep.finished_at),
    }


def _name_cells(case: CaseId) -> dict[str, Any]:
    return {name: value for name, value in case.id_fields().items() if name in _NAMES}


def _result_cells(case: CaseResult, verdict_reason: str | None) -> dict[str, Any]:
    return {
        "status": case.status,
        "reason": case.reason or verdict_reason,
        "findings": ",".join(finding.kind for finding in case.findings) or None,
        "node": case.node,
        "device": case.environment.get("device"),
        "series": case.series,
    }


def _verdict_cells(row: Comparison | None, sweep: Sweep) -> dict[str, Any]:
    if not row or not sweep.judgement:
        return {}
    has_one_base = sweep.judgement.kind != "sweep"
    return {
        "verdict": row.word,
        "verdict_metric": row.metric,
        "method": row.method,
        "change": row.change,
        "change_low": row.low,
        "change_high": row.high,
        "base_value": row.base,
        "head_value": row.head,
        "against": row.against,
        "base_sweep": sweep.judgement.base.sweep_id if has_one_base else row.base_sweep,
        "first_bad": row.first_bad,
        "cause": row.cause,
        "reason": row.reason or why_same(row),
    }


def _by_key(mappings: list[Mapping[str, Any]]) -> dict[str, list[Any]]:
    keys = sorted({key for mapping in mappings for key in mapping})
    return {printable(key): [_cell(mapping.get(key)) for mapping in mappings] for key in keys}


def _cell(value: Any) -> Any:
    """A list becomes its JSON, which fits one cell and can be grouped by."""
    if isinstance(value, list | tuple | dict):
        value = json.dumps(value, ensure_ascii=False)
    return printable(value) if isinstance(value, str) else value


def _typed(values: list[Any]) -> Column:
    kinds = {type(value) for value in values if value is not None}
    if any(type(value) is int and value not in _INT64 for value in values):
        return Column(object, values)
    if kinds == {int, float}:
        return Column(float, values)
    return Column(kinds.pop() if len(kinds) == 1 else object, values)
