"""What changed for one case: its environment since it was last good, and its code since."""

from orchestrator._errors import UsageError
from orchestrator._results import Sweep
from orchestrator._summary import Summary
from orchestrator._verdicts import PINNED, Comparison, Difference
from orchestrator.judge._differences import differences
from orchestrator.judge._past import Past, Point
from orchestrator.judge._sweep import last_good
from orchestrator.run._provenance import provenance
from orchestrator.store._archive import Archive


def changes_since_good(
    archive: Archive, sweep: Sweep, regressions: list[Comparison], main_branches: list[str]
) -> list[Difference]:
    """A judgement's own differences are those of all its cases, on every backend."""
    if not regressions:
        return []
    head = archive.resolve(sweep.sweep_id)
    past = Past(head, archive.summaries(), archive.acceptances(), main_branches)
    case = head.readings[regressions[0].id]
    good = last_good(case, regressions, past, _pinned_for(archive, head))
    return differences([(good, Point(head, case))]) if good else []


def code_since(sweep: Sweep) -> list[str]:
    then, now = sweep.environment.get("git_commit"), provenance().get("git_commit")
    if then and then != now:
        return [f"The sweep ran at commit {then[:10]}, but the sources are those here now."]
    return []


def _pinned_for(archive: Archive, head: Summary) -> Summary | None:
    """None if the pin has moved since, for the sweep was then judged against another."""
    pin = archive.pins().get(PINNED)
    try:
        return archive.resolve(PINNED) if pin and pin.at <= head.started_at else None
    except UsageError:
        return None
