"""What is wrong at the bad end, and whether another version has it."""

import dataclasses
import math
import re
from dataclasses import dataclass

from orchestrator._causes import off_values, without_incidentals
from orchestrator._results import KERNEL_FAULTS, CaseResult
from orchestrator._verdicts import STATUS, Comparison
from orchestrator.judge._metrics import COUNTS
from orchestrator.judge._rules import Rules

_QUOTED_LINE = re.compile(r"\A(\S+:\d+|line \d+ of the kernel): .*\n")


@dataclass(frozen=True)
class Symptom:
    row: Comparison
    # For a failure: its status, and the gist of its reason.
    failure: tuple[str, str] | None

    @classmethod
    def of(cls, row: Comparison, result: CaseResult) -> "Symptom":
        return cls(row, _kind_of_failure(result) if row.metric == STATUS else None)

    def halfway(self, rules: Rules) -> Rules:
        """Under these, `slower` means nearer the bad end, and `same` nearer the good one."""
        row = self.row
        if row.metric == STATUS or row.base is None or row.head is None:
            return rules
        if row.metric in (*COUNTS, "startup_us") or row.change is None:
            effect = {"relative": 0.0, "absolute": (row.head - row.base) / 2}
        else:  # as a share, since the machine's own speed moves
            effect = {"relative": math.sqrt(1 + row.change) - 1, "absolute": 0.0}
        return dataclasses.replace(rules, for_all={row.metric: effect})

    def is_in(self, row: Comparison | None, result: CaseResult | None) -> bool | None:
        """None if that cannot be told: it fails in another way, or stays unclear."""
        if result is None:
            return None
        if self.failure:
            return (
                False if result.status == "ok" else _kind_of_failure(result) == self.failure or None
            )
        if row is None or row.verdict == "unclear":
            return None
        return row.verdict == "slower"


def worst(rows: list[Comparison], metric: str | None) -> Comparison | None:
    """A failure, else the largest slowdown in latency, else the largest in anything."""
    found = [r for r in rows if r.verdict in ("broken", "slower") and metric in (None, r.metric)]
    return max(
        found,
        key=lambda row: (row.metric == STATUS, row.metric == "latency_us", row.change or math.inf),
        default=None,
    )


def _kind_of_failure(result: CaseResult) -> tuple[str, str] | None:
    if result.status not in KERNEL_FAULTS:
        return None
    reason = result.reason or ""
    if result.status == "wrong" and (cause := off_values(reason)):
        return result.status, cause
    # Lines move and are edited, and later sentences tell of the moment, or give advice.
    first_sentence = re.split(r"\n|\. | \(at \S+:\d+\)", _QUOTED_LINE.sub("", reason))[0]
    return result.status, without_incidentals(first_sentence)
