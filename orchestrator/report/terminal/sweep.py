"""A finished sweep in the terminal: tables, findings, what was skipped, and what failed."""

from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import geometric_mean, median
from typing import TypeVar

from rich.cells import cell_len
from rich.console import Console

from orchestrator.model.results import CaseResult, Sweep
from orchestrator.model.units import duration, format_metric
from orchestrator.report.speedups import contests, fastest_variant, speedup_interval
from orchestrator.report.text import counted, padded, say, say_details, say_some, tallied
from orchestrator.report.wording import findings_of, judged_in_turns, spaced
from orchestrator.store.folders import why_pruned

K = TypeVar("K")

_NOISY_SPREAD = 0.1
_LABELS = ("backend", "variant", "status", "interval")
# The first to go when the terminal is too narrow.
_EXPENDABLE = (
    "GB/s",
    "TFLOP/s",
    "shared",
    "registers",
    "spills",
    "start-up",
    "interval",
    "speed-up",
)


def print_sweep(console: Console, sweep: Sweep) -> None:
    started = [case for case in sweep.cases if case.status != "skipped" and case.started_at]
    for cases in _grouped(started, lambda case: case.kernel).values():
        print_kernel_table(console, cases)
        _print_mean_speedups(console, cases)
    in_turns = judged_in_turns(sweep.judgement)
    noisy = sum((spread(case) or 0) > _NOISY_SPREAD for case in started if case.id not in in_turns)
    if noisy:
        warning = f"In {counted(noisy, 'case')} the trials differ by over {_NOISY_SPREAD:.0%}."
        say(console, f"\n{warning} Do not trust a difference smaller than the spread.", "yellow")
    if in_turns:
        apart = "The verdicts below have a before and after of their own"
        say(console, f"\nThese times follow the machine's speed tonight. {apart}.", "dim")
    for finding in sweep.findings:
        say(console, f"\n{finding.kind}: {finding.message}", "yellow")
        say_details(console, next=finding.next_step)
    _print_findings(console, sweep.cases, in_turns)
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
    variants = {case.id: case.variant for case in cases}
    compared = [c for c in cases if "speedup" in c.metrics and c.id != c.baseline_id]
    groups = _grouped(compared, lambda c: (c.variant, c.place, variants[c.baseline_id or ""]))
    for (variant, place, baseline), group in groups.items():
        if len(group) > 1:
            mean = geometric_mean(case.metrics["speedup"] for case in group)
            over = f"geometric mean of {counted(len(group), 'shape')}"
            say(
                console,
                f"{variant} on {place}: {mean:.2f}x the speed of {baseline} ({over})",
                "dim",
            )


def _print_findings(console: Console, cases: list[CaseResult], in_turns: set[str]) -> None:
    groups: dict[tuple[str, str], list[tuple[str, CaseResult]]] = {}
    for case in cases:
        for finding in findings_of(case, in_turns):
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
    log = case.log and (why_pruned(Path(case.log)) or case.log)
    say_details(console, cause=case.reason, log=log, rerun=case.rerun)


def _grouped(
    cases: Iterable[CaseResult], key: Callable[[CaseResult], K]
) -> dict[K, list[CaseResult]]:
    groups: dict[K, list[CaseResult]] = {}
    for case in cases:
        groups.setdefault(key(case), []).append(case)
    return groups


def spread(case: CaseResult) -> float | None:
    """The range of the trials' medians, over their median."""
    trials = case.recheck or case.trials
    medians = [median(t.samples["latency_us"]) for t in trials if "latency_us" in t.samples]
    return (max(medians) - min(medians)) / median(medians) if len(medians) > 1 else None


def print_kernel_table(console: Console, cases: list[CaseResult]) -> None:
    """The title has the shape values that all rows share, and a line above each shape the rest."""
    shared = {
        key: value
        for key, value in cases[0].shape.items()
        if all(key in case.shape and case.shape[key] == value for case in cases)
    }
    columns, hidden = _columns(cases), []
    for heading in _EXPENDABLE:
        if heading in columns and cell_len(_line(columns, 0)) > console.width:
            hidden.append(heading)
            del columns[heading]
    rows_by_shape: dict[str, list[int]] = {}
    has_modes = len({case.mode for case in cases}) > 1
    for row, case in enumerate(cases, start=1):
        own = {key: value for key, value in case.shape.items() if key not in shared}
        if has_modes:  # a forward case has no mode in its shape
            own = {key: own[key] for key in own if key != "mode"} | {"mode": case.mode}
        rows_by_shape.setdefault(spaced(own), []).append(row)

    say(console, f"\n{cases[0].kernel}  {spaced(shared)}", "bold")
    say(console, _line(columns, 0), "dim")
    for shape, rows in rows_by_shape.items():
        if len(rows_by_shape) > 1:
            say(console, shape or "(as above)", "cyan")
        for row in rows:
            say(console, _line(columns, row), "" if cases[row - 1].status == "ok" else "red")
        for contest in contests(cases[row - 1] for row in rows):
            say(console, f"  fastest on {contest[0].place}: {fastest_variant(contest)}", "green")
    if hidden:
        say(console, f"A wider terminal, or --json, also shows {', '.join(hidden)}.", "dim")


def _columns(cases: list[CaseResult]) -> dict[str, list[str]]:
    """Those that have any value: the heading and then each case's cell, padded to one width."""
    any_failed = any(case.status != "ok" for case in cases)
    cells: dict[str, Callable[[CaseResult], str]] = {
        "backend": lambda case: case.place,
        "variant": lambda case: case.variant,
        "status": lambda case: case.status if any_failed else "",
        "latency": _shown("latency_us"),
        "spread": _shown_spread,
        "start-up": _shown("startup_us"),
        "compile": _shown("compile_s"),
        "TFLOP/s": _shown("tflops"),
        "GB/s": _shown("gbps"),
        "speed-up": _shown("speedup"),
        "interval": speedup_interval,
        "registers": _shown("registers"),
        "spills": _shown("spill_bytes"),
        "shared": _shown("shared_memory_bytes"),
    }
    columns = {}
    for heading, cell in cells.items():
        texts = [cell(case) for case in cases]
        if any(texts):
            columns[heading] = padded([heading, *texts], flush_right=heading not in _LABELS)
    return columns


def _line(columns: dict[str, list[str]], row: int) -> str:
    return "".join(f"  {cells[row]}" for cells in columns.values()).rstrip()


def _shown_spread(case: CaseResult) -> str:
    share = spread(case)
    return "" if share is None else f"{share:.1%}"


def _shown(name: str) -> Callable[[CaseResult], str]:
    return lambda case: format_metric(name, case.metrics[name]) if name in case.metrics else ""
