#!/usr/bin/env python3
"""How often `ab` is right, live on `cpu`, beside two usual rules. docs/measured.md has the method.

Every comparison is a case of a real `ab` command. `--scale 0.1` runs a tenth of them.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from scipy.stats import ttest_ind

# A call is `STEPS` equal pieces of real work, so 102 of them are 2% more.
KERNELS = """
import torch

STEPS = {steps}

def inputs(kind, size, copy):
    return torch.randn(size, size), torch.randn(size, size), kind

def reference(a, b, kind):
    return PIECES[kind](a, b)

def run(a, b, kind):
    piece = PIECES[kind]
    for _ in range(STEPS):
        result = piece(a, b)
    return result

PIECES = {{
    "gemm": lambda a, b: a @ b,
    "scale": lambda a, b: torch.add(a, b, alpha=2),
    "softmax": lambda a, b: torch.softmax(a, -1),
}}
"""
SIZES = {"gemm": 48, "scale": 128, "softmax": 64}
# It sleeps, computes and streams through memory, in spells of uneven length.
NEIGHBOUR = """
import os, random, sys, time
os.sched_setaffinity(0, [int(sys.argv[1])])
memory = bytearray(64 << 20)
while os.getppid() == int(sys.argv[2]):
    mood, until = random.random(), time.monotonic() + random.expovariate(1 / 0.3)
    while time.monotonic() < until:
        time.sleep(0.01) if mood < 0.4 else memory.count(1) if mood < 0.7 else sum(range(9999))
"""


@dataclass(frozen=True)
class Scenario:
    name: str
    comparisons: int
    extra_steps: int = 0
    has_neighbour: bool = False
    across_copies: bool = False


SCENARIOS = [
    Scenario("identical", 228),
    Scenario("identical, noisy neighbour", 60, has_neighbour=True),
    Scenario("identical, two environments", 12, across_copies=True),
    Scenario("+2%", 48, 2),
    Scenario("+2%, noisy neighbour", 12, 2, has_neighbour=True),
    Scenario("+3%", 48, 3),
    Scenario("+3%, noisy neighbour", 12, 3, has_neighbour=True),
]
_CASES_A_COMMAND = 12


@dataclass
class Tally:
    verdicts: list[str] = field(default_factory=list)
    # Cases with `slower` or `faster` in any metric.
    alarms: int = 0
    case_s: list[float] = field(default_factory=list)
    command_s: float = 0.0
    latency_us: list[float] = field(default_factory=list)
    pooled_t: list[str] = field(default_factory=list)
    threshold: list[str] = field(default_factory=list)


def write_project(folder: Path, steps: int, cases: int) -> None:
    (folder / "conf/kernel").mkdir(parents=True)
    (folder / "work.py").write_text(KERNELS.format(steps=steps))
    kinds = list(SIZES.items())
    shapes = [dict(zip(("kind", "size"), kinds[i % 3], strict=True), copy=i) for i in range(cases)]
    config = {"module": "work", "variants": {"run": {"fn": "run"}}, "shapes": {"default": shapes}}
    (folder / "conf/kernel/work.yaml").write_text(json.dumps(config))


def copy_environment(to: Path) -> str:
    """Hard links: the same bytes under another path, as a second install of one SDK has."""
    if not to.exists():
        linked = subprocess.run(["cp", "-al", sys.prefix, to], stderr=subprocess.DEVNULL)
        if linked.returncode:
            subprocess.run(["cp", "-aT", "--remove-destination", sys.prefix, to], check=True)
    return str(to / "bin/python")


@contextlib.contextmanager
def neighbours(wanted: bool) -> Iterator[None]:
    cores = sorted(os.sched_getaffinity(0)) if wanted else []
    command = [sys.executable, "-c", NEIGHBOUR]
    started = [subprocess.Popen([*command, str(core), str(os.getpid())]) for core in cores]
    try:
        yield
    finally:
        for process in started:
            process.kill()
            process.wait()


def orchestrate(folder: Path, home: Path, workers: int, *words: str) -> Any:
    common = ["+kernel=work", "backend=cpu", "tracking=off", "cluster=inline"]
    command = [sys.executable, "-m", "orchestrator", *words, *common, f"cluster.workers={workers}"]
    env = os.environ | {"ORCHESTRATOR_HOME": str(home)}
    done = subprocess.run([*command, "--json"], cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode not in (0, 1):
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def run_ab(base: Path, head: Path, words: list[str], workers: int, tally: Tally) -> None:
    from orchestrator.store.reading import read_sweep

    home, started = head.parent / "home", time.monotonic()
    answer = orchestrate(head, home, workers, "ab", f"base.dir={base}", *words)
    tally.command_s += time.monotonic() - started
    rows = answer["comparisons"]
    tally.verdicts += [row["verdict"] for row in rows if row["metric"] == "latency_us"]
    tally.latency_us += [row["base"] for row in rows if row["metric"] == "latency_us"]
    tally.alarms += len({row["id"] for row in rows if row["verdict"] in ("slower", "faster")})
    cases = read_sweep(home / "sweeps" / answer["head"]["sweep_id"]).cases
    tally.case_s += [case.duration_s or 0.0 for case in cases]


def run_usual(sides: list[tuple[Path, list[str]]], workers: int, tally: Tally) -> None:
    """All of one side, then all of the other."""
    pooled = []
    for folder, words in sides:
        home = folder.parent / f"home-{folder.name}"
        cases = orchestrate(folder, home, workers, "sweep", "measure.samples=50", *words)["cases"]
        pooled.append([[s for t in c["trials"] for s in t["samples"]["latency_us"]] for c in cases])
    for before, after in zip(*pooled, strict=True):
        change = fmean(after) / fmean(before) - 1
        direction = "slower" if change > 0 else "faster"
        tally.pooled_t.append(direction if ttest_ind(before, after).pvalue < 0.05 else "same")
        tally.threshold.append(direction if abs(change) > 0.05 else "same")


def measure(scenario: Scenario, args: argparse.Namespace, scratch: Path) -> Tally:
    tally, left = Tally(), max(round(scenario.comparisons * args.scale), 1)
    python = copy_environment(scratch / "environment") if scenario.across_copies else None
    with neighbours(scenario.has_neighbour):
        while left:
            cases = min(left, args.cases)
            left -= cases
            folder = Path(tempfile.mkdtemp(dir=scratch))
            base, head = folder / "base", folder / "head"
            write_project(base, 100, cases)
            write_project(head, 100 + scenario.extra_steps, cases)
            run_ab(base, head, [f"head.python={python}"] if python else [], args.workers, tally)
            if len(tally.pooled_t) < args.usual:
                other = [f"backend.python={python}"] if python else []
                run_usual([(base, []), (head, other)], args.workers, tally)
    return tally


def report(scenario: Scenario, tally: Tally) -> str:
    count = len(tally.verdicts)

    def called(verdicts: list[str]) -> str:
        hits = ("slower",) if scenario.extra_steps else ("slower", "faster")
        return f"{sum(verdict in hits for verdict in verdicts)}/{len(verdicts)}"

    ours = called(tally.verdicts) if scenario.extra_steps else f"{tally.alarms}/{count}"
    cells = (
        f"{ours} alarms",
        f"{tally.verdicts.count('same')} same",
        f"{tally.verdicts.count('unclear')} unclear",
        f"{fmean(tally.case_s):.1f} s a case on its core",
        f"{tally.command_s / count:.1f} s of the clock",
        f"calls of {fmean(tally.latency_us) / 1000:.2f} ms",
        f"pooled t {called(tally.pooled_t)}",
        f"5% threshold {called(tally.threshold)}",
    )
    return f"{scenario.name}: {', '.join(cells)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--only", action="append", choices=[s.name for s in SCENARIOS])
    parser.add_argument("--cases", type=int, default=_CASES_A_COMMAND, help="in each command")
    parser.add_argument("--usual", type=int, default=12, help="comparisons by the usual rules")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the sweeps")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for scenario in SCENARIOS:
            if not args.only or scenario.name in args.only:
                tally = measure(scenario, args, args.keep or Path(scratch))
                print(report(scenario, tally), flush=True)


if __name__ == "__main__":
    main()
