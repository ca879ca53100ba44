"""What `history` found, in the terminal and as JSON."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from rich.console import Console

from orchestrator.judge.change_points import FEWEST_VALUES
from orchestrator.judge.history import Change, Event, Moment, Searched, Series
from orchestrator.judge.judged_levels import JudgedLevel, at_latest_verdict, judged_levels
from orchestrator.model.summary import Reading, Summary
from orchestrator.model.units import format_metric
from orchestrator.report.json_document import print_document
from orchestrator.report.text import aligned, counted, say, say_rest, say_some, tallied, utc
from orchestrator.report.wording import difference, first_line, metric_name, spaced

_MOST_EVENTS, _MOST_ROWS = 20, 10
_MOST_CHARTS, _CHART_SWEEPS = 12, 30
_BARS = "▁▂▃▄▅▆▇█"


@dataclass
class History:
    sweeps: list[Summary]
    # How many sweeps, for each reason.
    left_out: Counter[str]
    series: list[Searched]
    # Those that are `charted`.
    charts: list[Series]
    events: list[Event]
    drifts: list[Change]
    warnings: list[str]


def print_history_json(history: History) -> None:
    print_document(
        sweeps=len(history.sweeps),
        left_out=history.left_out.total(),
        series=len(history.series),
        too_short=sum(not series.is_long_enough for series in history.series),
        events=history.events,
        drifts=history.drifts,
        notes=list(_notes(history)),
    )


def print_history(console: Console, history: History) -> None:
    _print_charts(console, history.charts)
    older = len(history.events) - _MOST_EVENTS
    if older > 0:
        say(console, f"Changes at {counted(older, 'older sweep')} are left out: see --json.\n")
    for event in history.events[-_MOST_EVENTS:]:
        _print_event(console, event)
    if history.drifts:
        say(console, "Drifted, with no one sweep to blame", "bold")
        _print_changes(console, history.drifts, None)
        console.print()
    for note in _notes(history):
        say(console, note)
    say(console, _headline(history), "bold")


def charted(searched: list[Searched]) -> list[Searched]:
    """All, or else the latencies, if those are few enough."""
    latencies = [series for series in searched if series.metric == "latency_us"]
    return next((few for few in (searched, latencies) if len(few) <= _MOST_CHARTS), [])


def _print_charts(console: Console, shown: list[Series]) -> None:
    """For a narrow choice of cases, the judged level of each night."""
    if not shown:
        return
    rows = []
    for series in shown:
        levels = at_latest_verdict(judged_levels(series.points, series.metric), series.metric)
        del levels[:-_CHART_SWEEPS]
        values = [level.value for level in levels]
        low, high, last = (
            format_metric(series.metric, v) for v in (min(values), max(values), values[-1])
        )
        chart = _chart(values, series) if console.encoding.startswith("utf") else ""
        span = f"({low} to {high})" if low != high else ""
        rows.append([*_name(series.case, series.metric), chart, f"last {last}", span])
        rows[-1] += [f"{_night(levels[0])} to {_night(levels[-1])}", " ".join(series.settings)]
    for line in aligned(rows):
        say(console, line)
    console.print()


def _night(level: JudgedLevel) -> str:
    return f"{utc(level.started_at)[:10]} {(level.commit or '')[:10]}".rstrip()


def _chart(values: list[float], series: Series) -> str:
    """A change that only just matters is two bars high, so that a steady series looks flat."""
    low = min(values)
    least = max(series.minimum.relative * abs(low), series.minimum.absolute)
    span = max(max(values) - low, 3.5 * least) or 1.0
    return "".join(_BARS[round((value - low) / span * (len(_BARS) - 1))] for value in values)


def _print_event(console: Console, event: Event) -> None:
    tally = tallied(change.verdict for change in event.changes)
    say(console, f"{utc(event.head.started_at)}: {tally}", "bold")
    _print_changes(console, event.changes, event)
    for label in dict.fromkeys(label for change in event.changes for label in change.culprits):
        say(console, f"    culprit: {first_line(label)}", "bold")
    say(console, f"    sweep: {event.base.sweep_id} -> {event.head.sweep_id}")
    before, after = _commit(event.base), _commit(event.head)
    if before or after:
        moved = f"{before or '(unknown)'} -> {after or '(unknown)'}"
        if before == after:
            moved = f"{after} on both sides"
        say(console, f"    commit: {moved}")
    say_some(console, list(map(difference, event.differences)))
    if not event.differences:
        say(console, "    no package, setting or node differs", "dim")
    console.print()


def _print_changes(console: Console, changes: list[Change], event: Event | None) -> None:
    shown = changes[:_MOST_ROWS]
    rows = [
        [
            *_name(row, row.metric),
            f"{format_metric(row.metric, row.base)} -> {format_metric(row.metric, row.head)}",
            "" if row.change is None else f"{row.change:+.1%}",
            f"{row.verdict} in turns" if row.method == "paired" else row.verdict,
            f"with {' '.join(row.settings)}" if row.settings else "",
        ]
        for row in shown
    ]
    for row, line in zip(shown, aligned(rows), strict=True):
        style = "red" if row.verdict == "slower" else "green"
        if row.accepted:
            style = "dim"
            line += f", accepted by {first_line(row.accepted.who)}: {first_line(row.accepted.why)}"
        say(console, f"  {line}", style)
        if not event or (row.since, row.until) != (event.base.sweep_id, event.head.sweep_id):
            say(console, f"      somewhere between sweeps {row.since} and {row.until}", "dim")
    say_rest(console, len(changes) - len(shown), "  ")


def _name(case: Change | Reading, name: str) -> list[str]:
    return [f"{case.kernel}/{case.variant}", spaced(case.shape), case.place, metric_name(name)]


def _commit(moment: Moment) -> str:
    return moment.origin.get("commit", "")[:10]


def _notes(history: History) -> Iterator[str]:
    yield from history.warnings
    for why, count in history.left_out.most_common():
        yield f"{counted(count, 'sweep')} left out: {why}."
    versions = Counter(case for case, _ in {(s.case_id, s.series) for s in history.series})
    split = sum(count > 1 for count in versions.values())
    if split:
        yield (
            f"The device, timer or inputs changed for {counted(split, 'case')}: "
            "results on either side of that are not compared."
        )
    if (choices := len({sweep.settings for sweep in history.sweeps})) > 1:
        yield f"The sweeps ran with {choices} sets of overrides, and each has series of its own."
    short = sum(not series.is_long_enough for series in history.series)
    if 0 < short < len(history.series):
        yield f"{short} series had too few sweeps to search: a timing needs {FEWEST_VALUES}."
    current = (s for s in history.series if s.last_sweep == history.sweeps[-1].sweep_id)
    fresh = {series.case_id for series in current if series.has_fresh_alarm}
    if fresh:
        which = min(fresh) if len(fresh) == 1 else counted(len(fresh), "case")
        yield f"Slower in the latest sweep, but too recently to be a new level here: {which}."


def _headline(history: History) -> str:
    sweeps = counted(len(history.sweeps), "sweep")
    if not history.sweeps:
        return "No history yet. It is made of finished sweeps of committed code."
    if not history.series:
        return f"No history yet: in {sweeps}, no chosen case has a value for these metrics."
    searched = sum(series.is_long_enough for series in history.series)
    if not searched:
        longest = counted(max(series.length for series in history.series), "sweep")
        return (
            f"Too little history: the longest series has {longest}, and a change point needs "
            f"{FEWEST_VALUES}. `compare` judges any two."
        )
    changes = [change for event in history.events for change in event.changes]
    found = "No change points"
    if changes:
        slower = [change for change in changes if change.verdict == "slower"]
        accepted = sum(change.accepted is not None for change in slower)
        found = (
            f"{counted(len(changes), 'change point')} ({len(slower)} slower"
            f"{f', {accepted} of them accepted' if accepted else ''})"
        )
    drifts = f" and {counted(len(history.drifts), 'drift')}" if history.drifts else ""
    return f"{found}{drifts} in {searched} series over {sweeps}."
