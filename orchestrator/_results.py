"""The one result type that the journal, MLflow and every view share."""

from dataclasses import dataclass, field
from typing import Any

from orchestrator._verdicts import STATUS, Comparison, Judgement
from orchestrator_backends._wire import OUT_OF_BUDGET, Finding, Report, Shape, Status

FORMAT = 1
KERNEL_FAULTS = ("wrong", "compile_error", "crashed", "timeout")
NO_ANSWER = ("lost", "profiler_error")
# With a case's id, these keys of its environment make its series.
SERIES_KEYS = ("device", "timer", "cache", "threads", "inputs_version", "sampling")


@dataclass
class CaseResult:
    id: str
    kernel: str
    variant: str
    shape: Shape
    backend: str
    target: str | None
    node: str | None
    status: Status
    reason: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    baseline_id: str | None = None
    # Results may be compared only where this is equal.
    series: str | None = None
    phase: str | None = None
    rerun: str | None = None
    log: str | None = None
    artifacts: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    trials: list[Report] = field(default_factory=list)
    retries: list[str] = field(default_factory=list)
    started_at: float | None = None
    duration_s: float | None = None
    # The trials of a second measurement, made because the first looked like a regression.
    recheck: list[Report] = field(default_factory=list)

    @property
    def place(self) -> str:
        return f"{self.backend}@{self.target}" if self.target else self.backend


@dataclass
class Sweep:
    sweep_id: str
    started_at: float
    command: str
    environment: dict[str, str]
    # In the order of the plan. Those that have not finished are `planned`.
    cases: list[CaseResult]
    format: int = FORMAT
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


def was_dropped(status: Status, reason: str | None) -> bool:
    return status == "skipped" and (reason or "").startswith(OUT_OF_BUDGET)


def lacks_a_measurement(row: Comparison) -> bool:
    """Its case ran, but a further measurement that its verdict needed gave no answer."""
    return row.metric != STATUS and row.status in NO_ANSWER


def add_speedups(cases: list[CaseResult]) -> None:
    latency = {case.id: case.metrics.get("latency_us") for case in cases}
    for case in cases:
        mine, baseline = latency[case.id], latency.get(case.baseline_id or "")
        if mine and baseline:
            case.metrics["speedup"] = baseline / mine
