"""What `history` finds: the steps of all series, grouped by the sweep in which they appeared."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from orchestrator._summary import Acceptance, Summary
from orchestrator._verdicts import Difference
from orchestrator.judge._change_points import Step
from orchestrator.judge._differences import differences, side_of
from orchestrator.judge._history import Series, acceptance_of, drifts
from orchestrator.judge._past import Point
from orchestrator_backends._wire import Shape


@dataclass
class Accepted:
    who: str
    why: str
    at: float


@dataclass
class Change:
    """One metric of one case. It moved after the sweep `since`, and by the sweep `until`."""

    id: str
    kernel: str
    variant: str
    shape: Shape
    backend: str
    target: str | None
    series: str | None
    metric: str
    verdict: Literal["slower", "faster"]
    base: float
    head: float
    # Head over base, minus 1. None where base is not positive.
    change: float | None
    since: str
    until: str
    accepted: Accepted | None = None


@dataclass
class Moment:
    sweep_id: str
    started_at: float
    # Any of commit and branch.
    origin: dict[str, str]


@dataclass
class Event:
    """`head` is the first sweep at the new levels, and `base` the last with all at the old."""

    base: Moment
    head: Moment
    changes: list[Change]
    differences: list[Difference]


def find_events(
    all_series: Collection[Series], summaries: Sequence[Summary], acceptances: Sequence[Acceptance]
) -> list[Event]:
    """Oldest first."""
    sweeps = {sweep.sweep_id: sweep for sweep in summaries}
    steps = [(series, step) for series in all_series for step in series.steps]
    votes = Counter(series.points[step.index].sweep.sweep_id for series, step in steps)
    groups: dict[str, list[tuple[Point, Point, Change]]] = defaultdict(list)
    for series, step in steps:
        index = _shared_index(series, step, votes)
        unsure = range(step.plausible.start - 1, step.plausible.stop)
        change = _change(series, unsure, step.before, step.after)
        if found := acceptance_of(series, step, acceptances, sweeps):
            change.accepted = Accepted(found.who, found.why, found.at)
        base, head = series.points[index - 1 : index + 1]
        groups[head.sweep.sweep_id].append((base, head, change))
    events = [
        Event(
            _moment(min((base.sweep for base, _, _ in group), key=lambda sweep: sweep.started_at)),
            _moment(sweeps[sweep_id]),
            _worst_first([change for _, _, change in group]),
            differences({head.reading.id: (base, head) for base, head, _ in group}.values()),
        )
        for sweep_id, group in groups.items()
    ]
    return sorted(events, key=lambda event: (event.head.started_at, event.head.sweep_id))


def find_drifts(all_series: Collection[Series]) -> list[Change]:
    return _worst_first([_change(series, *d) for series in all_series for d in drifts(series)])


def _shared_index(series: Series, step: Step, votes: Counter[str]) -> int:
    """Where noise leaves a choice, the sweep in which most others changed."""
    return max(
        step.plausible,
        key=lambda index: (votes[series.points[index].sweep.sweep_id], index == step.index),
    )


def _change(series: Series, span: range, before: float, after: float) -> Change:
    case = series.case
    return Change(
        id=case.id,
        kernel=case.kernel,
        variant=case.variant,
        shape=case.shape,
        backend=case.backend,
        target=case.target,
        series=case.series,
        metric=series.metric,
        verdict="slower" if after > before else "faster",
        base=before,
        head=after,
        change=after / before - 1 if before > 0 else None,
        since=series.points[span[0]].sweep.sweep_id,
        until=series.points[span[-1]].sweep.sweep_id,
    )


def _moment(sweep: Summary) -> Moment:
    origin = {key: value for key, value in side_of(sweep).origin.items() if key != "dirty"}
    return Moment(sweep.sweep_id, sweep.started_at, origin)


def _worst_first(changes: list[Change]) -> list[Change]:
    def rank(row: Change) -> tuple[bool, bool, bool, float]:
        size = float("inf") if row.change is None else abs(row.change)
        return row.verdict != "slower", bool(row.accepted), row.metric != "latency_us", -size

    return sorted(changes, key=rank)
