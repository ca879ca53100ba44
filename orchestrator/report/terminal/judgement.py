"""A judgement in the terminal: what needs attention, a count of the rest, and the verdict last."""

from collections import Counter

from rich.cells import cell_len
from rich.console import Console

from orchestrator.model.results import KERNEL_FAULTS, NO_ANSWER
from orchestrator.model.verdicts import STATUS, Comparison, Judgement
from orchestrator.report import wording
from orchestrator.report.text import counted, padded, say, say_details, say_some
from orchestrator_backends.protocol import Shape

_STYLES = {"failure": "bold red", "error": "yellow", "known": "dim"}
_VERDICT_STYLES = {"faster": "green", "fixed": "green", "unclear": "yellow", "missing": "yellow"}
_OUTCOME_STYLES = {"Passed": "bold green", "Failed": "bold red"}
_RIGHT_ALIGNED = ("before", "after", "change")


def print_judgement(console: Console, judgement: Judgement) -> None:
    shown, rest = wording.shortlist(judgement)
    if judgement.has_baseline:
        _print_sides(console, judgement)
    if shown:
        console.print()
        _print_rows(console, judgement, shown)
    if rest and (shown or judgement.has_baseline):
        say(console, f"Not listed: {wording.tally(rest)}.", "dim")
    if how := wording.how_measured(judgement):
        say(console, how, "dim")
    _print_context(console, judgement)
    console.print()
    for note in judgement.notes:
        say(console, note)
    outcome = wording.outcome(judgement)
    say(console, f"{outcome}: {judgement.headline}", _OUTCOME_STYLES.get(outcome, "bold yellow"))


def _print_sides(console: Console, judgement: Judgement) -> None:
    console.print()
    if judgement.kind == "sweep":
        say(console, f"Against {judgement.base.label}", "bold")
        return
    for name, side in (("base", judgement.base), ("head", judgement.head)):
        facts = ", ".join(wording.origin(side))
        say(console, f"{name}: {side.label}{f' ({facts})' if facts else ''}")


def _print_rows(console: Console, judgement: Judgement, rows: list[Comparison]) -> None:
    lines = _aligned(judgement, rows, [row.shape for row in rows])
    if max(map(cell_len, lines)) + len("still failing") > console.width:
        lines = _aligned(judgement, rows, _telling_shapes(judgement, rows))
    reruns: list[str] = []
    # What would settle an unclear row is often the same for many, so it follows them all.
    advice = Counter(wording.first_line(_own_reason(row)) for row in rows if row.word == "unclear")
    for row, line in zip(rows, lines, strict=True):
        consequence = row.consequence(judgement.gate)
        style = _STYLES[consequence] if consequence else _VERDICT_STYLES.get(row.verdict, "")
        has_failed = row.metric == STATUS and row.status in KERNEL_FAULTS + NO_ANSWER
        remark = wording.first_line(_own_reason(row) or wording.why_same(row))
        if has_failed or advice[remark] > 1:
            remark = wording.first_line(row.known_failure)
        said = f"{row.word}: {remark}" if remark else row.word
        say(console, line + said, style)
        if has_failed:
            # A sweep's own table has explained its failures already.
            if judgement.kind != "sweep" and consequence != "known":
                say_details(console, cause=row.reason, rerun=row.rerun)
        elif consequence and row.rerun:
            reruns.append(row.rerun)
    if reruns:
        say(console, f"To measure the worst again: {reruns[0]}")
    for remark, count in advice.items():
        if remark and count > 1:
            say(console, f"unclear ({count} rows): {remark}", "yellow")


def _own_reason(row: Comparison) -> str:
    """A note says, once for all its rows, why stored numbers were judged."""
    return (row.reason or "").removesuffix(row.why_stored or "").removesuffix("; ")


def _aligned(judgement: Judgement, rows: list[Comparison], shapes: list[Shape]) -> list[str]:
    has_pin = wording.has_pin(judgement)
    columns = {
        "name": [f"{row.kernel}/{row.variant}" for row in rows],
        "shape": [wording.spaced(shape) for shape in shapes],
        "place": [row.place for row in rows],
        "metric": [wording.metric_name(row.metric) for row in rows],
        "against": [f"vs {row.against}" if has_pin else "" for row in rows],
        "before": ["" if row.base is None else f"{wording.before(row)} ->" for row in rows],
        "after": [wording.after(row) for row in rows],
        "change": [wording.change(row) for row in rows],
        "interval": [wording.interval(row) for row in rows],
        "method": [wording.method(row) for row in rows],
    }
    lines = [""] * len(rows)
    for name, column in columns.items():
        cells = padded(column, flush_right=name in _RIGHT_ALIGNED)
        if any(cells):
            gutter = " " if name in ("before", "change") else "  "
            lines = [line + cell + gutter for line, cell in zip(lines, cells, strict=True)]
    return lines


def _telling_shapes(judgement: Judgement, rows: list[Comparison]) -> list[Shape]:
    """Without the values that all of a kernel's cases share."""
    shared: dict[str, set[tuple[str, object]]] = {}
    for row in judgement.comparisons:
        shared.setdefault(row.kernel, set(row.shape.items())).intersection_update(row.shape.items())
    return [dict(i for i in row.shape.items() if i not in shared[row.kernel]) for row in rows]


def _print_context(console: Console, judgement: Judgement) -> None:
    warnings = [
        f"warning: {warning} ({ids[0] if len(ids) == 1 else counted(len(ids), 'case')})"
        for warning, ids in wording.warnings_of(judgement.comparisons).items()
    ]
    say_some(console, warnings, "yellow", indent="")
    if judgement.differences:
        say(console, "\nDifferent in the environment:")
        say_some(console, list(map(wording.difference, judgement.differences)))
