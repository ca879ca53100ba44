"""What a sweep has to tell."""

import hashlib
import re
from collections import Counter
from dataclasses import dataclass

from orchestrator._results import KERNEL_FAULTS, NO_ANSWER, Sweep, lacks_a_measurement
from orchestrator._verdicts import STATUS, Comparison
from orchestrator.report import _rows

NOTHING_RAN, BROKEN, SLOWER, NO_RESULT = "nothing ran", "broken", "slower", "without a result"
RAN = ("ok", *KERNEL_FAULTS)
_COMMONEST_CAUSES = 3


@dataclass(frozen=True)
class Item:
    kind: str
    # A case's id, or for NOTHING_RAN the suite.
    subject: str
    text: str
    row: Comparison | None = None

    @property
    def metric(self) -> str:
        return self.row.metric if self.row else STATUS

    @property
    def topic(self) -> str:
        key = f"{self.kind}\n{self.subject}\n{self.metric}".encode(errors="replace")
        return hashlib.sha256(key).hexdigest()[:16]


def suite_of(command: str) -> str:
    """Suites may share a webhook, and one that runs says nothing about one that does not."""
    return "".join(re.findall(r"(?<![\w.])suite=['\"]*([^\s'\"]+)", command)[-1:])


def could_not_run(command: str, error: str) -> Item:
    return Item(NOTHING_RAN, suite_of(command), error)


def items_of(sweep: Sweep) -> list[Item]:
    """Worst first."""
    if not any(case.status in RAN for case in sweep.cases):
        causes = Counter(_with_cause(case.status, case.reason) for case in sweep.cases)
        lines = [f"{n} {cause}" for cause, n in causes.most_common(_COMMONEST_CAUSES)]
        return [could_not_run(sweep.command, "\n".join(lines))]
    rows = _rows.worst_first(sweep.judgement) if sweep.judgement else []
    gate = bool(sweep.judgement and sweep.judgement.gate)
    known = {row.id for row in rows if row.known_failure}
    # From the cases, since one that fails needs no baseline to be news.
    items = [
        Item(kind, case.id, f"{case.id}  {_with_cause(case.status, case.reason)}")
        for kind, statuses in ((BROKEN, KERNEL_FAULTS), (NO_RESULT, NO_ANSWER))
        for case in sweep.cases
        if case.status in statuses and case.id not in known
    ]
    for row in rows:
        if row.verdict == "slower":
            items.append(Item(SLOWER, row.id, _slowdown(row), row))
        elif lacks_a_measurement(row):
            text = f"{row.id}  {_with_cause('lost', row.reason)}"
            items.append(Item(NO_RESULT, row.id, text, row))
        elif row.verdict == "missing" and row.metric == STATUS and gate:
            items.append(Item(NO_RESULT, row.id, f"{row.id}  {_with_cause('missing', row.reason)}"))
    # A case may be slower against both baselines, or both lost and missing.
    first: dict[str, Item] = {}
    for item in items:
        first.setdefault(item.topic, item)
    return sorted(first.values(), key=lambda item: (BROKEN, SLOWER, NO_RESULT).index(item.kind))


def _slowdown(row: Comparison) -> str:
    numbers = f"{_rows.before(row)} -> {_rows.after(row)} {_rows.change(row)} {_rows.interval(row)}"
    against = " against the pinned baseline" if row.against == "baseline" else ""
    return f"{row.id}  {_rows.metric_name(row.metric)} {numbers.strip()}{against}"


def _with_cause(status: str, reason: str | None) -> str:
    word = "not started" if status == "planned" else status
    return f"{word}: {reason.strip().splitlines()[0]}" if reason and reason.strip() else word
