#!/usr/bin/env python3
"""How long a history takes to read from its summary files, beside reading the journals."""

import argparse
import dataclasses
import random
import resource
import tempfile
import time
from pathlib import Path

from orchestrator._results import CaseResult, Sweep
from orchestrator._summary import summary_of
from orchestrator.store._archive import Archive
from orchestrator.store._journal import JOURNAL, Journal, journal_stamp, read_sweep
from orchestrator.store._summaries import SUMMARY, encode
from orchestrator_backends._secrets import Redactor
from orchestrator_backends._wire import Outcome, Report

TRIALS, SAMPLES = 5, 100


def made_case(n: int) -> CaseResult:
    case = CaseResult(f"k/v/n={n}/cpu", "k", "v", {"n": n}, "cpu", None, "node", "ok")
    case.environment = {f"key{index}": f"value {index}" for index in range(20)}
    case.series = f"{n:016x}"
    for _ in range(TRIALS):
        samples = [round(random.gauss(100, 1), 3) for _ in range(SAMPLES)]
        once = {"startup_us": random.gauss(500, 50), "compile_s": random.gauss(2, 0.1)}
        case.trials.append(Report({"latency_us": samples}, once))
    return case


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweeps", type=int, default=100)
    parser.add_argument("--cases", type=int, default=1000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        journal = Journal(Path(scratch), Sweep("first", 0, "sweep", {}, []), Redactor())
        for n in range(args.cases):
            journal.add(made_case(n), Outcome("node"))
        journal.finish()
        started = time.process_time()
        summary = summary_of(read_sweep(journal.folder))
        one_journal_s = time.process_time() - started

        home = Path(scratch, "home")
        for day in range(args.sweeps):  # one sweep under many ids
            folder = home / "sweeps" / f"20260101-000000-{day:06x}"
            folder.mkdir(parents=True)
            (folder / JOURNAL).hardlink_to(journal.folder / JOURNAL)
            renamed = dataclasses.replace(summary, sweep_id=folder.name)
            (folder / SUMMARY).write_bytes(encode(renamed, journal_stamp(folder)))
        started = time.process_time()
        readings = sum(len(found.readings) for found in Archive(home, None).summaries())
        took_s = time.process_time() - started
        sizes = [(folder / name).stat().st_size / 1024 for name in (SUMMARY, JOURNAL)]

    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{readings} readings in {took_s:.1f} s of processor time and {peak_mib:.0f} MiB")
    print(f"A summary reads {one_journal_s * args.sweeps / took_s:.0f}x as fast as its journal")
    print(f"It takes {sizes[0]:.0f} KiB, and the journal {sizes[1]:.0f} KiB")


if __name__ == "__main__":
    main()
