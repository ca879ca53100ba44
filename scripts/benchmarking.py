"""What the scripts share: a trivial kernel, timing a command, and installing a library."""

import compileall
import contextlib
import os
import select
import sqlite3
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ORCHESTRATOR = (sys.executable, "-m", "orchestrator")
TRIVIAL = ("+kernel=trivial", "backend=cpu", "measure.trials=1", "measure.samples=20")
STORE = Path(".orchestrator", "mlflow.db")
_KERNEL = """\
import torch

def inputs(n):
    return torch.randn(n), torch.randn(n)

def reference(x, y):
    return x + y

def add(x, y):
    return torch.add(x, y)
"""
_CONFIG = "module: trivial\nvariants: {add: {fn: add}}\nshapes: {default: [{n: 1}]}\n"


@dataclass(frozen=True)
class Timed:
    seconds: float
    # Of the command's own process, without its children.
    peak_mib: float


def write_project(folder: Path) -> Path:
    (folder / "conf" / "kernel").mkdir(parents=True)
    (folder / "conf" / "kernel" / "trivial.yaml").write_text(_CONFIG)
    (folder / "trivial.py").write_text(_KERNEL)
    return folder


def install(folder: Path, *pins: str) -> Path:
    """Puts exactly those wheels in a folder for PYTHONPATH, which it returns."""
    target = folder / "site-packages"  # by that name, a sweep knows that it is not under test
    options = ("--target", str(target), "--no-deps", "--only-binary=:all:")
    subprocess.run([Path(__file__).with_name("_install"), sys.prefix, *options, *pins], check=True)
    return target


def compile_product() -> None:
    """As installing does. In a checkout, every process might otherwise compile it again."""
    for package in ("orchestrator", "backends"):
        compileall.compile_dir(Path(__file__).resolve().parent.parent / package, quiet=2)


def require_runs(folder: Path, count: int) -> None:
    """A sweep whose upload failed is quick, and keeps its exit code."""
    with contextlib.closing(sqlite3.connect(folder / STORE)) as database:
        query = "SELECT COUNT(*) FROM latest_metrics WHERE key = 'latency_us'"
        if (stored := database.execute(query).fetchone()[0]) != count:
            sys.exit(f"MLflow has {stored} of {count} cases")


def cases(count: int) -> str:
    return f"shape.n=range(1,{count + 1})"


def timed(
    command: tuple[str, ...], folder: Path, env: dict[str, str] | None = None, expect: int = 0
) -> Timed:
    """From start to exit, with its state in `folder`."""
    environ = {k: v for k, v in os.environ.items() if not k.startswith(("MLFLOW_", "RAY_"))}
    environ |= {"ORCHESTRATOR_HOME": str(folder / ".orchestrator")} | (env or {})
    with tempfile.TemporaryFile("w+") as output:
        started, peak_kib = time.perf_counter(), 0
        process = subprocess.Popen(command, cwd=folder, env=environ, stdout=output, stderr=output)
        ended = os.pidfd_open(process.pid)
        while not select.select([ended], [], [], 0.05)[0]:
            peak_kib = max(peak_kib, _peak_kib(process.pid))
        os.close(ended)
        code = process.wait()
        seconds = time.perf_counter() - started
        if code != expect:
            output.seek(0)
            sys.exit(f"{' '.join(command)} exited with {code}:\n{output.read()[-3000:]}")
    return Timed(seconds, peak_kib / 1024)


def _peak_kib(pid: int) -> int:
    _, found, rest = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")
    return int(rest.split()[0]) if found else 0
