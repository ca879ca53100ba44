"""The result of a case and of a sweep, which the journal, MLflow and every view share."""

import dataclasses
import hashlib
import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from orchestrator.model import evenness
from orchestrator.model.case_id import CaseId, matches, without_axes
from orchestrator.model.metrics import LATENCY, MEAN
from orchestrator.model.verdicts import KERNEL_FAULTS as KERNEL_FAULTS
from orchestrator.model.verdicts import NO_ANSWER as NO_ANSWER
from orchestrator.model.verdicts import STATUS, Comparison, Judgement
from orchestrator_backends.protocol import (
    Failure,
    FailureCode,
    Finding,
    Outcome,
    Status,
    StepResult,
)

FORMAT = 1
# Of a journal and its copies in MLflow. In 2, long lists of samples are in a file of their own.
SWEEP_FORMAT = 2
# With a case's id, these keys of its environment make its series.
SERIES_KEYS = ("device", "timer", "cache", "threads", "inputs_version", "sampling")
_CONTENDED_SHARE = 0.2
_SPEEDUP_METRICS = ("speedup", "speedup_low", "speedup_high")
# The kind of a sweep's finding that lists the speed-ups which `resume` can still measure.
NO_SPEEDUP = "no_speedup"
# The kind of a case's finding that other work shared its core.
BUSY = "busy_machine"


@dataclass(frozen=True)
class Speedup:
    """The baseline variant's time over a case's, from turns on one device, with its interval."""

    value: float
    low: float
    high: float
    pairs: int
    # The sweep that took the turns.
    sweep_id: str
    # The time that was compared: `mean_us` where either side's calls are uneven.
    metric: str = "latency_us"
    # A budget or an interruption ended the turns while more were wanted.
    cut_short: bool = False
    # The case that it took turns with. None in older records, where that is the case's baseline.
    baseline_id: str | None = None
    # For the best of several candidates: the same figures from its turns with the runner-up.
    lead: "Speedup | None" = None


@dataclass
class CaseResult(CaseId):
    node: str | None
    status: Status
    reason: str | None = None
    # With `int`, so that a count is read back as one.
    metrics: dict[str, int | float] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    baseline_id: str | None = None
    # Results may be compared only where this is equal.
    series: str | None = None
    phase: str | None = None
    rerun: str | None = None
    log: str | None = None
    artifacts: list[str] = field(default_factory=list)
    # Text, but for what an outside adapter's `describe` gave.
    environment: dict[str, Any] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    trials: list[StepResult] = field(default_factory=list)
    retries: list[str] = field(default_factory=list)
    started_at: float | None = None
    duration_s: float | None = None
    # The trials of a second measurement, made because the first looked like a regression.
    # `metrics` are then theirs.
    recheck: list[StepResult] = field(default_factory=list)
    # What `status`, `reason` and `phase` were made from.
    failure: Failure | None = None
    # Digests of all that it loaded or read: its code, its settings, and each thing outside git.
    dependencies: dict[str, str] = field(default_factory=dict)
    # The files that it used and that its commit does not hold. None if that was not looked at.
    uncommitted: list[str] | None = None
    # What the metrics `speedup`, `speedup_low` and `speedup_high` are made from.
    against_baseline: Speedup | None = None
    # The keyword arguments of its variant's function.
    params: dict[str, Any] = field(default_factory=dict)

    @property
    def code(self) -> FailureCode | None:
        return self.failure.code if self.failure else None

    @property
    def was_dropped(self) -> bool:
        return self.code == "out_of_budget"

    @property
    def unchecked(self) -> str | None:
        """If it is `ok` without a full check of its output: what was left out, and why."""
        reasons = (finding.message for finding in self.findings if finding.kind == "not_checked")
        return next(reasons, None) if self.status == "ok" else None

    @property
    def can_have_speedup(self) -> bool:
        """Not if its check would pass a kernel that does no work."""
        is_checked = all(finding.kind != "constant_reference" for finding in self.findings)
        return bool(self.metrics.get("latency_us")) and is_checked

    @property
    def is_candidate(self) -> bool:
        """One of the variants that an axis of `params` makes."""
        return bool(self.params) and without_axes(self.variant) != self.variant


@dataclass
class Sweep:
    sweep_id: str
    started_at: float
    command: str
    environment: dict[str, str]
    # In the order of the plan. Those that have not finished are `planned`.
    cases: list[CaseResult]
    format: int = SWEEP_FORMAT
    # Every installed package, by the digest under `packages` in a case's environment.
    packages: dict[str, dict[str, str]] = field(default_factory=dict)
    finished_at: float | None = None
    # `sweep`, or `ab` for one side of a paired comparison.
    kind: str = "sweep"
    experiment: bool = False
    # What `resume` and `repro` need: the overrides, less secrets, and the folders.
    overrides: list[str] = field(default_factory=list)
    config_dir: str | None = None
    project_dir: str | None = None
    # About the sweep as a whole, such as a node that was left out.
    findings: list[Finding] = field(default_factory=list)
    judgement: Judgement | None = None
    # False for those of 0.1.0, which divided two separate measurements.
    speedups_in_turns: bool = False
    # Its place in the history: its start, or just after all that was known then, if that is later.
    # So a wrong clock cannot reorder the nights. None where its start has to do.
    position: float | None = None

    @property
    def uncommitted(self) -> list[str] | None:
        """The files that its cases used and that its commit does not hold. None: none looked."""
        looked_at = [case.uncommitted for case in self.cases if case.uncommitted is not None]
        return sorted({name for names in looked_at for name in names}) if looked_at else None

    @property
    def settled_environment(self) -> dict[str, str]:
        """Only at its end is it known whether a case read any of the files that had changed."""
        uncommitted = self.uncommitted if self.finished_at else None
        if uncommitted is None or "git_commit" not in self.environment:
            return self.environment
        return self.environment | {"git_dirty": str(bool(uncommitted)).lower()}


def lacks_a_measurement(row: Comparison) -> bool:
    """Its case ran, but a further measurement that its verdict needed gave no answer."""
    return row.metric != STATUS and row.status in NO_ANSWER


def choose_baselines(cases: Iterable[CaseResult]) -> None:
    """Candidates are ranked even if no baseline ran: the first of them that did stands in."""
    cases = list(cases)
    if not any(case.is_candidate for case in cases):
        return
    slots: dict[str, list[CaseResult]] = {}
    for case in cases:
        slots.setdefault(case.sibling(variant="").id, []).append(case)
    for slot in slots.values():
        standing = [case for case in slot if case.can_have_speedup]
        candidates = [case for case in standing if case.is_candidate]
        if len(standing) < 2 or not candidates:
            continue
        names = {case.baseline_id for case in slot if case.baseline_id}
        named = [case for case in standing if any(matches(case.id, name) for name in names)]
        baseline = (named or candidates)[0]
        for case in slot:
            case.baseline_id = baseline.id
            if case.against_baseline and case.against_baseline.baseline_id != baseline.id:
                case.against_baseline = None


def add_speedups(sweep: Sweep) -> None:
    """Gives the metrics to each case that still stands, if its baseline does too."""
    if sweep.kind == "sweep":
        choose_baselines(sweep.cases)
    standing = {case.id: case for case in sweep.cases if case.can_have_speedup}
    in_turns = sweep.speedups_in_turns or any(case.against_baseline for case in sweep.cases)
    for case in sweep.cases:
        baseline, found = standing.get(case.baseline_id or ""), case.against_baseline
        if in_turns:
            case.metrics = {k: v for k, v in case.metrics.items() if k not in _SPEEDUP_METRICS}
        if not baseline or case.id not in standing:
            case.against_baseline = None
        elif not in_turns:
            case.metrics["speedup"] = baseline.metrics["latency_us"] / case.metrics["latency_us"]
        elif found:
            figures = found.value, found.low, found.high
            case.metrics.update(zip(_SPEEDUP_METRICS, figures, strict=True))
        elif case is baseline and sweep.kind == "sweep":
            case.metrics |= dict.fromkeys(_SPEEDUP_METRICS, 1.0)


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def series_of(case_id: str, environment: dict[str, Any]) -> str | None:
    if any(key not in environment for key in SERIES_KEYS):
        return None
    return digest([case_id, *(environment[key] for key in SERIES_KEYS)])


def summarise(planned: CaseResult, outcome: Outcome) -> CaseResult:
    setup, failure = outcome.setup, outcome.failure
    result = dataclasses.replace(
        planned,
        node=outcome.node,
        status=failure.status if failure else "ok",
        reason=failure.message if failure else None,
        failure=failure,
        phase=failure.phase if failure else None,
        findings=_findings([setup, *outcome.trials]),
        environment=dict(setup.environment),
        details=setup.details,
        retries=outcome.retries,
        started_at=outcome.started_at or None,
        duration_s=outcome.duration_s or None,
    )
    if outcome.packages:
        result.environment["packages"] = digest(outcome.packages)
    result.series = series_of(result.id, result.environment)
    if not failure:  # a kernel that failed once has no numbers, whatever its earlier trials gave
        result.trials = outcome.trials
        result.metrics = _metrics(setup, outcome.trials)
        result.findings += evenness.findings(outcome.trials)
    return result


def _metrics(setup: StepResult, trials: list[StepResult]) -> dict[str, float]:
    by_name: dict[str, list[float]] = {}
    for report in (setup, *trials):
        medians = {name: median(values) for name, values in report.samples.items() if values}
        for name, value in (medians | report.metrics).items():
            by_name.setdefault(name, []).append(value)
    metrics = {name: median(values) for name, values in by_name.items()}
    # A start-up cost that is lost in the noise can come out negative: it was not measured.
    metrics = {
        name: value
        for name, value in metrics.items()
        if math.isfinite(value) and (value > 0 or not name.endswith(("_us", "_s")))
    }
    if MEAN in metrics:
        metrics[MEAN] = evenness.recurring_mean(by_name[MEAN])
    if call_us := _call_us(metrics, trials):
        if setup.environment.get("timer") == "wall":
            metrics.setdefault("wall_us", metrics[LATENCY])
        if flops := setup.details.get("flops"):
            metrics["tflops"] = flops / call_us / 1e6
        if bytes_moved := setup.details.get("bytes_moved"):
            metrics["gbps"] = bytes_moved / call_us / 1e3
    return metrics


def _call_us(metrics: dict[str, float], trials: list[StepResult]) -> float | None:
    if LATENCY in metrics and MEAN in metrics and evenness.are_uneven(trials):
        return max(metrics[LATENCY], metrics[MEAN])
    return metrics.get(LATENCY)


def _findings(reports: list[StepResult]) -> list[Finding]:
    first_of_kind: dict[str, Finding] = {}
    for report in reports:
        for finding in report.findings:
            first_of_kind.setdefault(finding.kind, finding)
    shares = [r.details["contended_share"] for r in reports if "contended_share" in r.details]
    if shares and (share := median(shares)) > _CONTENDED_SHARE:
        first_of_kind[BUSY] = Finding(
            BUSY,
            f"other work held its core for {share:.0%} of the measuring, so it may read slow",
            "Trust verdicts and speed-ups from turns. Absolute times need a quiet machine.",
            {"contended_share": share},
        )
    return list(first_of_kind.values())
