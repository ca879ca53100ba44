"""False alarms and power of `compare_trials`, beside other rules at the same false-alarm rate.

Both sides of a comparison are drawn from identical code; a slowdown multiplies one side's samples.
Fails if ours raises over 2% false alarms on any kind of data, or has clearly less power.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy import stats

from orchestrator import compare_trials

SAMPLES = 20
MINIMUM = np.log1p(0.0125)
MOST_FALSE_ALARMS = 0.02
SLOWDOWNS, LARGE_SLOWDOWNS = (0.02, 0.05, 0.10), (0.05, 0.10, 0.30)


def simulated(kind, rng, count, trials):
    """Times as [comparison, trial of either side, sample]."""
    shape = (count, 2 * trials, 1)
    noise = rng.uniform(0.005, 0.03, (count, 1, 1))
    normal, chance = rng.normal(size=shape), rng.random(shape)
    within = rng.exponential(0.01, (*shape[:2], SAMPLES))
    if kind == "normal":
        levels = noise * normal
    elif kind == "heavy tails":
        levels = noise * rng.standard_t(3, shape) / 1.3
    elif kind == "two modes":
        levels = noise * (0.3 * normal + 2 * (chance < rng.uniform(0.1, 0.5, noise.shape)))
    elif kind == "stray processes":
        levels = noise * normal / 2 + (chance < 0.1) * rng.uniform(0.05, 0.4, shape)
    elif kind == "coarse timer":
        ticks = rng.uniform(15, 50, noise.shape)
        return np.round(ticks * np.exp(noise * normal + within))
    else:  # like JMH: mostly very quiet, with warm-up, pauses and badly compiled processes
        noise = rng.lognormal(np.log(0.007), 1.2, noise.shape).clip(max=0.2)
        is_bad = chance < rng.choice([0, 0, 0.1, 0.3], noise.shape)
        levels = noise * (rng.standard_t(5, shape) + is_bad * rng.uniform(3, 15, shape))
        warm_up = rng.exponential(0.5, shape) * np.exp(-np.arange(SAMPLES) / 2)
        within = within * noise / 0.01 + warm_up + 0.5 * (rng.random(within.shape) < 0.03)
    return 1000 * np.exp(levels + within)


def recorded(workloads, rng, count, trials, in_turns):
    """Processes from anywhere in the session, or neighbours that alternate between the sides."""
    drawn = []
    for index in range(count):
        processes = workloads[index % len(workloads)]
        if in_turns:
            first = rng.integers(len(processes) - 2 * trials + 1)
            pairs = rng.permuted(first + np.arange(2 * trials).reshape(trials, 2), axis=1)
            drawn.append(processes[pairs.T.ravel()])
        else:
            drawn.append(processes[rng.choice(len(processes), 2 * trials, replace=False)])
    return np.array(drawn)


def welch(base, head, trim):
    """On the log of each process's lower quartile. Gives p, with the sign of the change."""
    before, after = (np.log(np.quantile(side, 0.25, axis=2)) for side in (base, head))
    change = stats.trim_mean(after, trim, axis=1) - stats.trim_mean(before, trim, axis=1)
    cut = int(trim * before.shape[1])
    kept, errors = before.shape[1] - 2 * cut, []
    for side in (np.sort(before), np.sort(after)):
        winsorised = side.clip(side[:, [cut]], side[:, [-1 - cut]])
        errors.append(winsorised.var(axis=1) * side.shape[1] / kept / (kept - 1) + 1e-24)
    df = (kept - 1) * sum(errors) ** 2 / (errors[0] ** 2 + errors[1] ** 2)
    p = 2 * stats.t.sf(np.abs(change) / np.sqrt(sum(errors)), df)
    return np.where(np.abs(change) >= MINIMUM, p, 1.0), change > 0


def pooled_t(base, head):
    before, after = (side.reshape(len(side), -1) for side in (base, head))
    error = np.sqrt((before.var(axis=1) + after.var(axis=1)) / (before.shape[1] - 1) + 1e-24)
    score = np.abs(after.mean(axis=1) - before.mean(axis=1)) / error
    return 2 * stats.t.sf(score, 2 * before.shape[1] - 2)


def verdicts(base, head):
    pairs = zip(base.tolist(), head.tolist(), strict=True)
    return np.array([compare_trials(*pair).verdict for pair in pairs])


def measure(name, times, slowdowns):
    """Prints one row. A peer's threshold is set to give as many false alarms as ours."""
    base, head = np.split(times, 2, axis=1)
    unchanged = verdicts(base, head)
    false_alarms = np.isin(unchanged, ("slower", "faster")).mean()
    some = len(base) // 4  # power needs fewer comparisons than a rate of 1% does
    slowed = [(base[:some], head[:some] * (1 + slowdown)) for slowdown in slowdowns]
    judged = [verdicts(*sides) for sides in slowed]
    ours = np.array([np.mean(found == "slower") for found in judged])
    cells = [f"{false_alarms:.1%}", percents(ours)]
    passed = false_alarms <= MOST_FALSE_ALARMS
    for trim in (0.2, 0.0):
        null, _ = welch(base, head, trim)
        threshold = min(np.quantile(null, false_alarms), 0.5)
        results = (welch(*sides, trim) for sides in slowed)
        power = np.array([np.mean((p < threshold) & is_slower) for p, is_slower in results])
        cells += [f"{np.mean(null < 0.02):.1%}", percents(power)]
        passed &= bool(np.all(ours >= power - 1.5 / np.sqrt(some)))  # three standard errors
    cells += [f"{np.mean(pooled_t(base, head) < 0.05):.0%}", f"{np.mean(judged[0] == 'same'):.1%}"]
    print(f"| {name} | {base.shape[1]} | {' | '.join(cells)} |{'' if passed else ' FAILED'}")
    return passed


def percents(shares):
    return ", ".join(f"{100 * share:.0f}" for share in shares)


def heading(slowdowns):
    caught = f"catches +{percents(slowdowns)}%"
    rules = ("Ours", "Trimmed Welch", "Welch")
    columns = [f"{rule}: false alarms | {caught}" for rule in rules]
    print("\nA Welch rule's false alarms are at p < 0.02, and its power at our rate of them.")
    print(f"| Data | Trials | {' | '.join(columns)} | Pooled t | Ours: smallest called same |")


def read_recording(path):
    """Records first if the file is not there."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(path or Path(folder, "trials.json"))
        if not path.exists():
            print("Recording, which takes about three minutes...", file=sys.stderr)
            recorder = Path(__file__).with_name("record_trials.py")
            subprocess.run([sys.executable, recorder, path], check=True)
        return [np.array(processes) for processes in json.loads(path.read_text()).values()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recording", metavar="FILE", help="keep the recording here, or reuse it")
    parser.add_argument("--comparisons", type=int, default=8000, help="for each row")
    parser.add_argument("--trials", type=int, nargs="+", default=[5, 10], help="on each side")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    workloads, rng, passed = read_recording(args.recording), np.random.default_rng(args.seed), []
    heading(LARGE_SLOWDOWNS)
    for name, in_turns in (("recorded, at random", False), ("recorded, in turns", True)):
        for trials in args.trials:
            times = recorded(workloads, rng, args.comparisons, trials, in_turns)
            passed.append(measure(name, times, LARGE_SLOWDOWNS))
    heading(SLOWDOWNS)
    for kind in (
        "normal",
        "heavy tails",
        "two modes",
        "stray processes",
        "coarse timer",
        "like JMH",
    ):
        for trials in args.trials:
            passed.append(measure(kind, simulated(kind, rng, args.comparisons, trials), SLOWDOWNS))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
