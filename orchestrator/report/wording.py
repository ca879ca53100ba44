"""What every view of a judgement agrees on: which rows it shows, their order and their wording."""

import math
from collections import Counter
from collections.abc import Iterable

from orchestrator.judge.comparisons import INTERVAL_ALPHA
from orchestrator.model.case_id import spelt
from orchestrator.model.metrics import COMPILE, LATENCY, METRICS
from orchestrator.model.results import BUSY, CaseResult
from orchestrator.model.units import format_metric
from orchestrator.model.verdicts import (
    STATUS,
    VERDICTS,
    Comparison,
    Consequence,
    Culprit,
    Difference,
    Judgement,
    Side,
)
from orchestrator_backends.protocol import Finding, Shape

_CONSEQUENCES: tuple[Consequence | None, ...] = ("failure", "error", None, "known")
_SHORT_COMMIT = 10
_FEW_CASES = 12
_NEARLY_ALL = 0.8
# Rows shown for each verdict, so that many of one do not hide another.
_MOST_FAILURES, _MOST_OTHERS = 20, 6


def has_pin(judgement: Judgement) -> bool:
    """Then each row must say what it was held against."""
    return any(row.against == "baseline" for row in judgement.comparisons)


def outcome(judgement: Judgement) -> str:
    """Exit code 0 is not called a pass where little or nothing was found out."""
    if judgement.exit_code:
        return "Failed" if judgement.exit_code == 1 else "No full answer"
    if not judgement.has_baseline:
        return "No baseline"
    main = _main_metrics(judgement)
    leading = (row for row in judgement.comparisons if row.metric in (main[row.id], STATUS))
    unanswered = {row.id for row in leading if row.verdict in ("unclear", "missing")}
    return "Inconclusive" if 2 * len(unanswered) > len(main) else "Passed"


def remark(row: Comparison) -> str | None:
    """A known failure's link says more than its log, until it is fixed."""
    if row.known_failure and row.verdict != "fixed":
        return row.known_failure
    return row.reason or why_same(row)


def why_same(row: Comparison) -> str | None:
    """A change can be large as a share, and still too small to matter."""
    if row.verdict != "same" or not (row.change and row.minimum and row.base):
        return None
    if row.metric not in METRICS or abs(row.change) <= METRICS[row.metric].minimum.relative:
        return None
    return f"under the minimum effect of {format_metric(row.metric, row.minimum * row.base)}"


def needs_attention(row: Comparison, gate: bool) -> bool:
    """Start-up and compile times are often unclear: those are counted unless they stop a gate."""
    if row.consequence(gate):
        return True
    if row.verdict == "unclear":
        return row.metric in (LATENCY, STATUS)
    return row.verdict not in ("same", "new")


def worst_first(judgement: Judgement) -> list[Comparison]:
    def rank(row: Comparison) -> tuple[int, int, bool, float]:
        size = row.high if row.verdict == "unclear" else row.change
        return (
            _CONSEQUENCES.index(row.consequence(judgement.gate)),
            VERDICTS.index(row.verdict),
            row.metric != LATENCY,
            -abs(size or 0.0),
        )

    return sorted(judgement.comparisons, key=rank)


def _main_metrics(judgement: Judgement) -> dict[str, str]:
    """By case: latency, or compile time where that is all that is timed."""
    timed = {row.id for row in judgement.comparisons if row.metric == LATENCY}
    return {row.id: LATENCY if row.id in timed else COMPILE for row in judgement.comparisons}


def split(judgement: Judgement) -> tuple[list[Comparison], list[Comparison]]:
    """The rows that need attention, and the others. Both are worst first."""
    rows, gate = worst_first(judgement), judgement.gate
    return (
        [row for row in rows if needs_attention(row, gate)],
        [row for row in rows if not needs_attention(row, gate)],
    )


def rows_by_case(judgement: Judgement | None) -> dict[str, list[Comparison]]:
    """Worst first, but an unclear start-up time or the like comes after the latency."""
    rows: dict[str, list[Comparison]] = {}
    if judgement:
        stressed, others = split(judgement)
        others.sort(key=lambda row: row.metric not in (LATENCY, STATUS))
        for row in stressed + others:
            rows.setdefault(row.id, []).append(row)
    return rows


def shortlist(judgement: Judgement) -> tuple[list[Comparison], list[Comparison]]:
    """The rows to show, and those to count or fold away. Both are worst first."""
    main = _main_metrics(judgement)
    shown: list[Comparison] = []
    rest: list[Comparison] = []
    counts: Counter[str] = Counter()
    for row in worst_first(judgement):
        is_shown = False
        if len(main) <= _FEW_CASES and row.metric == main[row.id] and row.verdict != "new":
            is_shown = True
        elif row.parts or needs_attention(row, judgement.gate):
            counts[row.word] += 1
            is_failure = row.consequence(judgement.gate) == "failure"
            is_shown = counts[row.word] <= (_MOST_FAILURES if is_failure else _MOST_OTHERS)
        if is_shown:
            shown.append(row)
        else:
            rest.append(row)
    return shown, rest


def metric_name(name: str) -> str:
    return METRICS[name].label if name in METRICS else name


def method(row: Comparison) -> str:
    """How a sweep's row was judged. In `ab` and `compare` all are judged alike."""
    return "" if row.against == "base" or row.metric == STATUS else row.method


def how_measured(judgement: Judgement) -> str:
    """What its rows' numbers rest on, and what their intervals are."""
    main = _main_metrics(judgement)
    rows = [row for row in judgement.comparisons if row.base is not None]
    # The rows of an `ab` that 0.1.0 stored do not give their method.
    methods = {"paired" if judgement.kind == "ab" else row.method for row in rows}
    sentences = []
    if "paired" in methods:
        paired = [row for row in rows if judgement.kind == "ab" or row.method == "paired"]
        counts = {row.head_trials for row in paired if row.metric == main[row.id]} - {0}
        pairs = " to ".join(map(str, sorted({min(counts), max(counts)}))) if counts else "several"
        which = "Both sides" if judgement.kind == "ab" else "Paired rows: both versions"
        sentences.append(
            f"{which} ran in turns on one device, in {pairs} pairs of trials, "
            "so other work on the machine falls on both alike."
        )
    if "stored" in methods:
        which = "The sides" if judgement.kind == "compare" else "Stored rows: the versions"
        sentences.append(f"{which} ran at different times, so day-to-day noise is allowed for.")
    if "unchanged" in methods:
        sentences.append("Unchanged rows: an earlier night's verdict and numbers stand.")
    if any(map(interval, rows)):
        sentences.append(f"Brackets hold the {1 - INTERVAL_ALPHA:.0%} interval of the change.")
    return " ".join(sentences)


def judged_in_turns(judgement: Judgement | None) -> set[str]:
    """The cases whose verdict does not rest on how fast the machine was."""
    if not judgement:
        return set()
    main = _main_metrics(judgement)
    rows = [row for row in judgement.comparisons if row.metric == main[row.id]]
    stored = {row.id for row in rows if row.method == "stored" and judgement.kind != "ab"}
    return {row.id for row in rows} - stored


def findings_of(case: CaseResult, in_turns: set[str]) -> list[Finding]:
    """A busy machine does not weaken turns. Where it left them unclear, the row says so."""
    return [each for each in case.findings if each.kind != BUSY or case.id not in in_turns]


def before(row: Comparison) -> str:
    return "" if row.base is None else format_metric(row.metric, row.base)


def after(row: Comparison) -> str:
    if row.metric == STATUS:
        return "ok" if row.lacks_base else row.status or "absent"
    return "" if row.head is None else format_metric(row.metric, row.head)


def change(row: Comparison) -> str:
    return "" if row.change is None else percent(row.change)


def change_by(culprit: Culprit, row: Comparison) -> float | None:
    """Where one commit explains it all, the row's own figure: the search measured it anew."""
    if not culprit.change or not row.change or row.cause or row.culprits != [culprit]:
        return culprit.change
    if any(step.kind == "check" and (step.size or 0) < 0 for step in row.steps):
        return culprit.change  # a gain hides a part of it
    share = math.log1p(culprit.change) / math.log1p(row.change)
    return row.change if share >= _NEARLY_ALL else culprit.change


def interval(row: Comparison) -> str:
    """Empty for a count, which has no noise."""
    if row.low is None or row.high is None or row.low == row.high:
        return ""
    return f"[{_percent(row.low)}, {_percent(row.high)}]"


def percent(share: float) -> str:
    return f"{_percent(share)}%"


def _percent(share: float) -> str:
    return f"{100 * share:+.{0 if abs(share) >= 0.9995 else 1}f}"


def spaced(shape: Shape) -> str:
    return " ".join(f"{key}={spelt(value)}" for key, value in shape.items())


def first_line(text: str | None, most: int = 200) -> str:
    line = next(iter((text or "").strip().splitlines()), "")
    return line if len(line) <= most else f"{line[:most]}..."


def blame(row: Comparison, culprit: Culprit) -> str:
    """What the commit made of the row's case."""
    if row.metric == STATUS:
        return f"{row.id} broken"
    share = change_by(culprit, row)
    size = "" if share is None else f" by {percent(share).removeprefix('+')}"
    metric = "" if row.metric == LATENCY else f" ({metric_name(row.metric)})"
    return f"{row.id} slower{size}{metric}"


def difference(found: Difference) -> str:
    base, head = (first_line(value) or "(none)" for value in (found.base, found.head))
    return f"{found.key}: {base} -> {head}"


def tally(rows: Iterable[Comparison]) -> str:
    """For example `21 same (latency 18, compile 3), 2 unclear (start-up)`."""
    by_word: dict[str, Counter[str]] = {}
    for row in rows:
        by_word.setdefault(row.word, Counter())[metric_name(row.metric)] += 1
    parts = []
    for word, metrics in by_word.items():
        each = (f"{name} {n}" if len(metrics) > 1 else name for name, n in metrics.most_common())
        which = "" if set(metrics) == {STATUS} else f" ({', '.join(each)})"
        parts.append(f"{metrics.total()} {word}{which}")
    return ", ".join(parts)


def origin(side: Side) -> list[str]:
    """What the label does not already say about where a side came from."""
    facts = [f"sweep {side.sweep_id}"] if side.sweep_id and side.sweep_id not in side.label else []
    for key, value in side.origin.items():
        if key == "dirty":
            if value == "true":
                facts.append("uncommitted changes")
        elif key == "commit":
            facts.append(f"commit {value[:_SHORT_COMMIT]}")
        else:
            facts.append(f"{key}={value}" if key.startswith("env.") else f"{key} {value}")
    return facts


def warnings_of(rows: Iterable[Comparison]) -> dict[str, list[str]]:
    """The ids of the cases that each warning is about."""
    cases: dict[str, dict[str, None]] = {}
    for row in rows:
        for warning in row.warnings:
            cases.setdefault(warning, {})[row.id] = None
    return {warning: list(ids) for warning, ids in cases.items()}
