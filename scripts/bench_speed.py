#!/usr/bin/env python3
"""Our sweep beside the usual way of doing its job, in one run. docs/measured.md has the method."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from benchmarking import (
    ORCHESTRATOR,
    STORE,
    TRIVIAL,
    cases,
    compile_product,
    require_runs,
    timed,
    write_project,
)

from orchestrator.run.ray.embedded import private_settings
from orchestrator.tracking.client import create_database, load_mlflow
from orchestrator.tracking.location import mlflow_environment

LAUNCHER = "hydra-ray-launcher==1.2.2"
# Enough on each side to stand well clear of the noise in its start. Even, since two run at once.
MORE_CASES = {"ours": 200, "usual": 6}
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
        folder = self._project()
        seconds = timed((*ORCHESTRATOR, "sweep", *TRIVIAL, cases(count)), folder).seconds
        require_runs(folder, count)
        return seconds

    def usual(self, count: int) -> float:
        folder = self._project()
        shutil.copy(Path(__file__).with_name("usual_way.py"), folder)
        env = mlflow_environment() | private_settings(folder)
        env["MLFLOW_TRACKING_URI"] = f"sqlite:///{folder / STORE}"
        env["PYTHONPATH"] = f"{self._scratch / 'launcher'}:{folder}"
        words = (
            f"+n=range(1,{count + 1})",
            "hydra/launcher=ray",
            "hydra.launcher.ray.init.address=local",
            "+hydra.launcher.ray.init.include_dashboard=false",
            "+hydra.launcher.ray.remote.max_calls=1",
        )
        seconds = timed((sys.executable, "usual_way.py", "--multirun", *words), folder, env).seconds
        require_runs(folder, count)
        return seconds

    def command(self, *words: str, expect: int = 0) -> float:
        return timed(words, self._project(), expect=expect).seconds

    def _project(self) -> Path:
        folder = write_project(Path(tempfile.mkdtemp(dir=self._scratch)))
        (folder / STORE).parent.mkdir()
        shutil.copy(self._scratch / "empty.db", folder / STORE)
        return folder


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


def one_more_case(took: dict[str, float]) -> list[float]:
    """Its seconds for us, and the usual way."""
    return [(took[f"{side}, many"] - took[f"{side}, one"]) / n for side, n in MORE_CASES.items()]


def report(rounds: list[dict[str, float]]) -> None:
    took = {name: median(each[name] for each in rounds) for name in rounds[0]}
    by_round = ", ".join(f"{usual / ours:.0f}" for ours, usual in map(one_more_case, rounds))
    ours, usual = one_more_case(took)
    print(f"One more case: {ours * 1e3:.0f} ms against {usual * 1e3:.0f} ms, ", end="")
    print(f"{usual / ours:.1f} times lower (target: 50; round by round: {by_round})")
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
    rounds: list[dict[str, float]] = [{} for _ in range(parser.parse_args().rounds)]
    compile_product()
    with tempfile.TemporaryDirectory() as scratch:
        runs = contestants(Contest(Path(scratch)))
        for took in rounds:
            for name, run in runs.items():
                took[name] = run()
                print(f"{name:<14}{took[name]:6.2f} s", file=sys.stderr)
    report(rounds)


if __name__ == "__main__":
    main()
