#!/usr/bin/env python3
"""Planning and sweeping at a size and at ten times it. docs/measured.md has the method."""

import argparse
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


def plan(folder: Path, count: int) -> Timed:
    return timed((*ORCHESTRATOR, "plan", *TRIVIAL, cases(count)), folder)


def sweep(folder: Path, count: int) -> Timed:
    took = timed((*ORCHESTRATOR, "sweep", *TRIVIAL, cases(count)), folder)
    require_runs(folder, count)
    return took


JOBS = {
    "plan": (plan, "cases", (10_000, 100_000)),
    "sweep": (sweep, "cases", (200, 2000)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=JOBS)
    only = parser.parse_args().only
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
