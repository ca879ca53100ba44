"""What changed in one case's environment since it was last good."""

from orchestrator._errors import UsageError
from orchestrator._results import Sweep
from orchestrator._summary import Summary
from orchestrator._verdicts import Comparison, Difference
from orchestrator.judge._differences import differences
from orchestrator.judge._past import Past, Point
from orchestrator.run._second_look import PINNED
from orchestrator.store._archive import Archive


def changes_since_good(
    archive: Archive, sweep: Sweep, regressions: list[Comparison], main_branches: list[str]
) -> list[Difference]:
    """A judgement's own differences are those of all its cases, on every backend."""
    if not regressions:
        return []
    head = archive.resolve(sweep.sweep_id)
    past = Past(head, archive.summaries(), archive.acceptances(), main_branches)
    row = min(regressions, key=lambda row: row.against == "baseline")
    case = head.readings[row.id]
    candidates: list[Summary | None]
    if row.verdict == "broken":
        candidates = [*reversed(past.sweeps), _pinned_for(archive, head)]
    elif row.against == "baseline":
        candidates = [_pinned_for(archive, head)]
    else:
        candidates = [level[-1].sweep for level in past.levels(case, row.metric)[-1:]]
    for earlier in filter(None, candidates):
        if (reading := earlier.readings.get(case.id)) and reading.status == "ok":
            return differences([(Point(earlier, reading), Point(head, case))])
    return []


def _pinned_for(archive: Archive, head: Summary) -> Summary | None:
    """None if the pin has moved since, for the sweep was then judged against another."""
    pin = archive.pins().get(PINNED)
    try:
        return archive.resolve(PINNED) if pin and pin.at <= head.started_at else None
    except UsageError:
        return None
