"""One case against one version: which of turns and stored numbers gives each metric its row."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from statistics import median

from orchestrator.judge import comparisons
from orchestrator.judge.baselines import Baselines, Reference
from orchestrator.judge.last_good import LEVEL_NIGHTS
from orchestrator.judge.rules import Rules
from orchestrator.judge.stored import StoredJudge, StoredVerdict
from orchestrator.model.metrics import METRICS
from orchestrator.model.summary import Reading, Summary
from orchestrator.model.verdicts import (
    NO_ANSWER,
    RECENT,
    Comparison,
)

# With no recorded change to blame, an alarm needs this much. A host wanders more than a device.
_LARGE_ON_A_DEVICE, _LARGE_ON_THE_HOST = 0.10, 0.30
_UNRECORDED = "nothing that is recorded explains it: look for a variable, a file or a setting of"
# A disturbed night that read this much above its version is no part of the level.
_RAISED = 0.05


@dataclass
class Check:
    """One case against one version."""

    case: Reading
    reference: Reference
    # From turns tonight, or from the night that settled it. Empty if there are none.
    rows: list[Comparison] = field(default_factory=list)
    # Why `rows` do not cover all that has changed, so that stored numbers must be judged too.
    why_stored: str | None = "it was not run in turns"
    # Why a pairing that could have been made gave no answer.
    lost: str | None = None

    @property
    def is_settled(self) -> bool:
        return bool(self.rows)


class CheckJudge:
    def __init__(self, head: Summary, baselines: Baselines, rules: Rules) -> None:
        self._head, self._baselines = head, baselines
        self._stored = StoredJudge(head, baselines, rules)
        # By node, the cases whose shift the machine explains.
        self.shifts: dict[str, dict[str, float]] = {}

    def rows(self, check: Check, again: Mapping[str, Reading] | None) -> list[Comparison]:
        """`again` holds the suspects' second measurements, or is None before they are made."""
        case, reference = check.case, check.reference
        paired = {row.metric: row for row in check.rows}
        rows = []
        for metric in reference.metrics:
            row = self._row(check, metric, paired.get(metric), again)
            if row:
                row.against, row.why_stored = reference.against, row.why_stored or check.why_stored
                row.base_sweep = row.base_sweep or reference.version.sweep.sweep_id
                rows.append(row)
        is_main = comparisons.main_metric(case) in reference.metrics
        why = comparisons.why_incomparable(reference.version.reading, case)
        if not rows and is_main and why:
            rows = [comparisons.refused_row(case, f"{why}, until you `accept` that")]
            rows[0].against, rows[0].why_stored = reference.against, check.why_stored
        for row in rows:
            if row.method == "stored" and row.why_stored:  # the row says why, beside any cause
                row.reason = "; ".join(filter(None, [row.reason, row.why_stored]))
        if check.lost and rows and rows[0].verdict != "slower":
            first = rows[0]
            first.verdict, first.status, first.admits_large = "unclear", "lost", True
            first.reason = f"it has changed, and could not be run in turns: {check.lost}"
        return rows

    def _row(
        self,
        check: Check,
        metric: str,
        paired: Comparison | None,
        again: Mapping[str, Reading] | None,
    ) -> Comparison | None:
        """Turns clear only what differed between their two sides. Stored numbers judge the rest."""
        if paired:  # a copy, since a check is judged twice
            paired = replace(paired, warnings=list(paired.warnings))
        is_main = metric == comparisons.main_metric(check.case)
        needs_stored = is_main or bool(check.why_stored)
        if paired and (paired.verdict == "slower" or not needs_stored):
            return paired
        stored = self._stored_row(check, check.case, metric, paired, confirming=False)
        if stored and again is not None and is_suspect(stored):
            stored = self._confirmed(check, stored, paired, again.get(check.case.id))
        if not stored or not paired:
            return stored or paired
        leaves_open = is_main and stored.verdict == "unclear" and stored.admits_large
        is_new_gain = stored.verdict == "faster" and paired.verdict == "same"
        return stored if stored.verdict == "slower" or leaves_open or is_new_gain else paired

    def _stored_row(
        self, check: Check, case: Reading, metric: str, paired: Comparison | None, confirming: bool
    ) -> Comparison | None:
        """None if there are no stored numbers, or if they need not be judged."""
        level = self.level(check, metric)
        if not level or comparisons.repeats_latency(metric, level[0], case):
            return None
        has_gained = paired and paired.verdict == "faster" and not paired.parts
        if paired and has_gained and paired.change and paired.change > -1:
            # A gain in the code must not hide a loss elsewhere.
            values = [value / (1 + paired.change) for value in case.values[metric]]
            case = replace(case, values=case.values | {metric: values})
        since = self._open_nights(check, metric) if check.why_stored else []
        verdict = self._stored.judge(case, metric, level, since, confirming, bool(check.why_stored))
        counts = bool(check.why_stored) or _is_large_and_unexplained(verdict, level, case)
        self._note_shift(case, verdict)
        verdict.row.why_stored = check.why_stored or f"{_UNRECORDED} {case.node}"
        return verdict.row if counts else None

    def _note_shift(self, case: Reading, verdict: StoredVerdict) -> None:
        row = verdict.row
        if verdict.machine and row.change and row.metric == comparisons.main_metric(case):
            self.shifts.setdefault(case.node or "", {})[case.id] = row.change

    def _confirmed(
        self, check: Check, first: Comparison, paired: Comparison | None, again: Reading | None
    ) -> Comparison | None:
        """A suspect takes the verdict of its second measurement, which nothing selected."""
        if not (again and again.series == check.case.series and again.values.get(first.metric)):
            first.verdict, first.admits_large, first.unconfirmed = "unclear", True, True
            first.reason = "it read slower, and could not be measured again: rerun it"
            if again and again.status in NO_ANSWER:
                first.status = again.status
                first.reason = f"it read slower, and could not be measured again: {again.reason}"
            return first
        second = self._stored_row(check, again, first.metric, paired, confirming=True)
        if second and not is_suspect(second):
            amount = f" by {first.change:.1%}" if first.change else ""
            second.warnings.append(f"a first measurement read slower{amount}")
            if second.verdict == "faster":
                second.verdict, second.reason = "unclear", "two measurements disagree: run `ab`"
        return second

    def level(self, check: Check, metric: str) -> list[Reading]:
        """The first normal nights, so that the level cannot drift with the later ones."""
        version = check.reference.version
        normal = (
            night.reading
            for night in check.reference.normal
            if night.reading.values.get(metric)
            and not comparisons.why_incomparable(night.reading, check.case)
            and (night is version or shows_the_level(night.reading, version.reading, metric))
        )
        return list(islice(normal, LEVEL_NIGHTS))

    def _open_nights(self, check: Check, metric: str) -> list[Reading]:
        """The latest in a row that were judged from stored numbers against this version."""
        version, found = check.reference.version.sweep.sweep_id, []
        for night in reversed(self._baselines.series(check.case)):
            if night.sweep.settings != self._head.settings:
                continue
            rows = [r for r in night.reading.rows if (r.metric, r.base_sweep) == (metric, version)]
            if not rows or not rows[0].why_stored or not night.reading.values.get(metric):
                break
            found.append(night.reading)
        return found[::-1]


def shows_the_level(night: Reading, version: Reading, metric: str) -> bool:
    """Not if its `same` rested on stored numbers, or if a disturbance excused a slow reading."""
    if any(row.why_stored for row in night.rows if row.against == RECENT):
        return False
    excuses = (comparisons.DISTURBANCES.keys() & night.findings) - set(version.findings)
    if not excuses or not version.values.get(metric):
        return True
    return median(night.values[metric]) <= (1 + _RAISED) * median(version.values[metric])


def _is_large_and_unexplained(verdict: StoredVerdict, level: list[Reading], case: Reading) -> bool:
    if verdict.row.verdict != "slower":
        return False
    is_on_host = case.environment.get("timer") == "wall" or "latency_us" not in case.values
    if not is_on_host and all(reading.node != case.node for reading in level):
        verdict.machine = "it ran on another node"
        return False
    least = max(_LARGE_ON_THE_HOST if is_on_host else _LARGE_ON_A_DEVICE, verdict.row.minimum or 0)
    return verdict.unexplained >= least


def is_suspect(row: Comparison) -> bool:
    """A count has no noise to rule out, and turns need no second measurement."""
    is_slower = row.verdict == "slower" or row.unconfirmed
    return is_slower and row.method == "stored" and not METRICS[row.metric].is_count
