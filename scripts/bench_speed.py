#!/usr/bin/env python3
"""Our sweep beside the usual way of doing its job, in one run. docs/measured.md has the method."""

import argparse
import contextlib
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from benchmarking import ORCHESTRATOR, TRIVIAL, cases, timed, write_project

from orchestrator.run.ray.embedded import private_settings
from orchestrator.tracking.client import create_database, load_mlflow
from orchestrator.tracking.location import mlflow_environment

LAUNCHER = "hydra-ray-launcher==1.2.2"
# Enough on each side to stand well clear of the noise in its start.
MORE_CASES = {"ours": 200, "usual": 10}
TARGETS_S = {"--help": 0.3, "sweep --help": 0.3, "config error": 2, "plan": 2}


class Contest:
    """Each sweep gets a new project, with an MLflow store that exists and is empty."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        # Apart from our environment, and without its AWS dependencies and old cloudpickle.
        pip = (sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target")
        subprocess.run([*pip, scratch / "launcher", LAUNCHER], check=True)
        load_mlflow()
        create_database(scratch / "empty.db")

    def ours(self, count: int) -> float:
        folder, store = self._project()
        seconds = timed((*ORCHESTRATOR, "sweep", *TRIVIAL, cases(count)), folder).seconds
        _require_runs(store, count)
        return seconds

    def usual(self, count: int) -> float:
        folder, store = self._project()
        shutil.copy(Path(__file__).with_name("usual_way.py"), folder)
        env = mlflow_environment() | private_settings(folder)
        env["MLFLOW_TRACKING_URI"] = f"sqlite:///{store}"
        env["PYTHONPATH"] = f"{self._scratch / 'launcher'}:{folder}"
        words = (
            f"+n=range(1,{count + 1})",
            "hydra/launcher=ray",
            "hydra.launcher.ray.init.address=local",
            "+hydra.launcher.ray.init.include_dashboard=false",
            "+hydra.launcher.ray.remote.max_calls=1",
        )
        seconds = timed((sys.executable, "usual_way.py", "--multirun", *words), folder, env).seconds
        _require_runs(store, count)
        return seconds

    def command(self, *words: str, expect: int = 0) -> float:
        return timed(words, self._project()[0], expect=expect).seconds

    def _project(self) -> tuple[Path, Path]:
        folder = write_project(Path(tempfile.mkdtemp(dir=self._scratch)))
        (folder / ".orchestrator").mkdir()
        store = shutil.copy(self._scratch / "empty.db", folder / ".orchestrator" / "mlflow.db")
        return folder, Path(store)


def _require_runs(store: Path, count: int) -> None:
    with contextlib.closing(sqlite3.connect(store)) as database:
        query = "SELECT COUNT(*) FROM latest_metrics WHERE key = 'latency_us'"
        if (stored := database.execute(query).fetchone()[0]) != count:
            sys.exit(f"MLflow has {stored} of {count} cases")


def contestants(contest: Contest) -> dict[str, Callable[[], float]]:
    ours = partial(contest.command, *ORCHESTRATOR)
    return {
        "import torch": partial(contest.command, sys.executable, "-c", "import torch"),
        "inline": partial(ours, "sweep", *TRIVIAL, "cluster=inline", "tracking=off"),
        "ours, one": partial(contest.ours, 1),
        "usual, one": partial(contest.usual, 1),
        "ours, many": partial(contest.ours, 1 + MORE_CASES["ours"]),
        "usual, many": partial(contest.usual, 1 + MORE_CASES["usual"]),
        "--help": partial(ours, "--help"),
        "sweep --help": partial(ours, "sweep", "--help"),
        "config error": partial(ours, "sweep", "+kernel=lora", "measure.trails=1", expect=2),
        "plan": partial(ours, "plan", "+kernel=lora"),
    }


def report(took: dict[str, float]) -> None:
    ours, usual = (
        (took[f"{side}, many"] - took[f"{side}, one"]) / more for side, more in MORE_CASES.items()
    )
    print(f"One more case: {ours * 1e3:.0f} ms against {usual * 1e3:.0f} ms, ", end="")
    print(f"{usual / ours:.1f} times lower (target: 30)")
    for label, mine, theirs, target in (
        ("One case on Ray, against the usual way", "ours, one", "usual, one", 0.7),
        ("One case inline, against `import torch`", "inline", "import torch", 2),
    ):
        times = f"{took[mine]:.2f} s against {took[theirs]:.2f} s"
        print(f"{label}: {times}, {took[mine] / took[theirs]:.2f} of it (target: {target})")
    for name, target_s in TARGETS_S.items():
        print(f"{name}: {took[name]:.2f} s (target: {target_s} s)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    seconds: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        runs = contestants(Contest(Path(scratch)))
        for _ in range(rounds):
            for name, run in runs.items():
                seconds.setdefault(name, []).append(run())
                print(f"{name:<14}{seconds[name][-1]:6.2f} s", file=sys.stderr)
    report({name: median(values) for name, values in seconds.items()})


if __name__ == "__main__":
    main()
