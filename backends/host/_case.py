"""Runs one case on this node: its set-up, then its trials, each in fresh processes."""

import contextlib
import dataclasses
import os
import socket
import tempfile
import time
from pathlib import Path

from .. import _codec
from .._secrets import Redactor
from .._wire import Case, CaseError, Failure, Finding, Job, Outcome, Procedure, Report, Step
from ._devices import VISIBILITY_VARIABLES
from ._leases import lease, pinned_cores
from ._log import Log
from ._room import Room, server_for
from ._step import run_step

_ATTEMPTS = 3
_RETRY_PAUSE_S = 1.0
_MAX_ARTIFACT_BYTES = 64 * 2**20


def run_case(case: Case, room: Room, devices: list[str]) -> Outcome:
    """`devices` are those that the case may choose from; it waits until enough are free."""
    with contextlib.ExitStack() as held:
        resource, env = case.backend.resource, {}
        if resource:
            mine = held.enter_context(lease(resource, devices, case.variant.devices))
            if variable := VISIBILITY_VARIABLES.get(resource):
                env[variable] = ",".join(mine)
            cores = sorted(os.sched_getaffinity(0))
        else:
            cores = held.enter_context(pinned_cores(room.cores, case.backend.threads))
        scratch = tempfile.TemporaryDirectory(dir=room.folder, ignore_cleanup_errors=True)
        return _CaseRun(case, room, Path(held.enter_context(scratch)), env, cores).run()


class _CaseRun:
    def __init__(
        self, case: Case, room: Room, folder: Path, env: dict[str, str], cores: list[int]
    ) -> None:
        self._case, self._room, self._folder, self._env = case, room, folder, env
        self._cores = cores
        self._outcome = Outcome(node=socket.gethostname(), started_at=time.time())
        self._log = Log()
        self._redactor = Redactor(room.environ, case.backend.env)

    def run(self) -> Outcome:
        outcome, started = self._outcome, time.monotonic()
        (self._folder / "artifacts").mkdir()
        outcome.failure = self._run_into(outcome.setup, [Step("setup")], trial=0)
        procedure, outcome.setup.procedure = outcome.setup.procedure, None
        if procedure and not outcome.failure:
            outcome.failure = self._run_trials(procedure)
        if procedure and outcome.failure:
            self._diagnose(procedure, outcome.failure)
        outcome.log = self._log.text()
        outcome.duration_s = time.monotonic() - started
        artifacts = self._read_artifacts()
        redacted = _codec.build(Outcome, self._redactor.values(_codec.plain(outcome)))
        return dataclasses.replace(redacted, artifacts=artifacts)

    def _run_trials(self, procedure: Procedure) -> Failure | None:
        outcome, measure = self._outcome, self._case.measure
        if failure := self._run_into(outcome.setup, procedure.before_trials, trial=0):
            return failure
        for trial in range(min(measure.trials, procedure.max_trials or measure.trials)):
            report = Report()
            failure = self._run_into(report, procedure.each_trial, trial)
            outcome.setup.environment |= report.environment
            report.environment = {}
            if failure:
                outcome.setup.findings += report.findings
                return failure
            outcome.trials.append(report)
        return None

    def _diagnose(self, procedure: Procedure, failure: Failure) -> None:
        """A diagnosis may reword the reason, but never changes the status."""
        for step in procedure.after_failure:
            report = self._run_step(step, len(self._outcome.trials), failure)
            self._outcome.setup.findings += report.findings
            if report.failure and report.failure.status == failure.status:
                failure = dataclasses.replace(failure, reason=report.failure.reason)
        self._outcome.failure = failure

    def _run_into(self, total: Report, steps: list[Step], trial: int) -> Failure | None:
        for step in steps:
            report = self._run_with_retries(step, trial)
            total.samples |= report.samples
            total.metrics |= report.metrics
            total.details |= report.details
            total.findings += report.findings
            total.environment |= report.environment
            total.procedure = report.procedure
            if report.failure:
                return report.failure
        return None

    def _run_with_retries(self, step: Step, trial: int) -> Report:
        for attempt in range(1, _ATTEMPTS + 1):
            report = self._run_step(step, trial)
            failure = report.failure
            # An interpreter that cannot start will not start the next time either.
            if not failure or failure.status != "lost" or failure.phase == "start":
                break
            if attempt < _ATTEMPTS:
                self._outcome.retries.append(failure.reason)
                if step.name == "measure" and trial < self._case.measure.cold_compiles:
                    self._cache_dir(trial).rename(tempfile.mkdtemp(dir=self._folder))
                time.sleep(_RETRY_PAUSE_S * attempt)
        return report

    def _run_step(self, step: Step, trial: int, failure: Failure | None = None) -> Report:
        case, cache = self._case, self._cache_dir(trial)
        cold = trial < case.measure.cold_compiles
        job = Job(case, step.name, trial, str(self._folder), str(cache), cold, failure)
        spec = server_for(case, step.env)
        self._log.begin(step.name if step.name == "setup" else f"trial {trial + 1}: {step.name}")
        try:
            with self._room.connect(spec) as (server, greeting):
                self._outcome.packages = greeting.packages
                if not greeting.failure:
                    return run_step(server, job, self._env, self._cores, self._log)
                failure = greeting.failure
        except CaseError as error:
            failure = Failure(error.status, str(error), "start")
        except OSError as error:
            return Report(failure=Failure("lost", f"the node failed: {error}"))
        self._log.write(self._room.log_of(spec).encode())
        return Report(failure=failure)

    def _cache_dir(self, trial: int) -> Path:
        folder = self._folder / f"cache-{min(trial, self._case.measure.cold_compiles - 1)}"
        folder.mkdir(exist_ok=True)
        return folder

    def _read_artifacts(self) -> dict[str, bytes]:
        files = [path for path in (self._folder / "artifacts").iterdir() if path.is_file()]
        kept, room_left = {}, _MAX_ARTIFACT_BYTES
        for path in sorted(files, key=lambda path: path.stat().st_size):
            if (size := path.stat().st_size) <= room_left:
                kept[path.name] = self._redactor.binary(path.read_bytes())
                room_left -= size
            else:
                limit = _MAX_ARTIFACT_BYTES >> 20
                message = f"{path.name} ({size >> 20} MiB) was not kept: a case keeps {limit} MiB"
                self._outcome.setup.findings.append(Finding("artifact_too_large", message))
        return kept
