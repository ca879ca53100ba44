#!/usr/bin/env python3
"""How often a plain `sweep` names a night's two guilty commits. docs/measured.md has the method."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from bench_sweep import STEPS, Repository, Row
from benchmarking import ORCHESTRATOR

from orchestrator.git import git

COMMITS, SLOWDOWNS = 16, (0.05, 0.10)


@dataclass(frozen=True)
class Run:
    named_both: bool
    innocent: int
    seconds: float
    search_s: float
    measurements: int
    pairs: int


def draw_night(seed: int) -> tuple[dict[int, float], int]:
    """The guilty commits with their slowdowns, and the one that does not run."""
    draw = random.Random(seed)
    guilty = dict(zip(draw.sample(range(COMMITS), len(SLOWDOWNS)), SLOWDOWNS, strict=True))
    # The sweep runs the last. No measurement can tell a culprit from a parent that does not run.
    places = [index for index in range(COMMITS - 1) if not {index, index + 1} & guilty.keys()]
    return guilty, draw.choice(places)


def red_sweep(repository: Repository) -> tuple[list[Row], float]:
    """Its rows, and the seconds from the start of its search to its end."""
    words = ["+kernel=work", "backend=cpu", "tracking=off", "cluster=inline", "--json"]
    packages = next(repository.folder.parent.glob("*/site-packages"))
    env = os.environ | {"ORCHESTRATOR_HOME": ".orchestrator", "PYTHONPATH": str(packages)}
    command, said, began = [*ORCHESTRATOR, "sweep", *words], "", None
    with tempfile.TemporaryFile() as answer:
        with subprocess.Popen(
            command,
            cwd=repository.folder,
            env=env,
            stdout=answer,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            for line in process.stderr or ():
                said += line
                if "bisect=false" in line:
                    began = time.monotonic()
        if process.returncode not in (0, 1):
            sys.exit(said)
        answer.seek(0)
        rows = json.load(answer)["judgement"]["comparisons"]
    return rows, time.monotonic() - began if began else 0.0


def run(seed: int, keep: Path | None) -> Run:
    guilty, broken = draw_night(seed)
    with tempfile.TemporaryDirectory() as scratch:
        repository = Repository(Path(tempfile.mkdtemp(dir=keep or scratch)), cases=1, workers=1)
        repository.commit(run=STEPS)
        repository.sweep()
        steps, commits = STEPS, []
        for index in range(COMMITS):
            steps = round(steps * (1 + guilty.get(index, 0)))
            repository.commit(run=0 if index == broken else steps)  # with no step, it raises
            commits.append(git(repository.folder, "rev-parse", "HEAD").strip())
        started = time.monotonic()
        rows, search_s = red_sweep(repository)
        seconds = time.monotonic() - started
    row = next(row for row in rows if row["metric"] == "latency_us")
    named = {commits.index(each["commit"]): each["change"] for each in row["culprits"]}
    blamed = {commits.index(each["commit"]) for other in rows for each in other["culprits"]}
    innocent = blamed - guilty.keys()
    pairs = sum(step["pairs"] for step in row["steps"])
    found = ", ".join(f"{index} ({change:+.1%})" for index, change in named.items()) or "none"
    print(
        f"seed {seed}: guilty {sorted(guilty)}, broken {broken}; named {found}; "
        f"{len(row['steps'])} measurements, {pairs} pairs, {search_s:.0f} of {seconds:.0f} s"
        + (f"; cause: {row['cause']}" if row["cause"] else ""),
        flush=True,
    )
    return Run(
        named.keys() >= guilty.keys(), len(innocent), seconds, search_s, len(row["steps"]), pairs
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--at-once", type=int, default=2, help="each on a core of its own")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the repositories")
    args = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))[: args.at_once]

    def pin() -> None:
        os.sched_setaffinity(0, {cores.pop()})  # this thread, and what it starts

    seeds = range(args.first_seed, args.first_seed + args.runs)
    with ThreadPoolExecutor(len(cores), initializer=pin) as pool:
        runs = list(pool.map(run, seeds, [args.keep] * args.runs))
    print(
        f"Both were named in {sum(each.named_both for each in runs)} of {len(runs)} runs, "
        f"and {sum(each.innocent for each in runs)} innocent commits.\n"
        f"On average the sweep took {fmean(each.seconds for each in runs):.0f} s. Its search took "
        f"{fmean(each.search_s for each in runs):.0f} s of that, for "
        f"{fmean(each.measurements for each in runs):.1f} measurements and "
        f"{fmean(each.pairs for each in runs):.0f} pairs."
    )


if __name__ == "__main__":
    main()
