"""What a sweep and its cases look like as MLflow runs. docs/results.md lists the keys."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from orchestrator._results import CaseResult, Sweep
from orchestrator.plan._shapes import label, spelt
from orchestrator_backends import _codec

SWEEP_TAG = "sweep_id"
# A digest of the id, because MLflow's filters cannot quote arbitrary text.
CASE_TAG = "case_key"
_MAX_KEY, _MAX_VALUE = 250, 5000
_RUN_STATUS = {"ok": "FINISHED", "skipped": "FINISHED", "lost": "KILLED"}


@dataclass(frozen=True)
class RunContent:
    name: str
    status: str
    started_ms: int
    ended_ms: int
    tags: dict[str, str]
    params: dict[str, str]
    metrics: list[tuple[str, float, int]]
    documents: Callable[[], dict[str, str]]


def sweep_run(sweep: Sweep) -> RunContent:
    counts = Counter(case.status for case in sweep.cases)
    kernels = list(dict.fromkeys(case.kernel for case in sweep.cases))
    statuses = {_RUN_STATUS.get(status, "FAILED") for status in counts}
    return RunContent(
        name=f"sweep {','.join(kernels)[:100]} {sweep.sweep_id}",
        status=next(status for status in ("FAILED", "KILLED", "FINISHED") if status in statuses),
        started_ms=int(sweep.started_at * 1000),
        ended_ms=int((sweep.finished_at or sweep.started_at) * 1000),
        tags=_fitted(_sweep_tags(sweep) | {"kind": "sweep", "command": sweep.command}),
        params=_fitted({"kernels": ",".join(kernels)}),
        metrics=[(f"cases.{status}", count, 0) for status, count in counts.items()],
        documents=lambda: {"sweep.json": _codec.dumps(sweep)},
    )


def case_run(sweep: Sweep, case: CaseResult, parent_id: str) -> RunContent:
    started = case.started_at or sweep.started_at
    tags = {
        "kind": "case",
        "mlflow.parentRunId": parent_id,
        CASE_TAG: hashlib.sha256(case.id.encode()).hexdigest()[:16],
        "case_id": case.id,
        "status": case.status,
        "series": case.series,
        "node": case.node,
        "reason": case.reason,
        "phase": case.phase,
        "rerun": case.rerun,
        "findings": ",".join(finding.kind for finding in case.findings),
    }
    params = {"kernel": case.kernel, "variant": case.variant, "backend": case.backend}
    params |= {"target": case.target} if case.target else {}
    params |= {f"shape.{key}": spelt(value) for key, value in case.shape.items()}
    packages = sweep.packages.get(case.environment.get("packages", ""), {})
    return RunContent(
        name=f"{case.kernel}/{case.variant} {label(case.shape)} {case.place}"[:_MAX_KEY],
        status=_RUN_STATUS.get(case.status, "FAILED"),
        started_ms=int(started * 1000),
        ended_ms=int((started + (case.duration_s or 0)) * 1000),
        # A child may be seen without its parent, so it repeats the sweep's tags.
        tags=_fitted(case.environment | _sweep_tags(sweep) | {k: v for k, v in tags.items() if v}),
        params=_fitted(params),
        metrics=_case_metrics(case),
        documents=lambda: {
            "result.json": _codec.dumps(case),
            "packages.txt": "".join(f"{name}=={packages[name]}\n" for name in packages),
        },
    )


def _sweep_tags(sweep: Sweep) -> dict[str, str]:
    tags = sweep.environment | {SWEEP_TAG: sweep.sweep_id, "format": str(sweep.format)}
    if commit := tags.get("git_commit"):
        tags["mlflow.source.git.commit"] = commit
    return tags


def _case_metrics(case: CaseResult) -> list[tuple[str, float, int]]:
    metrics = [(_key(name), value, 0) for name, value in case.metrics.items()]
    # Under a key of their own: MLflow shows a metric's last step as its value.
    for step, trial in enumerate(case.trials):
        if samples := trial.samples.get("latency_us"):
            metrics.append(("trial.latency_us", median(samples), step))
    return metrics


def _fitted(values: dict[str, str]) -> dict[str, str]:
    """Within MLflow's limits. The run's JSON has the whole text."""
    return {
        _key(key): value[:_MAX_VALUE].encode(errors="replace").decode().replace("\0", "")
        for key, value in values.items()
    }


def _key(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name)[:_MAX_KEY]
