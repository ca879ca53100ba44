"""A judgement as a pull request's comment, to be read in thirty seconds."""

from collections import Counter
from collections.abc import Iterable

from orchestrator.model.metrics import LATENCY
from orchestrator.model.results import Sweep
from orchestrator.model.verdicts import STATUS, Comparison, Judgement
from orchestrator.report import wording
from orchestrator.report.markup import block, code, prose, table_row
from orchestrator.report.text import counted, printable, tallied
from orchestrator_backends.common.vendors import bundled_vendors

# Bytes for each part. GitHub refuses a comment of over 65,536 characters; these and what is fixed
# leave a workflow room to add a few lines.
_ATTENTION, _CAUSES, _NOTES, _ENVIRONMENT, _STEPS, _FOLDED = 18000, 8000, 4000, 5000, 4000, 14000
_MOST_CAUSES = 5
_MOST_CAUSE_LINES, _MOST_CAUSE_CHARS = 12, 1500
_MOST_RERUNS = 3
_MOST_DEVICES = 6
_SIGNS = {"Passed": "✅", "Failed": "❌"}


def markdown(judgement: Judgement, sweep: Sweep) -> str:
    attention, rest = wording.shortlist(judgement)
    rest += [row for row in attention if not _is_news(row, judgement)]
    attention = [row for row in attention if _is_news(row, judgement)]
    outcome = wording.outcome(judgement)
    parts = [
        f"### {_SIGNS.get(outcome, '⚠️')} {outcome}: {prose(judgement.headline)}",
        _table(judgement, attention, _ATTENTION),
        _notes(judgement),
        _causes(judgement, attention),
        _folded(judgement, rest, has_attention=bool(attention)),
        _compared(judgement, sweep),
        _differences(judgement),
        _next_steps(judgement, sweep, attention),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _is_news(row: Comparison, judgement: Judgement) -> bool:
    is_notable = row.verdict == "unclear" or bool(row.parts)
    return is_notable or wording.needs_attention(row, judgement.gate)


def _table(judgement: Judgement, rows: list[Comparison], budget: int) -> str:
    if not rows:
        return ""
    has_pin = wording.has_pin(judgement)

    def line(row: Comparison) -> str:
        word, metric = row.word, prose(wording.metric_name(row.metric))
        name = code(f"{row.kernel}/{row.variant}", 120)
        if why := wording.why_same(row):
            word += f": {why}"
        if has_pin:
            metric += f" against {row.against}"
        if method := wording.method(row):
            metric += f" ({method})"
        cells = [
            f"**{word}**" if row.is_decisive(judgement.gate) else word,
            f"{name} {code(wording.spaced(row.shape), 160)}",
            code(row.place, 60),
            metric,
        ]
        numbers = (
            wording.before(row),
            wording.after(row),
            wording.change(row),
            wording.interval(row),
        )
        return table_row(cells + [text.replace(" ", "&nbsp;") for text in numbers])

    heading = "| Verdict | Case | Backend | Metric | Before | After | Change | Interval (%) |"
    body = _within(map(line, rows), len(rows), budget)
    return f"{heading}\n|---|---|---|---|--:|--:|--:|---|\n{body}"


def _notes(judgement: Judgement) -> str:
    notes = [prose(note) for note in judgement.notes]
    for warning, ids in wording.warnings_of(judgement.comparisons).items():
        about = code(ids[0]) if len(ids) == 1 else counted(len(ids), "case")
        notes.append(f"**Warning** for {about}: {prose(warning)}")
    return _within((f"- {note}" for note in notes), len(notes), _NOTES)


def _causes(judgement: Judgement, rows: list[Comparison]) -> str:
    """Why each failed, or what would settle it. Rows with one reason share it."""
    groups: dict[tuple[str, str, bool], dict[str, None]] = {}
    for row in rows:
        if reason := wording.remark(row):
            is_log = row.metric == STATUS and not row.known_failure and row.status is not None
            groups.setdefault((row.word, reason, is_log), {})[row.id] = None
    causes = []
    for (word, reason, is_log), ids in list(groups.items())[:_MOST_CAUSES]:
        others = f" and {len(ids) - 1} more" if len(ids) > 1 else ""
        excerpt = "\n".join(reason.splitlines()[:_MOST_CAUSE_LINES])[:_MOST_CAUSE_CHARS]
        said = f"\n{block(excerpt)}" if is_log else f" {prose(reason)}"
        causes.append(f"**{word.capitalize()}**, {code(next(iter(ids)))}{others}:{said}\n")
    return _within(causes, len(groups), _CAUSES).rstrip()


def _folded(judgement: Judgement, rows: list[Comparison], has_attention: bool) -> str:
    if not rows:
        return ""
    words = Counter(row.word for row in rows)
    summary = ", ".join(f"{count} {word}" for word, count in words.items())
    title = counted(len(rows), "other row" if has_attention else "row")
    # When not all fit, a steady latency says more than an unclear start-up time.
    rows = sorted(
        rows,
        key=lambda r: (not wording.needs_attention(r, judgement.gate), r.metric != LATENCY),
    )
    table = _table(judgement, rows, _FOLDED)
    return f"<details><summary>{title}: {summary}</summary>\n\n{table}\n\n</details>"


def _compared(judgement: Judgement, sweep: Sweep) -> str:
    lines = ["**What was compared**"]
    for name, side in (("Before", judgement.base), ("After", judgement.head)):
        facts = code(", ".join(wording.origin(side)))
        if name == "After" or judgement.has_baseline:
            lines.append(f"- {name}: {prose(side.label, 200)}{f' ({facts})' if facts else ''}")
    if how := wording.how_measured(judgement):
        lines.append(f"- {how}")
    devices = sorted({_device(case.environment) for case in sweep.cases} - {""})
    if devices:
        more = f" and {len(devices) - _MOST_DEVICES} more" if len(devices) > _MOST_DEVICES else ""
        lines.append(f"- On: {', '.join(code(d, 120) for d in devices[:_MOST_DEVICES])}{more}")
    others = [case.status for case in sweep.cases if case.status != "ok"]
    measured = f"{len(sweep.cases) - len(others)} of {counted(len(sweep.cases), 'case')} measured"
    lines.append(f"- {measured}, {tallied(others)}" if others else f"- {measured}")
    return "\n".join(lines)


def _device(environment: dict[str, str]) -> str:
    tools = ["torch", "torch_xla", "triton"]
    for vendor in bundled_vendors():
        tools += vendor.reported_versions
    versions = [f"{tool} {environment[tool]}" for tool in tools if tool in environment]
    return ", ".join([environment["device"], *versions]) if "device" in environment else ""


def _differences(judgement: Judgement) -> str:
    found = judgement.differences
    if not found:
        return "Nothing differed in the recorded environment." if judgement.has_baseline else ""
    lines = (
        table_row([code(d.key, 100), *(code(v or "", 160) or "none" for v in (d.base, d.head))])
        for d in found
    )
    heading = "| Different in the environment | Before | After |\n|---|---|---|"
    return f"{heading}\n{_within(lines, len(found), _ENVIRONMENT)}"


def _next_steps(judgement: Judgement, sweep: Sweep, rows: list[Comparison]) -> str:
    decisive = [row for row in rows if row.is_decisive(judgement.gate)]
    if not decisive:
        return ""
    reruns = dict.fromkeys(printable(row.rerun) for row in decisive if row.rerun)
    # A command that is cut short would do something else, so a long one is left out.
    lines = [line for line in reruns if len(line.encode()) < _STEPS // _MOST_RERUNS][:_MOST_RERUNS]
    if lines:
        lines.insert(0, "# Measure the worst again")
    if judgement.kind != "compare":
        lines += ["# See profiles, logs and history"]
        lines += [f"orchestrator report {sweep.sweep_id} --html report.html"]
    if judgement.kind == "sweep" and any(row.verdict == "slower" for row in decisive):
        lines += ["# Accept a deliberate trade-off"]
        lines += [f"orchestrator accept {sweep.sweep_id} --why 'THE REASON'"]
    return "**Next steps**\n" + block("\n".join(lines), "sh") if lines else ""


def _within(lines: Iterable[str], count: int, budget: int) -> str:
    kept = []
    for line in lines:
        budget -= len(line.encode()) + 1
        if budget < 0:
            break
        kept.append(line)
    if len(kept) < count:
        kept.append(f"\n{count - len(kept)} more are in `--json` and `--html`.")
    return "\n".join(kept)
