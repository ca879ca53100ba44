#!/usr/bin/env python3
"""What commands cost after 1,000 nights of 1,000 cases, against after 30, and `history` for a year.

One history is generated, on this disk and in an MLflow server, and is timed as it grows. A new pod
is an empty home with the server's URI. The commands run on the dearest night: the abridged history
is as old as it gets, and the sweep renews it. The sweep is real, and so measures only the first
kernel's cases. That raises its ratio, since it reads the history of them all.
"""

import argparse
import contextlib
import dataclasses
import gc
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from statistics import median

from benchmarking import ORCHESTRATOR, TRIVIAL, Timed, cases, compile_product, timed, write_project

from orchestrator.config.schema import TrackingConfig
from orchestrator.judge.conclusion import conclude
from orchestrator.model.case_id import CaseId
from orchestrator.model.notes import Acceptance, Pin
from orchestrator.model.results import CaseResult, Sweep, series_of
from orchestrator.model.summary import PastRow, Reading, Summary
from orchestrator.model.verdicts import PINNED, RECENT, Judgement, Side, Verdict
from orchestrator.store.archive import Archive
from orchestrator.store.folders import journal_stamp
from orchestrator.store.journal import Journal
from orchestrator.store.summaries import SUMMARY, encode
from orchestrator.tracking import runs
from orchestrator.tracking.client import load_mlflow, open_client, open_experiment
from orchestrator.tracking.location import Tracking, mlflow_environment
from orchestrator.tracking.remote import MlflowArchive
from orchestrator.tracking.run_writer import RunWriter
from orchestrator_backends.common.redact import Redactor
from orchestrator_backends.protocol import StepResult

SHORT, SHAPES, TRIALS, ROUNDS, DAY_S = 30, 20, 5, 3, 86_400
# A kernel is edited every 20 nights, and every 20th edit is a gain. The SDK changes monthly.
EDITS, GAINS, SDK_NIGHTS = 1 / 20, 1 / 20, 30
# Kernel 2 gets slower and stays red. Kernel 3 does too, until that is accepted.
PIN_NIGHT, SLOW_NIGHT, ACCEPTED_NIGHT = 5, 10, 14
# Each metric's level, its deviation between nights and between trials, and its number of values.
LEVELS = {
    "latency_us": (1000.0, 0.007, TRIALS),
    "mean_us": (1010.0, 0.01, TRIALS),
    "startup_us": (90_000.0, 0.05, TRIALS),
    "compile_s": (20.0, 0.03, 1),
    "peak_memory_bytes": (2.0**30, 0.0, 1),
}
# Nights after which the abridged history is due, and between renewals while it is generated.
DUE, STRIDE = 5, 120


@dataclasses.dataclass
class Kernel:
    cases: list[Reading]
    edits: int = 0
    speed: float = 1.0
    # The sweep of its last good version and of its pin, each with its speed there.
    versions: dict[str, tuple[str, float]] = dataclasses.field(default_factory=dict)


class Nightly:
    """Stores nights as sweeps would. Only the last that `grow` makes has cases in its journal."""

    def __init__(self, folder: Path, uri: str, real: Summary, options: argparse.Namespace) -> None:
        self.home, self._real, self.ids = folder / ".orchestrator", real, list[str]()
        self._tracking = Tracking.locate(uri, TrackingConfig().experiment, self.home)
        client = open_client(self._tracking)
        self._runs = RunWriter(client, open_experiment(client, self._tracking))
        self._uploader, self._uploads = ThreadPoolExecutor(1), list[Future[None]]()
        self._start = time.time() - (options.nights + 1) * DAY_S
        swept = list(real.readings.values())
        self._kernels = [Kernel(swept)]
        for number in range(1, 1 + (options.cases - len(swept)) // SHAPES):
            own = [_like(swept[0], f"k{number}", n) for n in range(SHAPES)]
            self._kernels.append(Kernel(own))

    def grow(self, nights: int) -> None:
        while (night := len(self.ids)) < nights:
            renews = night == nights - DUE - 1 or night % STRIDE == STRIDE - 1
            self._store(self._night(night), is_whole=night == nights - 1, renews=renews)
            if night == PIN_NIGHT:
                self._archive().add(Pin(PINNED, self.ids[-1], "bench", self._start))
            elif night == ACCEPTED_NIGHT:
                accepted = {case.id: ["latency_us"] for case in self._kernels[3].cases}
                self._archive().add(Acceptance(self.ids[-1], accepted, "bench", "", self._start))
        self._archive()

    def _archive(self) -> Archive:
        """Once MLflow has every night."""
        while self._uploads:
            self._uploads.pop().result()
        return MlflowArchive(self.home, self._tracking)

    def _night(self, night: int) -> Summary:
        at = self._start + night * DAY_S
        sweep_id = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(at))}-{night:06x}"
        self.ids.append(sweep_id)
        readings = {}
        for number, kernel in enumerate(self._kernels):
            # The first is swept for real, and has to find nothing changed.
            is_edited = number > 0 and random.random() < EDITS
            is_slowed = number in (2, 3) and night == SLOW_NIGHT
            is_gain = is_edited and number > 3 and random.random() < GAINS
            kernel.edits += is_edited or is_slowed
            kernel.speed *= 0.9 if is_gain else 1.1 if is_slowed else 1.0
            kernel.cases = [_next(case, kernel, night if number else 0) for case in kernel.cases]
            readings |= {case.id: case for case in kernel.cases}
            is_accepted = number == 3 and night == ACCEPTED_NIGHT
            if not night or is_gain or is_accepted:
                kernel.versions[RECENT] = sweep_id, kernel.speed
            if night == PIN_NIGHT or is_accepted:
                kernel.versions[PINNED] = sweep_id, kernel.speed
        environment = self._real.environment | {"selection": "nightly", "code": f"{night:016x}"}
        environment |= {"git_commit": f"{night:040x}", "git_branch": "main"}
        times = {"started_at": at, "position": at, "finished_at": at + 3600}
        made = dataclasses.replace(self._real, sweep_id=sweep_id, readings=readings, **times)
        return dataclasses.replace(made, environment=environment, experiment=False)

    def _store(self, night: Summary, is_whole: bool, renews: bool) -> None:
        sweep = Sweep(night.sweep_id, night.started_at, night.command, night.environment, [])
        sweep.position, sweep.finished_at = night.position, night.finished_at
        if is_whole:
            sweep.cases = [_result(case) for case in night.readings.values()]
            rows = [row.repeated(case) for case in night.readings.values() for row in case.rows]
            sweep.judgement = conclude(Judgement("sweep", Side("before"), Side("after"), rows))
        journal = Journal(self.home, sweep, Redactor())
        journal.finish()
        summary = encode(night, journal_stamp(journal.folder))
        (journal.folder / SUMMARY).write_bytes(summary)
        if renews:
            self._archive().renew_abridged(night.sweep_id)
        run = runs.sweep_run(sweep, journal.folder)
        documents = (run.documents() if is_whole else {}) | {SUMMARY: summary}
        run = dataclasses.replace(run, documents=lambda: documents)
        self._uploads.append(self._uploader.submit(self._runs.put, None, run))


def _like(case: Reading, kernel: str, n: int) -> Reading:
    other = CaseId.of(kernel, case.variant, {"n": n}, case.backend, None)
    series = series_of(other.id, case.environment)
    return dataclasses.replace(case, **other.id_fields(), series=series)


def _next(last: Reading, kernel: Kernel, night: int) -> Reading:
    """It is paired if anything has changed, and otherwise repeats the last night's rows."""
    case = dataclasses.replace(last, values={}, duration_s=random.uniform(1, 2))
    case.controls = {name: us * random.gauss(1, 0.001) for name, us in last.controls.items()}
    for metric, (level, noise, count) in LEVELS.items():
        level *= random.gauss(kernel.speed if metric == "latency_us" else 1, noise)
        case.values[metric] = [level * (1 + noise * (random.random() - 0.5)) for _ in range(count)]
    if night:
        changes = {"code": f"{kernel.edits:016x}", "sdk": f"{night // SDK_NIGHTS:016x}"}
        case.dependencies = last.dependencies | changes
    bases = {sweep_id for sweep_id, _ in kernel.versions.values()}
    if case.dependencies == last.dependencies and bases == {row.base_sweep for row in last.rows}:
        if last.rows and last.rows[0].method == "paired":
            case.rows = [row._replace(method="unchanged") for row in last.rows]
        return case
    case.rows = list(_paired_rows(kernel))
    case.alarms = sorted({row.metric for row in case.rows if row.verdict == "slower"})
    return case


def _paired_rows(kernel: Kernel) -> Iterator[PastRow]:
    for against, (base, speed) in kernel.versions.items():
        if against == PINNED and base == kernel.versions[RECENT][0]:
            continue
        for metric, (level, _, _) in LEVELS.items():
            ratio = kernel.speed / speed if metric == "latency_us" else 1.0
            verdict: Verdict = "slower" if ratio > 1 else "faster" if ratio < 1 else "same"
            change = random.gauss(ratio - 1, 0.001)
            numbers = level, level * (1 + change), change, change - 0.004, change + 0.004, None
            if metric != "mean_us":
                yield PastRow(metric, against, verdict, "paired", base, None, False, *numbers)


def _result(case: Reading) -> CaseResult:
    result = CaseResult(**case.id_fields(), node=case.node, status="ok", series=case.series)
    result.environment, result.dependencies = case.environment, case.dependencies
    result.metrics = {metric: median(values) for metric, values in case.values.items()}
    for trial in range(TRIALS):
        own = {metric: each[trial] for metric, each in case.values.items() if trial < len(each)}
        samples = {"latency_us": [own.pop("latency_us")] * 20}
        result.trials.append(StepResult(samples, dict(own), controls=case.controls))
    return result


@contextlib.contextmanager
def mlflow_server(folder: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    words += ["--backend-store-uri", f"sqlite:///{folder}/mlflow.db"]
    words += ["--artifacts-destination", str(folder / "artifacts")]
    with (folder / "server.log").open("wb") as log:
        command = [sys.executable, "-m", "mlflow", "server", *words]
        server = subprocess.Popen(
            command,
            env=mlflow_environment(),
            stdout=log,
            stderr=log,
            start_new_session=True,
            cwd=folder,
        )
    try:
        uri = f"http://127.0.0.1:{port}"
        while not _answers(uri):
            if server.poll() is not None:
                sys.exit((folder / "server.log").read_text())
            time.sleep(0.5)
        yield uri
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def _answers(uri: str) -> bool:
    with contextlib.suppress(OSError), urllib.request.urlopen(f"{uri}/health", timeout=60):
        return True
    return False


def time_commands(nightly: Nightly, store: str, sweep: tuple[str, ...]) -> dict[str, Timed]:
    """Sweeps come last and run once, since they renew the abridged history."""
    commands = {
        "compare": ("compare", *nightly.ids[-2:]),
        "report": ("report", nightly.ids[-1], "--html", "report.html"),
        "sweep": sweep,
    }
    folder, found = nightly.home.parent, {}
    for name, words in commands.items():
        command = (*ORCHESTRATOR, *words, store)
        on_a_pod, at_home = [], []
        for _ in range(1 if name == "sweep" else ROUNDS):
            with tempfile.TemporaryDirectory() as pod:
                on_a_pod.append(timed(command, folder, {"ORCHESTRATOR_HOME": pod}))
            at_home.append(timed(command, folder))
        found |= {f"{name}, new pod": _middle(on_a_pod), f"{name}, at home": _middle(at_home)}
    return found


def _middle(rounds: list[Timed]) -> Timed:
    return sorted(rounds, key=lambda took: took.seconds)[len(rounds) // 2]


def time_history(folder: Path, store: str, nights: int) -> None:
    for label, filters in (("uncached", []), ("cached", []), ("one kernel", ["kernel=k1"])):
        took = timed((*ORCHESTRATOR, "history", *filters, store), folder)
        print(f"history of {nights} nights, {label:<12}{_figures(took)}", flush=True)


def _figures(took: Timed) -> str:
    return f"{took.seconds:6.1f} s{took.peak_mib:5.0f} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1000, help="a night")
    parser.add_argument("--swept", type=int, default=100, help="of them, in the real sweep")
    parser.add_argument("--nights", type=int, default=1000)
    parser.add_argument("--year", type=int, default=365, help="nights for `history`")
    options = parser.parse_args()
    if not SHORT < options.year <= options.nights or options.cases < options.swept + 3 * SHAPES:
        parser.error(f"{SHORT} < year <= nights and cases >= swept + {3 * SHAPES} must hold")
    # RunWriter tells a parent of its progress on the first descriptor.
    sys.stdout = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    random.seed(0)
    compile_product()
    gc.set_threshold(1_000_000)
    load_mlflow()  # and its settings, so that nothing is sent anywhere
    sweep = ("sweep", *TRIVIAL, cases(options.swept), "cluster=inline", "experiment=true")
    with tempfile.TemporaryDirectory() as scratch, mlflow_server(Path(scratch)) as uri:
        folder, store = write_project(Path(scratch, "project")), f"tracking.uri={uri}"
        os.chdir(folder)
        timed((*ORCHESTRATOR, *sweep, "tracking=off"), folder)
        (real,) = Archive(folder / ".orchestrator").summaries()
        shutil.rmtree(folder / ".orchestrator" / "sweeps")
        nightly = Nightly(folder, uri, real, options)
        nightly.grow(SHORT)
        short = time_commands(nightly, store, sweep)
        nightly.grow(options.year)
        time_history(folder, store, options.year)
        nightly.grow(options.nights)
        long = time_commands(nightly, store, sweep)
    print(f"{'':<18}{SHORT:>10} nights{options.nights:>10,} nights   ratio")
    for name, took in long.items():
        ratio = took.seconds / short[name].seconds
        print(f"{name:<18}{_figures(short[name])}{_figures(took)}{ratio:8.2f}")


if __name__ == "__main__":
    main()
