"""How near a sweep on 16 devices comes to the ideal time: simulated, then live.

The ideal is the cases' total time over 16, or the longest case if that is more. The simulation runs
the real scheduler on a fake clock, over many seeds and also at ten times the cases. It has no
overhead, so all of its excess is devices that stand idle at the end. The live sweeps run the first
seed of the first kind as sleeping kernels, on a Ray cluster with declared devices.

Usage: .venv/bin/python scripts/bench_fleet.py [--simulated]
It takes about 4 minutes, or under one with --simulated, and needs the `dev` extra.
"""

import argparse
import random
import sys
import tempfile
from pathlib import Path
from statistics import fmean

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.run.cluster import Node, RayCluster, ray_cluster
from tests.run.simulation import Simulation, hidden_lengths, kernel_grid, stated_lengths
from tests.support import orchestrate, write_kernel

NODES, DEVICES_EACH, CASES = 4, 4, 64
# The most time over the ideal.
TARGETS = {"no history": 0.20, "history": 0.10}
KINDS = {
    "the shape states the length": stated_lengths,
    "kernels x variants x shapes": kernel_grid,
    "nothing predicts the length": hidden_lengths,
}
# By the number of cases.
SEEDS = {CASES: 100, 10 * CASES: 10}
SOURCE = """
    import functools, time
    import torch

    sleep_once = functools.cache(time.sleep)

    def inputs(case, seconds):
        return torch.zeros(1), seconds

    def reference(x, seconds):
        return x

    def sleeps(x, seconds):
        sleep_once(seconds)
        return x
"""
BACKEND = "adapter: orchestrator_backends.cpu:CpuAdapter\nresource: GPU\n"
WORDS = ("+kernel=sleep", "backend=declared", "measure.trials=1", "measure.samples=1")


def write_project(folder: Path, lengths: list[float]) -> None:
    shapes = [{"case": number, "seconds": seconds} for number, seconds in enumerate(lengths)]
    config = f"variants: {{v: {{fn: sleeps}}}}\nshapes: {{default: {shapes}}}"
    write_kernel(folder, "sleep", SOURCE, config)
    (folder / "conf" / "backend").mkdir()
    (folder / "conf" / "backend" / "declared.yaml").write_text(BACKEND)


def span_s(folder: Path, cluster: RayCluster) -> float:
    """From the start of the first case to the end of the last."""
    # An experiment lends the next sweep its durations, but no baseline to send cases round again.
    words = (*cluster.words, *WORDS, "experiment=true", "tracking=off", "--json")
    sweep = orchestrate(folder, "sweep", *words, env=cluster.env)
    if [case["status"] for case in sweep.cases] != ["ok"] * CASES:
        sys.exit(sweep.err)
    ends = [case["started_at"] + case["duration_s"] for case in sweep.cases]
    return float(max(ends) - min(case["started_at"] for case in sweep.cases))


def simulate(kind: str, cases: int) -> dict[str, list[float]]:
    """The excess for each seed, by what the scheduler knows."""
    excess: dict[str, list[float]] = {"plan's order": [], "no history": [], "history": []}
    for seed in range(SEEDS[cases]):
        rng = random.Random(seed)
        simulation = Simulation(KINDS[kind](rng, cases), NODES, DEVICES_EACH)
        last_night = {i: s * rng.lognormvariate(0, 0.1) for i, s in simulation.seconds.items()}
        # Cases that are expected to take equally long are not reordered.
        excess["plan's order"].append(simulation.run(dict.fromkeys(last_night, 1)))
        excess["no history"].append(simulation.run())
        excess["history"].append(simulation.run(last_night))
    return excess


def simulated() -> bool:
    print("Simulated time over the ideal: the mean of the seeds (and 9 in 10 of them are within)")
    is_met = True
    for cases, seeds in SEEDS.items():
        print(f"{cases} cases, {seeds} seeds")
        for kind, make in KINDS.items():
            excess = simulate(kind, cases)
            cells = (
                f"{label} {fmean(found):5.1%} ({sorted(found)[seeds * 9 // 10 - 1]:5.1%})"
                for label, found in excess.items()
            )
            print(f"  {kind}:", *cells, sep="  ", flush=True)
            if make is not hidden_lengths:  # there no order can beat chance
                is_met &= all(fmean(excess[label]) <= most for label, most in TARGETS.items())
    return is_met


def live() -> bool:
    lengths = [seconds for _, seconds in stated_lengths(random.Random(0), CASES)]
    devices = NODES * DEVICES_EACH
    ideal_s = max(sum(lengths) / devices, *lengths)
    nodes = {
        f"n{n}": Node(DEVICES_EACH, [str(n * DEVICES_EACH + d) for d in range(DEVICES_EACH)])
        for n in range(NODES)
    }
    print(f"Live: {CASES} cases of {min(lengths)} to {max(lengths)} s on {devices} devices")
    print(f"  ideal      {ideal_s:5.1f} s", flush=True)
    is_met = True
    with tempfile.TemporaryDirectory() as folder, ray_cluster(nodes) as cluster:
        write_project(Path(folder), lengths)
        for label, most in TARGETS.items():
            taken_s = span_s(Path(folder), cluster)
            excess = taken_s / ideal_s - 1
            print(f"  {label:<10} {taken_s:5.1f} s  {excess:+.1%}", flush=True)
            is_met &= excess <= most
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--simulated", action="store_true", help="leave out the live sweeps")
    only_simulated = parser.parse_args().simulated
    is_met = simulated()
    if not only_simulated:
        is_met &= live()
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
