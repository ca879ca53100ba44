"""Scores `change_points` on labelled, freshly injected and simulated series, and times `history`.

The labelled series are read from $ORCHESTRATOR_CORPUS/history, and skipped without it.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

from orchestrator import change_points

WITHIN = 5
LEAST_F1, LEAST_PRECISION = 0.86, 0.95
STEPS = (0.02, 0.03, 0.05, 0.10, 0.20)


def capped_squares(values):
    """The peer: optimal segmentation of logs under squared loss capped at two deviations."""
    logs = np.log(values)
    moves = np.diff(logs)
    deviation = max(1.4826 * np.median(np.abs(moves - np.median(moves))) / np.sqrt(2), 1e-4)
    levels = np.quantile(logs, np.linspace(0, 1, 200))
    losses = np.minimum(((logs[:, None] - levels) / deviation) ** 2, 4.0)
    penalty = 2.5 * np.log(len(logs))
    costs, starts, last_start = np.zeros(len(levels)), np.zeros(len(levels), int), []
    for index, loss in enumerate(losses):
        fresh = costs.min() + penalty
        starts[costs > fresh] = index
        costs = np.minimum(costs, fresh) + loss
        last_start.append(int(starts[costs.argmin()]))
    edges = [len(logs)]
    while edges[0]:
        edges.insert(0, last_start[edges[0] - 1])
    sizes = np.diff([np.median(part) for part in np.split(logs, edges[1:-1])])
    return [edge for edge, size in zip(edges[1:-1], sizes, strict=True) if abs(size) >= 0.015]


def score(method, series):
    """Precision, recall, F1, and false alarms a series. A label can be hit once."""
    hits = false = labels = 0
    for values, truth in series:
        unused = list(truth)
        labels += len(truth)
        for found in method(values):
            nearest = min(unused, key=lambda label: abs(label - found), default=None)
            if nearest is not None and abs(nearest - found) <= WITHIN:
                unused.remove(nearest)
                hits += 1
            else:
                false += 1
    f1 = 2 * hits / max(hits + false + labels, 1)
    return hits / max(hits + false, 1), hits / max(labels, 1), f1, false / len(series)


def inject(values, rng, sizes=STEPS):
    """One to three steps, up or down, at least ten values apart."""
    count = rng.integers(1, 4)
    pool = len(values) - 10 * (count + 1)
    places = np.sort(rng.integers(0, pool + 1, count)) + 10 * np.arange(1, count + 1)
    values = np.array(values)
    for place in places:
        values[place:] *= 1 + rng.choice(sizes) * rng.choice([-1, 1])
    return values, places.tolist()


def like(stable, rng):
    """As in gpu_ci, for each series of real noise: itself, three shuffles, and nine with steps.

    The noise is first made another: reversed or not, rotated, and up to twice as large or small.
    """
    series = []
    for values in stable:
        logs = np.roll(np.log(values)[:: rng.choice([-1, 1])], rng.integers(len(values)))
        noise = np.exp(logs * 2 ** rng.uniform(-1, 1))
        series += [(noise, []), *((rng.permutation(noise), []) for _ in range(3))]
        series += [inject(noise, rng) for _ in range(9)]
    return series


def simulated_gpu_noise(rng, count=70):
    """A floor with heavy tails, a slow mode that comes in runs, outliers and some wandering."""
    width = np.exp(rng.uniform(np.log(0.001), np.log(0.02)))
    logs = width * rng.standard_t(rng.uniform(2.5, 10), count)
    logs += lfilter([width * rng.uniform(0, 0.4)], [1, -0.8], rng.normal(size=count))
    if rng.random() < 0.5:
        stickiness = rng.uniform(0, 0.5)
        spells = lfilter([np.sqrt(1 - stickiness**2)], [1, -stickiness], rng.normal(size=count))
        gap = np.exp(rng.uniform(np.log(0.015), np.log(0.3)))
        logs += (spells > rng.uniform(0, 1.3)) * gap * rng.normal(1, rng.uniform(0, 0.3), count)
    logs += (rng.random(count) < rng.uniform(0, 0.1)) * rng.exponential(0.15, count)
    return np.exp(logs)


def staircase(rng):
    """Three to eight levels of 3 to 6 values, 3 to 10% apart, with up to 0.4% of noise."""
    lengths = rng.integers(3, 7, rng.integers(3, 9))
    steps = rng.uniform(0.03, 0.1, rng.choice([1, len(lengths)])) * np.ones(len(lengths))
    steps *= rng.choice([-1, 1], rng.choice([1, len(lengths)]))
    logs = np.repeat(np.cumsum(steps), lengths)
    noise = rng.normal(0, rng.uniform(0.0005, 0.004), len(logs))
    return np.exp(logs + noise), np.cumsum(lengths)[:-1].tolist()


def shifted_modes(rng, count=70):
    """Two to four modes, 4 to 20% apart, that all move once by 3 to 20%."""
    modes = np.cumsum(rng.uniform(0.04, 0.2, rng.integers(2, 5)))
    logs = rng.choice(modes, count) + rng.normal(0, rng.uniform(0.001, 0.005), count)
    place = int(rng.integers(15, count - 15))
    logs[place:] += rng.choice(STEPS[1:]) * rng.choice([-1, 1])
    return np.exp(logs), [place]


def labelled(folder, rng):
    def read(name):
        return [json.loads(line) for line in (folder / name).read_text().splitlines()]

    def pairs(rows):
        return [(row["values"], row["change_points"]) for row in rows]

    gpu = read("gpu_ci.jsonl")
    # By benchmark, so that no noise is on both sides. The settings were chosen on the even half.
    held_out = [row for row in gpu if zlib.crc32(row["id"].partition("@")[0].encode()) % 2]
    stable = [row["values"] for row in held_out if row["kind"] == "stable"]
    return {
        "gpu_ci": pairs(gpu),
        "gpu_ci, held-out half": pairs(held_out),
        "others like it, from that half's noise": like(stable * 6, rng),
        "firefox": pairs(read("firefox.jsonl")),
    }


def noises(rng):
    """Logs of series in which nothing changes."""

    def normal(count=100):
        return rng.normal(size=count)

    def often(share):
        return rng.random(100) < share

    return {
        "normal, 2%": lambda: 0.02 * normal(),
        "15% outliers": lambda: 0.005 * normal() + often(0.15) * rng.exponential(0.1, 100),
        "two modes, 8% apart": lambda: 0.005 * normal() + 0.08 * often(0.4),
        "coarse timer, 3% ticks": lambda: np.log(np.round(30.4 + 0.4 * normal())),
        "noise grows from 0.4 to 3%": lambda: normal() * np.repeat([0.004, 0.03], [60, 40]),
        "AR(1) at 0.7, 2%": lambda: lfilter([0.0143], [1, -0.7], normal(150))[50:],
        "linear drift of 10%": lambda: np.linspace(0, 0.1, 100) + 0.01 * normal(),
        "slow wave of 3%": lambda: 0.03 * np.sin(np.arange(100) / 8) + 0.01 * normal(),
        "random walk, 0.5% a value": lambda: np.cumsum(0.005 * normal()) + 0.01 * normal(),
        "1,000 values, walk of 0.2%": lambda: np.cumsum(0.002 * normal(1000)) + 0.01 * normal(1000),
    }


def time_history(rng, sweeps=100, cases=1000):
    """CPU seconds of the whole command, on summaries already made. A tenth of the cases step."""
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
    from tests.judge.stored import reading, store_summary, summary

    levels = {"latency_us": 100.0, "wall_us": 150.0, "startup_us": 5000.0, "compile_s": 3.0}
    with tempfile.TemporaryDirectory() as home:
        for night in range(sweeps):
            noise = np.exp(0.01 * rng.normal(size=(cases, len(levels), 1)))
            noise = noise * np.exp(0.005 * rng.normal(size=(cases, len(levels), 5)))
            noise[::10, 0] *= 1.1 if night >= sweeps // 2 else 1.0
            values = (noise * np.array([*levels.values()])[:, None]).round(4).tolist()
            readings = [
                reading(n=n, **dict(zip(levels, values[n], strict=True))) for n in range(cases)
            ]
            store_summary(Path(home), summary(night, readings))
        command = [sys.executable, "-m", "orchestrator", "history", "tracking=off", "--json"]
        environment = os.environ | {"ORCHESTRATOR_HOME": home}
        done = subprocess.run(command, cwd=home, env=environment, capture_output=True, check=True)
    usage, found = resource.getrusage(resource.RUSAGE_CHILDREN), json.loads(done.stdout)
    sizes = [len(event["changes"]) for event in found["events"]]
    print(
        f"\nhistory over {found['sweeps']} sweeps and {found['series']} series: "
        f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU. {cases // 10} stepped at one sweep; "
        f"it found groups of {sizes} and {len(found['drifts'])} drifts."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=200, help="of each simulated kind")
    parser.add_argument("--seed", type=int, default=7)
    args = parser.parse_args()
    rng, passed = np.random.default_rng(args.seed), True
    kinds = {
        "others like it, from simulated noise": like(
            [simulated_gpu_noise(rng) for _ in range(args.series)], rng
        ),
        "staircases": [staircase(rng) for _ in range(2 * args.series)],
        "a shift of several modes": [shifted_modes(rng) for _ in range(2 * args.series)],
    }
    if corpus := os.environ.get("ORCHESTRATOR_CORPUS"):
        kinds = labelled(Path(corpus, "history"), rng) | kinds
    print("| Series | Precision | Recall | F1 | Peer's precision | Peer's F1 |")
    for name, series in kinds.items():
        ours, peer = score(change_points, series), score(capped_squares, series)
        print(f"| {name} | {' | '.join(f'{x:.3f}' for x in (*ours[:3], peer[0], peer[2]))} |")
        if name.startswith(("gpu_ci", "others like it")):
            passed &= ours[0] >= LEAST_PRECISION and ours[2] >= LEAST_F1
    print("\n| Noise | False alarms a series | Peer's | Steps of 5 to 20% found | Peer's |")
    for name, noise in noises(rng).items():
        plain = [(np.exp(noise()), []) for _ in range(args.series * 100 // len(noise()))]
        stepped = [inject(values, rng, STEPS[2:]) for values, _ in plain]
        false = [score(method, plain)[3] for method in (change_points, capped_squares)]
        found = [score(method, stepped)[1] for method in (change_points, capped_squares)]
        print(f"| {name} | {false[0]:.2f} | {false[1]:.2f} | {found[0]:.0%} | {found[1]:.0%} |")
        passed &= false[0] < 1
    time_history(rng)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
