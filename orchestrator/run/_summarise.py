"""From what a node returns to a case's result. The trial is the unit of every statistic."""

import dataclasses
import hashlib
import json
import math
from statistics import median

from orchestrator._results import SERIES_KEYS, CaseResult
from orchestrator_backends._wire import Finding, Outcome, Report

_CONTENDED_SHARE = 0.2


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def summarise(planned: CaseResult, outcome: Outcome) -> CaseResult:
    setup, failure = outcome.setup, outcome.failure
    result = dataclasses.replace(
        planned,
        node=outcome.node,
        status=failure.status if failure else "ok",
        reason=failure.reason if failure else None,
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
    if all(key in result.environment for key in SERIES_KEYS):
        result.series = digest([result.id, *(result.environment[key] for key in SERIES_KEYS)])
    if not failure:  # a kernel that failed once has no numbers, whatever its earlier trials gave
        result.trials = outcome.trials
        result.metrics = _metrics(setup, outcome.trials)
    return result


def _metrics(setup: Report, trials: list[Report]) -> dict[str, float]:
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
    if latency_us := metrics.get("latency_us"):
        if setup.environment.get("timer") == "wall":
            metrics.setdefault("wall_us", latency_us)
        if flops := setup.details.get("flops"):
            metrics["tflops"] = flops / latency_us / 1e6
        if bytes_moved := setup.details.get("bytes_moved"):
            metrics["gbps"] = bytes_moved / latency_us / 1e3
    return metrics


def _findings(reports: list[Report]) -> list[Finding]:
    first_of_kind: dict[str, Finding] = {}
    for report in reports:
        for finding in report.findings:
            first_of_kind.setdefault(finding.kind, finding)
    shares = [r.details["contended_share"] for r in reports if "contended_share" in r.details]
    if shares and (share := median(shares)) > _CONTENDED_SHARE:
        first_of_kind["busy_machine"] = Finding(
            "busy_machine",
            f"other work held its core for {share:.0%} of the measuring, so it may read slow",
            "Rerun on a quiet machine.",
            {"contended_share": share},
        )
    return list(first_of_kind.values())
