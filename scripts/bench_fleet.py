"""How near a sweep on 16 declared devices comes to the ideal time. docs/measured.md has the method.

Usage: .venv/bin/python scripts/bench_fleet.py    (about 3 minutes; it needs the `dev` extra)
"""

import random
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.run.cluster import Node, RayCluster, ray_cluster
from tests.support import orchestrate, write_kernel

NODES, DEVICES_EACH, CASES = 4, 4, 64
TARGET = 1.10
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


def main() -> int:
    rng = random.Random(0)
    lengths = [round(2 * 20 ** rng.random(), 1) for _ in range(CASES)]  # log-uniform, 2 to 40 s
    devices = NODES * DEVICES_EACH
    ideal_s = max(sum(lengths) / devices, *lengths)
    nodes = {
        f"n{n}": Node(DEVICES_EACH, [str(n * DEVICES_EACH + d) for d in range(DEVICES_EACH)])
        for n in range(NODES)
    }
    print(f"{CASES} cases of {min(lengths)} to {max(lengths)} s on {devices} devices")
    print(f"ideal            {ideal_s:5.1f} s", flush=True)
    with tempfile.TemporaryDirectory() as folder, ray_cluster(nodes) as cluster:
        write_project(Path(folder), lengths)
        for label in ("with no history", "with history"):
            ratio = (taken_s := span_s(Path(folder), cluster)) / ideal_s
            print(f"{label:<16} {taken_s:5.1f} s  {ratio - 1:+.1%}", flush=True)
    return 0 if ratio <= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
