"""A finished sweep in the terminal: tables, findings, what was skipped, and what failed."""

from collections.abc import Callable, Iterable
from statistics import geometric_mean
from typing import TypeVar

from rich.console import Console

from orchestrator._results import CaseResult, Sweep
from orchestrator.report._table import print_kernel_table, spread
from orchestrator.report._text import counted, duration, say, say_details, say_some, tallied

K = TypeVar("K")

_NOISY_SPREAD = 0.1


def print_sweep(console: Console, sweep: Sweep) -> None:
    started = [case for case in sweep.cases if case.status != "skipped" and case.started_at]
    for cases in _grouped(started, lambda case: case.kernel).values():
        print_kernel_table(console, cases)
        _print_mean_speedups(console, cases)
    if noisy := sum((spread(case) or 0) > _NOISY_SPREAD for case in started):
        warning = f"In {counted(noisy, 'case')} the trials differ by over {_NOISY_SPREAD:.0%}."
        say(console, f"\n{warning} Do not trust a difference smaller than the spread.", "yellow")
    for finding in sweep.findings:
        say(console, f"\n{finding.kind}: {finding.message}", "yellow")
        say_details(console, next=finding.next_step)
    _print_findings(console, sweep.cases)
    not_run = [case for case in sweep.cases if case.status == "skipped" or not case.started_at]
    for (status, reason), cases in _grouped(not_run, lambda c: (c.status, c.reason)).items():
        say(console, f"\n{status}: {reason}", "yellow")
        say_some(console, [case.id for case in cases])
    for case in started:
        if case.status != "ok":
            _print_failure(console, case)
    tally = tallied(case.status for case in sweep.cases)
    took = duration((sweep.finished_at or sweep.started_at) - sweep.started_at)
    say(console, f"\n{tally} in {took}. Sweep {sweep.sweep_id}", "bold")


def _print_mean_speedups(console: Console, cases: list[CaseResult]) -> None:
    compared = [c for c in cases if "speedup" in c.metrics and c.id != c.baseline_id]
    for (variant, place), group in _grouped(compared, lambda c: (c.variant, c.place)).items():
        if len(group) > 1:
            mean = geometric_mean(case.metrics["speedup"] for case in group)
            baseline = (group[0].baseline_id or "").split("/")[1]
            over = f"geometric mean of {counted(len(group), 'shape')}"
            say(
                console,
                f"{variant} on {place}: {mean:.2f}x the speed of {baseline} ({over})",
                "dim",
            )


def _print_findings(console: Console, cases: list[CaseResult]) -> None:
    groups: dict[tuple[str, str], list[tuple[str, CaseResult]]] = {}
    for case in cases:
        for finding in case.findings:
            groups.setdefault((finding.kind, finding.next_step), []).append((finding.message, case))
    for (kind, next_step), group in groups.items():
        if len({message for message, _ in group}) == 1:
            say(console, f"\n{kind}: {group[0][0]}", "yellow")
            say_some(console, [case.id for _, case in group])
        else:
            say(console, f"\n{kind}:", "yellow")
            say_some(console, [f"{case.id}: {message}" for message, case in group])
        say_details(console, next=next_step)


def _print_failure(console: Console, case: CaseResult) -> None:
    during = f" during {case.phase}" if case.phase else ""
    say(console, f"\n{case.id}: {case.status}{during} on {case.node}", "bold red")
    say_details(console, cause=case.reason, log=case.log, rerun=case.rerun)


def _grouped(
    cases: Iterable[CaseResult], key: Callable[[CaseResult], K]
) -> dict[K, list[CaseResult]]:
    groups: dict[K, list[CaseResult]] = {}
    for case in cases:
        groups.setdefault(key(case), []).append(case)
    return groups
