"""What MLflow's charts of a case's history show."""

from orchestrator.judge.baselines import RECENT_NIGHTS, Baselines
from orchestrator.judge.comparisons import main_metric
from orchestrator.judge.judged_levels import JudgedLevel, at_latest_verdict, judged_levels
from orchestrator.model.results import Sweep
from orchestrator.model.summary import Point, Summary, summary_of
from orchestrator.model.verdicts import Comparison
from orchestrator.report.wording import needs_attention, rows_by_case
from orchestrator.tracking.trends import Night, Trend, Trends

_MOST_QUIET_NIGHTS = 7


def trends_of(sweep: Sweep, history: list[Summary], main_branches: list[str]) -> Trends:
    """Each night is a row in MLflow's database, so only the metrics that matter get a line."""
    head, rows = summary_of(sweep), rows_by_case(sweep.judgement)
    baselines = Baselines(head, history, [], main_branches)
    gate = bool(sweep.judgement and sweep.judgement.gate)
    trends: Trends = {}
    for case in head.readings.values():
        if case.status != "ok":
            continue
        nights = [*baselines.own_series(case), Point(head, case)]
        worst = {row.metric: row for row in reversed(rows.get(case.id, []))}
        trends[case.id] = {}
        for metric in case.values:
            row = worst.get(metric)
            if row and needs_attention(row, gate):
                trends[case.id][metric] = _trend(nights, metric, row, RECENT_NIGHTS)
            elif metric == main_metric(case):
                trends[case.id][metric] = _trend(nights, metric, row, _MOST_QUIET_NIGHTS)
    return trends


def _trend(nights: list[Point], metric: str, row: Comparison | None, most: int) -> Trend:
    levels = judged_levels(nights, metric)
    first = levels[0].value
    segment = _nights(levels[-2:], 100 / first) if first > 0 else []
    drawn = at_latest_verdict(levels[-most:], metric, row.head if row else None)
    return Trend(_nights(drawn), segment)


def _nights(levels: list[JudgedLevel], scale: float = 1) -> list[Night]:
    return [Night(level.sweep_id, level.started_at, scale * level.value) for level in levels]
