#!/usr/bin/env python3
"""Planning, sweeping and history at a size and at ten times it. docs/measured.md has the method."""

import argparse
import random
import tempfile
from pathlib import Path

from benchmarking import (
    ORCHESTRATOR,
    TRIVIAL,
    Timed,
    cases,
    compile_product,
    require_runs,
    timed,
    write_project,
)

from orchestrator.model.results import CaseResult, Sweep
from orchestrator.store.journal import Journal
from orchestrator_backends.common.redact import Redactor
from orchestrator_backends.protocol import StepResult

CASES_A_NIGHT, TRIALS = 1000, 5


def plan(folder: Path, count: int) -> Timed:
    return timed((*ORCHESTRATOR, "plan", *TRIVIAL, cases(count)), folder)


def sweep(folder: Path, count: int) -> Timed:
    took = timed((*ORCHESTRATOR, "sweep", *TRIVIAL, cases(count)), folder)
    require_runs(folder, count)
    return took


def history(folder: Path, nights: int) -> Timed:
    for night in range(nights):
        made = [_made_case(n, night >= nights / 2) for n in range(CASES_A_NIGHT)]
        started_at = 1.7e9 + night * 86400
        stored = Sweep(f"20260101-000000-{night:06x}", started_at, "sweep", {}, made)
        Journal(folder / ".orchestrator", stored, Redactor()).finish()
    command = (*ORCHESTRATOR, "history")
    timed(command, folder)  # writes the summaries
    return timed(command, folder)


def _made_case(n: int, is_late: bool) -> CaseResult:
    """Three noisy metrics. One case in ten gets slower halfway."""
    case = CaseResult(f"k/v/n={n}/cpu", "k", "v", {"n": n}, "cpu", None, "node", "ok")
    case.environment = {f"key{index}": f"value {index}" for index in range(20)}
    case.series = f"{n:016x}"
    level_us = random.gauss(120 if is_late and n % 10 == 0 else 100, 1)
    for _ in range(TRIALS):
        once = {"startup_us": random.gauss(500, 50), "compile_s": random.gauss(2, 0.1)}
        case.trials.append(StepResult({"latency_us": [random.gauss(level_us, 1)]}, once))
    return case


JOBS = {
    "plan": (plan, "cases", (10_000, 100_000)),
    "sweep": (sweep, "cases", (200, 2000)),
    "history": (history, "sweeps", (10, 100)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=JOBS)
    only = parser.parse_args().only
    random.seed(0)
    compile_product()
    for name in [only] if only else JOBS:
        job, unit, sizes = JOBS[name]
        before = None
        for size in sizes:
            with tempfile.TemporaryDirectory() as folder:
                took = job(write_project(Path(folder)), size)
            line = f"{name:<8}{size:>8,} {unit:<7}{took.seconds:7.1f} s{took.peak_mib:6.0f} MiB"
            if before:
                line += f"  {took.seconds / before.seconds:.1f}x the time"
                line += f", {took.peak_mib / before.peak_mib:.1f}x the memory"
            print(line, flush=True)
            before = took


if __name__ == "__main__":
    main()
