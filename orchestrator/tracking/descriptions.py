"""The Markdown that MLflow shows on a run's page. Users' text goes in only as text."""

from collections.abc import Callable, Mapping

from orchestrator.model.metrics import LATENCY
from orchestrator.model.results import CaseResult, Sweep
from orchestrator.model.verdicts import Comparison
from orchestrator.report import wording
from orchestrator.report.markup import code, prose
from orchestrator.report.text import counted, tallied
from orchestrator.tracking.links import AFTER, Links

_MOST_ROWS, _MOST_CULPRITS = 8, 5
# MLflow cuts a tag at 8,000 characters, and a cut could open a code span.
_MOST_CHARS = 7500
_MOST_REMARK_CHARS = 400


def verdict_of(sweep: Sweep) -> tuple[str | None, str]:
    """The outcome, if it was judged, and one sentence."""
    if sweep.judgement and sweep.finished_at:
        return wording.outcome(sweep.judgement), sweep.judgement.headline
    statuses = (case.status.replace("planned", "not run") for case in sweep.cases)
    return None, f"{tallied(statuses)}."


def worst_rows(sweep: Sweep) -> list[Comparison]:
    if not sweep.judgement:
        return []
    rows, others = wording.split(sweep.judgement)
    if sweep.kind == "ab":  # its two sides are worth a look whatever the verdict
        rows += [row for row in others if row.metric == LATENCY]
    # A case's run holds one before and after for each metric: those of its worst row.
    worst: dict[tuple[str, str], Comparison] = {}
    for row in rows:
        worst.setdefault((row.id, row.metric), row)
    return list(worst.values())


def describe_sweep(
    sweep: Sweep,
    links: Links,
    report_run: str | None,
    charts: Callable[[Comparison], Mapping[str, str]],
) -> str:
    """`charts` gives a row's links, by their names."""
    outcome, headline = verdict_of(sweep)
    opening = outcome or ("Not judged" if sweep.finished_at else "Stopped before its end")
    rows = sweep.judgement.comparisons if sweep.judgement else []
    is_compared = any(row.change is not None for row in rows)
    views = {
        "Report": report_run and links.report(report_run),
        "Its cases": links.cases_of(sweep.sweep_id, is_compared),
        "All sweeps": links.view("sweeps"),
    }
    lines = [f"**{opening}:** {prose(headline)} {_linked(views)}", ""]
    if unchecked := [case for case in sweep.cases if case.unchecked]:
        first, count = unchecked[0], counted(len(unchecked), "case")
        why = prose(first.unchecked or "", _MOST_REMARK_CHARS)
        lines += [f"**Not fully checked:** {count}. {code(first.id)}: {why}", ""]
    if rows := worst_rows(sweep):
        shown = [_item(row, charts(row)) for row in rows[:_MOST_ROWS]]
        while len("\n".join(lines + shown)) > _MOST_CHARS:
            shown.pop()
        lines += shown
        if len(rows) > len(shown):
            lines += ["", f"The report has {len(rows) - len(shown)} more."]
    return "\n".join(lines).strip()


def describe_case(
    sweep: Sweep,
    case: CaseResult,
    row: Comparison | None,
    drawn: list[str],
    links: Links,
    run_id: str,
) -> str:
    """`drawn` are the metrics that have a history."""
    views = {}
    if case.status != "ok":
        said = f"**{case.status.replace('_', ' ')}:** {code(wording.first_line(case.reason))}"
    elif row and (row.change is not None or row.parts):
        said = f"**{row.word}:** {_change(row)} against {row.against}"
        if row.base is not None:
            views["side by side"] = links.side_by_side(run_id, row.metric)
    else:
        said = f"**{row.word if row else 'ok'}**"
    if drawn:
        metric = row.metric if row and row.metric in drawn else drawn[0]
        views["over time"] = links.over_time(run_id, metric)
    views["its other runs"] = links.runs_of(case.id)
    views["across chips"] = links.chips(sweep.sweep_id, case)
    # MLflow folds away all but the first four lines.
    paragraphs = [f"{said} · {_linked(views)}"]
    if row and row.head is not None and row.metric in case.metrics:
        own, judged = code(row.metric), code(AFTER + row.metric)
        paragraphs.append(f"The verdict's figure is {judged}. {own} is one median by itself.")
    if row:
        paragraphs += _causes(row)
    if case.unchecked:
        paragraphs.append(f"**Warning:** {prose(case.unchecked, _MOST_REMARK_CHARS)}")
    return "\n\n".join(paragraphs)


def _item(row: Comparison, charts: Mapping[str, str]) -> str:
    """Not a table's row: MLflow draws those with no space between the cells."""
    line = " · ".join(
        filter(None, [f"**{row.word}** {code(row.id)} {_change(row)}", _linked(charts)])
    )
    return "\n    - ".join([f"- {line}", *_causes(row)])


def _change(row: Comparison) -> str:
    change = f"{wording.change(row)} {wording.interval(row)}".strip() or wording.after(row)
    if row.change is not None and row.base is not None:
        change += f", {wording.before(row)} → {wording.after(row)}"
    return f"{wording.metric_name(row.metric)} {change}"


def _causes(row: Comparison) -> list[str]:
    lines = []
    for culprit in row.culprits[:_MOST_CULPRITS]:
        change = wording.change_by(culprit, row)
        share = "" if change is None else f" ({wording.percent(change)})"
        lines.append(f"Commit {code(culprit.label)}{share}")
    if row.cause:
        lines.append(f"Cause: {prose(row.cause, _MOST_REMARK_CHARS)}")
    reason = row.reason or wording.why_same(row)
    if reason and (row.parts or row.can_have_operators or row.verdict == "same"):
        lines.append(prose(reason, _MOST_REMARK_CHARS))
    return lines


def _linked(views: Mapping[str, str | None]) -> str:
    return " · ".join(f"[{name}]({link})" for name, link in views.items() if link)
