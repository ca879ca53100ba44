"""What sweeps, cases and notes look like as MLflow runs. docs/mlflow.md lists the keys."""

import re
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median

from orchestrator.model.case_id import shape_label, spelt
from orchestrator.model.metrics import LATENCY
from orchestrator.model.notes import Acceptance, Pin
from orchestrator.model.results import KERNEL_FAULTS, CaseResult, Sweep, lacks_a_measurement
from orchestrator.model.summary import summary_of
from orchestrator.model.verdicts import Comparison
from orchestrator.report import wording
from orchestrator.report.markup import prose
from orchestrator.store.abridged import ABRIDGED
from orchestrator.store.files import text_digest
from orchestrator.store.folders import case_folder
from orchestrator.store.notes import Note
from orchestrator.store.samples import SAMPLES, case_record, sweep_record
from orchestrator.store.summaries import SUMMARY, encode
from orchestrator.tracking.descriptions import describe_case, verdict_of, worst_rows
from orchestrator.tracking.index import (
    ABRIDGED_TAG,
    NOTE_FILE,
    NOTE_TAG,
    POSITION_TAG,
    SWEEP_FILE,
    SWEEP_TAG,
)
from orchestrator.tracking.links import (
    AFTER,
    BEFORE,
    CHANGE,
    FIRST_CHART,
    HISTORY,
    LEVEL,
    SIDES,
    Links,
    workload_key,
)
from orchestrator.tracking.trends import Night, Trend, read_trends
from orchestrator.tracking.views import DESCRIPTION, TABULATED
from orchestrator_backends.common import codec
from orchestrator_backends.protocol import Shape

CASE_TAG = "case_key"
# On a sweep's run: when it had finished, then, once `prune` is through, a digest of what it kept.
PRUNED_TAG = "pruned"
REPORT, RESULT, PACKAGES = "report.html", "result.json", "packages.txt"
_TRIALS = "trial.latency_us"
# Known only once the sweep is judged. A second value would be charted beside the first.
WRITTEN_ONCE = (BEFORE, AFTER, CHANGE, SIDES, HISTORY, LEVEL, FIRST_CHART, _TRIALS)
# Ours, and not on every run: one that is left from an earlier record is removed.
OPTIONAL_TAGS = (
    *("reason", "phase", "findings", "verdict", "series", "node", "known_failure"),
    *("first_bad", "culprits", "cause"),
)
# A child may be seen without its parent, so it repeats the sweep's other tags. Each is a row.
_PARENT_ONLY = re.compile(r"driver\..+|cluster|repository|selection|code|format")
_MAX_KEY, _MAX_VALUE = 250, 5000
_MAX_PARAM_BYTES = 500  # Databricks' limit
_SHORTEST_COMMIT, _MOST_COMMITS = 7, 3
_RUN_STATUS = {"ok": "FINISHED", "skipped": "FINISHED", "lost": "KILLED"}


@dataclass(frozen=True)
class RunContent:
    name: str
    status: str
    started_ms: int
    ended_ms: int
    tags: dict[str, str]
    params: dict[str, str] = field(default_factory=dict)
    # By key, a value for each step.
    metrics: dict[str, list[float]] = field(default_factory=dict)
    # For a key whose steps are nights, the time of each.
    times_ms: dict[str, list[int]] = field(default_factory=dict)
    # Its sweep is running, so it lacks the metrics that are written once.
    is_provisional: bool = False
    # Markdown, given the run's own id.
    describe: Callable[[str], str] | None = None
    documents: Callable[[], dict[str, bytes]] = dict
    files: list[Path] = field(default_factory=list)
    # Changes when the documents or the files do.
    files_key: str = ""


def sweep_run(sweep: Sweep, folder: Path) -> RunContent:
    kernels = ",".join(dict.fromkeys(case.kernel for case in sweep.cases))
    worst = (rows[0] for rows in wording.rows_by_case(sweep.judgement).values())
    counts = Counter(f"cases.{case.status}" for case in sweep.cases)
    counts.update(_key(f"verdicts.{row.word}") for row in worst)
    files = list(folder.glob(SAMPLES))
    if has_report(sweep, folder):
        files.append(folder / REPORT)
    tags = {"kind": sweep.kind, "command": sweep.command}
    if (folder / ABRIDGED).is_file():
        files.append(folder / ABRIDGED)
        tags[ABRIDGED_TAG] = "true"
    if sweep.position:
        tags[POSITION_TAG] = repr(sweep.position)
    ended = max(sweep.started_at, sweep.finished_at or 0, *map(_end, sweep.cases))
    return RunContent(
        name=_sweep_name(sweep, kernels),
        status=_sweep_status(sweep),
        started_ms=int(sweep.started_at * 1000),
        ended_ms=int(ended * 1000),
        tags=_fitted(_sweep_tags(sweep) | tags),
        params=_fitted_params(_sweep_params(sweep) | {"kernels": kernels}),
        metrics={key: [count] for key, count in counts.items()},
        documents=lambda: {
            SWEEP_FILE: codec.dumps(sweep_record(sweep)).encode(),
            SUMMARY: encode(summary_of(sweep)),
        },
        files=files,
    )


def conclusion_tags(sweep: Sweep, description: str) -> dict[str, str]:
    outcome, headline = verdict_of(sweep)
    tags = {"verdict": outcome and outcome.lower(), "headline": headline}
    causes = _cause_tags(worst_rows(sweep))
    return _fitted(tags | causes) | {DESCRIPTION: _text(description, len(description))}


def has_report(sweep: Sweep, folder: Path) -> bool:
    """One that is left from before a `resume` tells another story."""
    return bool(sweep.finished_at) and (folder / REPORT).is_file()


def was_pruned(tags: dict[str, str], finished_at: float | None) -> bool:
    """And not resumed since. The run had all of the sweep then, so nothing is to be added."""
    return tags.get(PRUNED_TAG, "").partition(" ")[0] == repr(finished_at)


class CaseRuns:
    """The children of one sweep's run."""

    def __init__(
        self, sweep: Sweep, folder: Path, links: Links, parent_id: str, is_running: bool
    ) -> None:
        self._sweep, self._folder, self._links = sweep, folder, links
        self._parent_id, self._is_running = parent_id, is_running
        self._rows = wording.rows_by_case(sweep.judgement)
        self._gate = bool(sweep.judgement and sweep.judgement.gate)
        self._shape_keys = _telling_shape_keys(sweep.cases)
        self._trends = read_trends(folder) if sweep.finished_at else {}

    def content(self, case: CaseResult) -> RunContent:
        sweep, started = self._sweep, case.started_at or self._sweep.started_at
        rows, trends = self._rows.get(case.id, []), self._trends.get(case.id, {})
        row = next(iter(rows), None)
        params = {"kernel": case.kernel, "variant": case.variant, "backend": case.backend}
        params |= {"target": case.target or "", "chip": case.place}
        params["shape"] = shape_label(case.shape)
        params |= {f"shape.{key}": spelt(value) for key, value in case.shape.items()}
        params |= {f"params.{key}": spelt(value) for key, value in case.params.items()}
        packages = sweep.packages.get(case.environment.get("packages", ""), {})
        metrics: dict[str, list[float]] = {_key(k): [value] for k, value in case.metrics.items()}
        if not self._is_running:
            metrics |= _judged_metrics(case, rows, trends, self._gate)
        repeated = {k: v for k, v in _sweep_tags(sweep).items() if not _PARENT_ONLY.fullmatch(k)}
        tags = case.environment | repeated | self._tags(case, row)
        drawn = [metric for metric, trend in trends.items() if len(trend.nights) > 1]
        return RunContent(
            name=self._name(case, row),
            status=_RUN_STATUS.get(case.status, "FAILED"),
            started_ms=int(started * 1000),
            ended_ms=int(max(started, _end(case)) * 1000),
            tags=_fitted(tags | _cause_tags(rows)),
            params=_fitted_params(params | _sweep_params(sweep, case)),
            metrics=metrics,
            times_ms={
                key: [int(1000 * night.started_at) for night in nights]
                for key, nights in _lines(trends).items()
            },
            is_provisional=self._is_running,
            describe=partial(describe_case, sweep, case, row, drawn, self._links),
            documents=lambda: {
                RESULT: codec.dumps(
                    {"format": sweep.format, **case_record(case, sweep.format)}
                ).encode(),
                PACKAGES: "".join(f"{name}=={packages[name]}\n" for name in packages).encode(),
            },
            files=list(case_folder(self._folder, case.id).glob("[!.]*")),
            files_key=text_digest(codec.dumps(case)),
        )

    def _tags(self, case: CaseResult, row: Comparison | None) -> dict[str, str | None]:
        return {
            # Another kind keeps a trial of unmerged code out of a case's history.
            "kind": "case" if self._sweep.kind == "sweep" else f"{self._sweep.kind}_case",
            "mlflow.parentRunId": self._parent_id,
            CASE_TAG: text_digest(case.id),
            "workload_key": workload_key(case),
            "case_id": case.id,
            "status": case.status,
            "verdict": row.word if row else None,
            "known_failure": row.known_failure if row else None,
            "series": case.series,
            "node": case.node,
            "reason": case.reason,
            "phase": case.phase,
            "rerun": case.rerun,
            "findings": ",".join(finding.kind for finding in case.findings),
        }

    def _name(self, case: CaseResult, row: Comparison | None) -> str:
        """MLflow cuts a name short, so it leaves out what all the kernel's shapes share."""
        keys = self._shape_keys[case.kernel]
        shape = shape_label({key: value for key, value in case.shape.items() if key in keys})
        params = _sweep_params(self._sweep)
        words = [params["side"], f"{case.kernel}/{case.variant}", shape, case.place]
        words += [params["date"][5:16], params["commit"][:_SHORTEST_COMMIT]]
        if row and row.verdict in ("slower", "faster", "broken"):
            words += [row.word, _since([row])]
        return _text(" ".join(filter(None, words)))


def note_run(note: Note) -> RunContent:
    record, at_ms = note.record, int(note.record.at * 1000)
    tags = {"kind": "note", NOTE_TAG: note.id, "note": note.kind, "about": record.sweep_id}
    name, said = f"{note.kind} {record.sweep_id or ''}", {}
    if isinstance(record, Pin):
        name = f"{'pin' if record.sweep_id else 'unpin'} {record.name} {record.sweep_id or ''}"
        tags["who"] = record.who
    elif isinstance(record, Acceptance):
        tags |= {"who": record.who, "why": record.why}
        said = {DESCRIPTION: prose(record.why, 1000)}
    return RunContent(
        _text(name.strip()),
        "FINISHED",
        at_ms,
        at_ms,
        _fitted(tags) | said,
        documents=lambda: {NOTE_FILE: note.encode()},
    )


def _sweep_name(sweep: Sweep, kernels: str) -> str:
    """It is the title of the page. On a laptop, MLflow puts the description below all the tags."""
    outcome, headline = verdict_of(sweep)
    verdict = f"{outcome}: {wording.first_line(headline, 100)}" if outcome else ""
    run = [sweep.kind, sweep.environment.get("side"), sweep.sweep_id, kernels[:60]]
    parts = [verdict.rstrip("."), _since(worst_rows(sweep)), " ".join(filter(None, run))]
    return _text(" · ".join(filter(None, parts)))


def _since(rows: list[Comparison]) -> str:
    commits = dict.fromkeys(each.commit[:_SHORTEST_COMMIT] for row in rows for each in row.culprits)
    return f"since {', '.join(list(commits)[:_MOST_COMMITS])}" if commits else ""


def _telling_shape_keys(cases: list[CaseResult]) -> dict[str, set[str]]:
    """By kernel, those whose values tell its shapes apart."""
    shapes: dict[str, list[Shape]] = {}
    for case in cases:
        shapes.setdefault(case.kernel, []).append(case.shape)
    keys: dict[str, set[str]] = {}
    for kernel, (first, *others) in shapes.items():
        differences = (shape.items() ^ first.items() for shape in others)
        keys[kernel] = {key for pairs in differences for key, _ in pairs}
    return keys


def _cause_tags(rows: list[Comparison]) -> dict[str, str]:
    blamed = [row for row in rows if row.culprits or row.cause]
    found: dict[str, list[str | None]] = {
        "first_bad": [row.first_bad for row in blamed],
        "culprits": [culprit.label for row in blamed for culprit in row.culprits],
        "cause": [row.cause for row in blamed],
    }
    return {key: "; ".join(dict.fromkeys(filter(None, each))) for key, each in found.items()}


def _end(case: CaseResult) -> float:
    return (case.started_at or 0) + (case.duration_s or 0)


def _sweep_status(sweep: Sweep) -> str:
    rows = sweep.judgement.comparisons if sweep.judgement else []
    statuses = {case.status for case in sweep.cases}
    statuses |= {row.status for row in rows if row.status and lacks_a_measurement(row)}
    if not sweep.finished_at:
        return "KILLED"
    if sweep.judgement and sweep.judgement.exit_code == 1:
        return "FAILED"
    if not sweep.judgement and statuses.intersection(KERNEL_FAULTS):
        return "FAILED"
    if "lost" in statuses:
        return "KILLED"
    return "FAILED" if "profiler_error" in statuses else "FINISHED"


def _sweep_tags(sweep: Sweep) -> dict[str, str]:
    tags = sweep.environment | {SWEEP_TAG: sweep.sweep_id, "format": str(sweep.format)}
    tags["experiment"] = str(sweep.experiment).lower()
    return tags | {"mlflow.source.git.commit": tags.get("git_commit", "")}


def _sweep_params(sweep: Sweep, case: CaseResult | None = None) -> dict[str, str]:
    """Also params, because only those can be an axis of MLflow's plots."""
    date = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(sweep.started_at))
    is_dirty = sweep.environment.get("git_dirty") == "true"
    if case and case.uncommitted is not None:  # a param is written once, maybe before the end
        is_dirty = bool(case.uncommitted)
    commit = sweep.environment.get("git_commit", "")[:10] + ("-dirty" if is_dirty else "")
    return {"date": date, "commit": commit, "side": sweep.environment.get("side", "")}


def _judged_metrics(
    case: CaseResult, rows: list[Comparison], trends: dict[str, Trend], gate: bool
) -> dict[str, list[float]]:
    """With no row, a column's `after` is the measurement, so that a table needs only one key."""
    figures: dict[str, float | None] = {AFTER + name: case.metrics.get(name) for name in TABULATED}
    sides: dict[str, list[float]] = {}
    for name, row in {row.metric: row for row in reversed(rows)}.items():
        if row.change is not None:
            figures[CHANGE + name] = round(100 * row.change, 2)
        # Each value is a row in the database, so only those that a page links to get both sides.
        is_linked = row is rows[0] or name == LATENCY or wording.needs_attention(row, gate)
        if row.head is not None and (is_linked or name in TABULATED):
            figures[AFTER + name] = row.head
        if is_linked and row.base is not None and row.head is not None:
            figures[BEFORE + name], sides[SIDES + name] = row.base, [row.base, row.head]
    figures[FIRST_CHART] = figures[AFTER + LATENCY]
    metrics = {key: [value] for key, value in figures.items() if value is not None} | sides
    metrics |= {key: [night.level for night in nights] for key, nights in _lines(trends).items()}
    # Under a key of their own: MLflow shows a metric's last step as its value.
    samples = (trial.samples.get(LATENCY) for trial in case.recheck or case.trials)
    metrics[_TRIALS] = [median(values) for values in samples if values]
    return {key: [_short(value) for value in steps] for key, steps in metrics.items() if steps}


def _lines(trends: dict[str, Trend]) -> dict[str, list[Night]]:
    lines = {HISTORY + name: trend.nights for name, trend in trends.items()}
    return lines | {LEVEL + name: trend.segment for name, trend in trends.items()}


def _short(value: float) -> float:
    """MLflow prints every digit."""
    return value if float(value).is_integer() else float(f"{value:.6g}")


def _fitted(values: Mapping[str, str | None]) -> dict[str, str]:
    """Within MLflow's limits. The run's JSON has the whole text."""
    return {_key(key): _text(value, _MAX_VALUE) for key, value in values.items() if value}


def _fitted_params(values: Mapping[str, str | None]) -> dict[str, str]:
    fitted = _fitted(values).items()
    return {key: text.encode()[:_MAX_PARAM_BYTES].decode(errors="ignore") for key, text in fitted}


def _text(value: str, most: int = _MAX_KEY) -> str:
    return value[:most].encode(errors="replace").decode().replace("\0", "")


def _key(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name)[:_MAX_KEY]
