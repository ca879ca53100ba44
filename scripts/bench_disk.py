#!/usr/bin/env python3
"""What one more case of a fast kernel takes on disk at 10 trials, with the default MLflow store.

Two projects, with one case and with several, each sweep on three nights. A case's share is the
difference in their growth. It is sized for 2 minutes. The database grows by pages, so its figure
is good to about 20 KB over the number of cases.
"""

import argparse
import shutil
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from benchmarking import ORCHESTRATOR, cases, timed, write_project

from orchestrator.paths import create_home
from orchestrator.tracking.client import create_database, load_mlflow
from orchestrator.tracking.location import mlflow_environment

SWEEP = ("sweep", "+kernel=trivial", "backend=cpu", "measure.trials=10", "cluster=inline")
# No noise may turn a night red.
QUIET = """\
minimum_effect:
  latency_us: {absolute: 1e9}
  mean_us: {absolute: 1e9}
  startup_us: {absolute: 1e9}
"""
NIGHTS = ("first", "unchanged", "paired")
TARGET_KB = 60
BYTES, BLOCKS, UNLINKED = "bytes in all", "allocated blocks", "copied without hard links"


def usage(home: Path) -> Counter[str]:
    """Bytes by file name, and the totals. As `du` does, it counts a file with two names once."""
    used, seen = Counter[str](), set()
    for path in home.rglob("*"):
        status = path.lstat()
        size = status.st_size if path.is_file() else 0
        used[UNLINKED] += size
        if status.st_ino not in seen:
            seen.add(status.st_ino)
            used.update({BYTES: size, BLOCKS: 512 * status.st_blocks})
            used[path.name] += size
    return used


def growths(folder: Path, count: int, empty_store: Path) -> list[Counter[str]]:
    """For each night."""
    home = create_home(write_project(folder) / ".orchestrator")
    with (folder / "conf" / "kernel" / "trivial.yaml").open("a") as config:
        config.write(QUIET)
    shutil.copy(empty_store, home / "mlflow.db")
    git = ("git", "-C", str(folder), "-c", "user.name=bench", "-c", "user.email=bench@localhost")
    subprocess.run([*git, "init", "--quiet", "--initial-branch=main"], check=True)
    found = []
    for night in NIGHTS:
        if night == "paired":
            kernel = folder / "trivial.py"
            kernel.write_text(kernel.read_text().replace("torch.add(x, y)\n", "torch.add(y, x)\n"))
        subprocess.run([*git, "add", "."], check=True)
        subprocess.run([*git, "commit", "--quiet", "--allow-empty", "-m", night], check=True)
        before = usage(home)
        timed((*ORCHESTRATOR, *SWEEP, cases(count)), folder, mlflow_environment())
        found.append(usage(home) - before)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=8, help="how many more the second has")
    more = parser.parse_args().cases
    with tempfile.TemporaryDirectory() as scratch:
        load_mlflow()
        store = Path(scratch, "empty.db")
        create_database(store)
        one, many = (growths(Path(scratch, str(n)), n, store) for n in (1, 1 + more))
    shares = [large - small for small, large in zip(one, many, strict=True)]
    totals = [BYTES, BLOCKS, UNLINKED]
    names = [name for name, size in shares[-1].most_common() if size > 100 * more]
    print(f"{'KB a case':<28}" + "".join(f"{night:>11}" for night in NIGHTS))
    for name in [name for name in names if name not in totals] + totals:
        print(f"{name:<28}" + "".join(f"{share[name] / more / 1000:11.1f}" for share in shares))
    print(f"Target: {TARGET_KB} KB.", end=" ")
    print(f"A sweep with one case takes {one[-1][BYTES] / 1000:.0f} KB in all.")


if __name__ == "__main__":
    main()
