#!/usr/bin/env python3
"""How often a plain nightly `sweep` is right, live on `cpu`. docs/measured.md has the method.

Every night is a commit and a real `sweep` of a generated repository. `--scale 0.1` runs fewer.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

from bench_ab import neighbours

# A call is a number of equal steps, so one more of 200 is 0.5% more work.
STEPS = 200
# Of the buffer that the memory-bound kernel streams through.
ROWS = 256
KINDS = ("dispatch", "compute", "memory")
KERNEL = """\
# Night {night}.
import torch
import sdk

def inputs(kind, copy):
    if kind == "memory":  # each step streams through a part that the caches no longer hold
        return torch.randn({rows}, 8192), torch.randn(8192), kind
    size = 4 if kind == "dispatch" else 40
    return torch.randn(size, size), torch.randn(size, size), kind

def reference(a, b, kind):
    return step(a, b, kind, 0)

def step(a, b, kind, index):
    if kind == "memory":
        return a[index % {rows}] + b
    return a + b if kind == "dispatch" else a @ b

def steps(count):
    def run(a, b, kind):
        for index in range(count * sdk.REPEATS - 1, -1, -1):
            result = step(a, b, kind, index)
        return result
    return run

def passes(count):
    one = steps({steps})
    def run(a, b, kind):
        for _ in range(count):
            result = one(a, b, kind)
        return result
    return run

"""
Row = dict[str, Any]


class Repository:
    def __init__(self, scratch: Path, cases: int, workers: int) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=scratch))
        self._cases, self._workers, self._night = cases, workers, 0
        self._packages = Path(tempfile.mkdtemp(dir=scratch), "site-packages")
        self._packages.mkdir()
        (self.folder / "conf/kernel").mkdir(parents=True)
        self._git("init", "--quiet", "--initial-branch=main")
        self.install_sdk(repeats=1)
        self.answer: Any = None
        # The cores' seconds for each case, in each sweep.
        self.core_s: list[float] = []

    def install_sdk(self, repeats: int) -> None:
        """In place of the one before."""
        (self._packages / "sdk.py").write_text(f"BUILD = {self._night}\nREPEATS = {repeats}\n")

    def commit(self, baseline: str | None = None, unit: str = "steps", **counts: int) -> None:
        """A comment changes, so every case's code does."""
        self._night += 1
        variants = "".join(f"{name} = {unit}({count})\n" for name, count in counts.items())
        source = KERNEL.format(night=self._night, rows=ROWS, steps=STEPS)
        (self.folder / "work.py").write_text(source + variants)
        shapes = [{"kind": KINDS[index % 3], "copy": index} for index in range(self._cases)]
        config = {"module": "work", "baseline": baseline, "shapes": {"default": shapes}}
        config["variants"] = {name: {"fn": name} for name in counts}
        (self.folder / "conf/kernel/work.yaml").write_text(json.dumps(config))
        self._git("add", "--all")
        self._git("commit", "--quiet", "-m", f"night {self._night}")

    def sweep(self) -> list[Row]:
        """Its rows for latency."""
        self._night += 1
        words = ["+kernel=work", "backend=cpu", "tracking=off", "cluster=inline", "--json"]
        command = [sys.executable, "-m", "orchestrator", "sweep", *words]
        env = {"ORCHESTRATOR_HOME": ".orchestrator", "PYTHONPATH": str(self._packages)}
        started = time.monotonic()
        done = subprocess.run(
            [*command, f"cluster.workers={self._workers}", "bisect=false"],
            cwd=self.folder,
            env=os.environ | env,
            capture_output=True,
            text=True,
        )
        if done.returncode not in (0, 1):
            sys.exit(done.stderr)
        self.answer = json.loads(done.stdout)
        self.core_s.append((time.monotonic() - started) * self._workers / len(self.answer["cases"]))
        return [row for row in self.rows if row["metric"] == "latency_us"]

    @property
    def rows(self) -> list[Row]:
        return list(self.answer["judgement"]["comparisons"])

    def _git(self, *arguments: str) -> None:
        author = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"]
        subprocess.run(["git", *author, *arguments], cwd=self.folder, check=True)


New = Callable[[int], Repository]


def clean(new: New, scale: float) -> Iterator[str]:
    repository, verdicts, alarms = new(12), Counter[str](), 0
    repository.commit(run=STEPS)
    repository.sweep()
    for _ in range(max(round(13 * scale), 1)):
        repository.commit(run=STEPS)
        verdicts.update(f"{row['verdict']} ({row['method']})" for row in repository.sweep())
        alarms += len({r["id"] for r in repository.rows if r["verdict"] in ("slower", "faster")})
    paired_s = fmean(repository.core_s[1:])
    repository.sweep()
    yield f"{alarms} false alarms in any metric; latency {dict(verdicts)}"
    yield (
        f"a case takes {repository.core_s[0]:.1f} s of a core on its first night, "
        f"{paired_s:.1f} s paired and {repository.core_s[-1]:.1f} s unchanged"
    )


def slowdowns(new: New, scale: float) -> Iterator[str]:
    repository = new(max(round(12 * scale), 3))
    repository.commit(two=STEPS, three=STEPS)
    repository.sweep()
    nights = []
    for _ in range(2):  # the second changes the code again, so it is measured afresh
        repository.commit(two=round(STEPS * 1.02), three=round(STEPS * 1.03))
        nights.append(repository.sweep())
    for variant, size in (("two", "2%"), ("three", "3%")):
        own = [[row for row in rows if row["variant"] == variant] for rows in nights]
        first, second = ({row["id"] for row in rows if row["verdict"] == "slower"} for rows in own)
        caught = f"{len(first)} of {len(own[0])} caught on their first night"
        yield f"{size}: {caught}, {len(first & second)} of them red on the next"


def creep(new: New, scale: float) -> Iterator[str]:
    repository, red_at = new(3), dict[str, float]()
    for night in range(6):
        repository.commit(run=STEPS + night)
        for row in repository.sweep():
            if row["verdict"] == "slower":
                red_at.setdefault(row["shape"]["kind"], night / STEPS)
        if len(red_at) == len(KINDS):
            break
    yield ", ".join(
        f"{k}: red at {red_at[k]:.1%}" if k in red_at else f"{k}: not red" for k in KINDS
    )


def speedups(new: New, scale: float) -> Iterator[str]:
    # Repeats of one function. More steps would also touch more memory, and cost more each.
    repository, counts = new(max(round(6 * scale), 3)), {"twin": 1, "twice": 2}
    repository.commit(baseline="run", unit="passes", run=1, **counts)
    repository.sweep()
    near = held = total = 0
    for case in repository.answer["cases"]:
        if case["variant"] in counts:
            truth, found = 1 / counts[case["variant"]], case["metrics"]
            near += abs(found["speedup"] / truth - 1) <= 0.02
            held += found["speedup_low"] <= truth <= found["speedup_high"]
            total += 1
    yield f"{near} of {total} within 2% of the truth, and {held} intervals hold it"


def sdk_in_place(new: New, scale: float) -> Iterator[str]:
    repository, red, nights = new(6), 0, max(round(10 * scale), 1)
    repository.commit(run=STEPS)
    repository.sweep()
    for _ in range(nights):
        repository.install_sdk(repeats=1)
        assert {row["method"] for row in repository.sweep()} == {"stored"}
        red += repository.answer["judgement"]["exit_code"] == 1
    repository.install_sdk(repeats=2)
    caught = [row["verdict"] == "slower" for row in repository.sweep()]
    yield f"{red} of {nights} clean nights exit 1; a doubling is caught in {sum(caught)} of 6 cases"


SCENARIOS = {each.__name__: each for each in (clean, slowdowns, creep, speedups, sdk_in_place)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--only", action="append", choices=SCENARIOS)
    parser.add_argument("--machine", action="append", choices=["quiet", "neighbour"])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the repositories")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:

        def new(cases: int) -> Repository:
            return Repository(args.keep or Path(scratch), cases, args.workers)

        for name in args.only or SCENARIOS:
            for machine in args.machine or ["quiet", "neighbour"]:
                with neighbours(machine == "neighbour"):
                    for line in SCENARIOS[name](new, args.scale):
                        print(f"{name}, {machine}: {line}", flush=True)


if __name__ == "__main__":
    main()
