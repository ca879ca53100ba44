"""The verdict that still stands for a case, if nothing has changed since a night that gave one."""

import math
from statistics import median

from orchestrator.judge import comparisons
from orchestrator.judge.baselines import Reference
from orchestrator.judge.rules import Rules
from orchestrator.model.metrics import METRICS
from orchestrator.model.summary import PastRow, Point, Reading
from orchestrator.model.verdicts import RECENT, Comparison, OperatorChange


def standing_rows(
    tonight: Point, reference: Reference, nights: list[Point], rules: Rules
) -> list[Comparison]:
    """Empty if the case must be judged afresh. `nights` are its earlier ones, oldest first."""
    night = settling_night(tonight, reference, nights) if tonight.reading.dependencies else None
    if not night:
        return []
    if night is reference.version:
        rows = _same_rows(reference, tonight.reading, rules)
    else:
        rows = _repeated_rows(night, reference, tonight.reading, rules)
    for row in rows:
        row.method, row.base_sweep = "unchanged", reference.version.sweep.sweep_id
        # What disturbed tonight's measurement does not touch a verdict that rests on another.
        row.warnings = [tonight.reading.unchecked] if tonight.reading.unchecked else []
    return rows


def _is_unchanged(night: Point, tonight: Point) -> bool:
    # The first test is cheap, and rules out most of a long history.
    has_same_files = night.reading.dependencies == tonight.reading.dependencies
    return has_same_files and night.identity == tonight.identity


def _same_rows(reference: Reference, case: Reading, rules: Rules) -> list[Comparison]:
    base, rows = reference.version.reading, []
    for metric in reference.metrics:
        if base.values.get(metric) and not comparisons.repeats_latency(metric, base, case):
            row = comparisons.blank_row(case, metric, "same")
            # The version's number stands with its verdict. Tonight's differs by the machine alone.
            row.base = row.head = median(base.values[metric])
            if row.base > 0 and not METRICS[metric].is_count:
                scale = comparisons.Scale.of(metric, [row.base], base, rules.effect(case, metric))
                row.minimum = scale.least / row.base
            rows.append(row)
    return rows


def settling_night(tonight: Point, reference: Reference, nights: list[Point]) -> Point | None:
    """The version itself if nothing has changed since, or else the newest with a clear verdict."""
    if _is_unchanged(reference.version, tonight):
        return reference.version
    for night in reversed(nights):
        if _is_unchanged(night, tonight) and _clear_rows(night, reference):
            return night
    return None


def _repeated_rows(
    night: Point, reference: Reference, case: Reading, rules: Rules
) -> list[Comparison]:
    base, past = reference.version.reading, _clear_rows(night, reference)
    if not all(_is_judged_alike(row, base, case, rules) for row in past):
        return []
    rows = [_repeated(row, base, case, rules) for row in past]
    _add_growths(rows, night.reading)
    return rows


def _clear_rows(night: Point, reference: Reference) -> list[PastRow]:
    """Those against this version, if turns gave them and left nothing open."""
    version = reference.version.sweep.sweep_id
    by_metric = {row.metric: row for row in night.reading.rows if row.base_sweep == version}
    rows = [by_metric[metric] for metric in reference.metrics if metric in by_metric]
    if not rows or any(row.method == "stored" or row.admits_large for row in rows):
        return []
    # The first is the main metric, one that was held back for being slower, or a pin's minor one.
    is_main = rows[0].metric == comparisons.main_metric(night.reading)
    if rows[0].verdict == "unclear" and (is_main or reference.against == RECENT):
        return []
    return rows


def _is_judged_alike(row: PastRow, base: Reading, case: Reading, rules: Rules) -> bool:
    """A verdict that was reached under another minimum effect does not stand."""
    if row.base is None or row.head is None:
        return True
    effect, metric = rules.effect(case, row.metric), METRICS[row.metric]
    least = comparisons.Scale.of(row.metric, [row.base], base, effect).least
    if row.minimum is not None and row.base > 0 and metric.kind != "excess":
        return math.isclose(least / row.base, row.minimum, abs_tol=1e-6)
    # The row does not tell what its minimum was, so ask on which side of tonight's it lies.
    matters = row.head != row.base and abs(row.head - row.base) >= least
    return row.verdict == "unclear" or matters == (row.verdict != "same")


def _repeated(past: PastRow, base: Reading, case: Reading, rules: Rules) -> Comparison:
    """A past row has only its numbers. The readings still say which part they are for."""
    row = past.repeated(case)
    if row.verdict != "same" and METRICS[row.metric].is_count and base.values.get(row.metric):
        again = comparisons.count_row(base, case, row.metric, rules.effect(case, row.metric))
        if (again.base, again.head) == (row.base, row.head):
            row.parts, row.reason = again.parts, again.reason
    return row


def _add_growths(rows: list[Comparison], night: Reading) -> None:
    """What that night's profile found."""
    for metric, base_sweep, reason, operators in night.growths:
        for row in rows:
            if (row.metric, row.base_sweep) == (metric, base_sweep):
                row.reason, row.operators = reason, [OperatorChange(*each) for each in operators]
