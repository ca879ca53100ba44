"""`resume`: which sweep, under which overrides, and which of its cases."""

import os
import time
from pathlib import Path

from orchestrator.config.invocation import Invocation, key_of
from orchestrator.config.load import Config, load_config
from orchestrator.errors import UsageError
from orchestrator.model.results import NO_SPEEDUP, Sweep, lacks_a_measurement
from orchestrator.paths import home
from orchestrator.run.executor import Executor
from orchestrator.store.archive import Archive
from orchestrator.store.folders import is_running, sweep_folders, time_in
from orchestrator.store.journal import Journal
from orchestrator.store.reading import read_sweep
from orchestrator.workflows.outputs import check_outputs
from orchestrator.workflows.planning import plan_cases
from orchestrator.workflows.provenance import code_digest, provenance
from orchestrator.workflows.request import Listener, Request
from orchestrator.workflows.sweep import SweepRun
from orchestrator_backends.common.redact import REDACTED

# These say where and how long, not what is measured.
_MAY_CHANGE = ("tracking", "cluster", "budget", "gate", "bisect", "notify")


def reopen(names: list[str], typed: Invocation, outputs: dict[str, Path]) -> tuple[Path, Request]:
    """The sweep's folder, and the request that goes on with it. Enters the sweep's project."""
    started = time.monotonic()
    check_outputs(outputs)
    folder = _chosen(names)
    sweep = read_sweep(folder)
    if sweep.kind != "sweep":
        raise UsageError(f"{sweep.sweep_id} is one side of an `ab`. Run the `ab` again.")
    outputs = {name: path.absolute() for name, path in outputs.items()}
    config_dir = typed.absolute_config_dir
    _enter_its_project(sweep)
    overrides = _overrides(sweep, list(typed.overrides))
    invocation = Invocation(tuple(overrides), config_dir or sweep.config_dir)
    config = load_config(invocation.overrides, invocation.config_dir)
    return folder, Request(invocation=invocation, config=config, outputs=outputs, started=started)


def resume_sweep(folder: Path, request: Request, executor: Executor, listener: Listener) -> Sweep:
    run, sweep = SweepRun(request, executor, listener), read_sweep(folder)
    _refuse_other_code(sweep, request.config)
    plan = plan_cases(request.config, executor)
    journal = Journal.reopen(folder, run.recorder.redactor)
    if sweep.judgement and sweep.judgement.lacks_history:  # only its clock had placed it
        journal.move_to(run.recorder.archive.next_position(sweep.started_at))
    lacking = _lacking(read_sweep(folder))
    # One whose node is still away stays `lost`, for the next `resume`.
    skipped = {case.id for case in sweep.cases if case.status == "planned" and case.reason}
    to_run = [
        planned
        for planned in plan.cases
        if planned.case.id in lacking and (not planned.skip_reason or planned.case.id in skipped)
    ]
    return run.complete(plan, to_run, journal)


def _chosen(names: list[str]) -> Path:
    if len(names) > 1:
        raise UsageError(f"resume takes one sweep, not {len(names)}: {', '.join(names)}")
    if names:
        archive = Archive(home(), None)
        folder = archive.folder(archive.resolve(names[0]).sweep_id)
        assert folder
        return folder
    order = {summary.sweep_id: summary.order for summary in Archive(home()).headers()}
    folders = sweep_folders(home())
    folders.sort(key=lambda folder: order.get(folder.name) or time_in(folder.name) or 0)
    for folder in reversed(folders):
        try:
            sweep = read_sweep(folder)
        except UsageError as error:
            raise UsageError(f"{error} Or name the sweep to resume.") from None
        rows = sweep.judgement.comparisons if sweep.judgement else []
        lacks_turns = any(map(lacks_a_measurement, rows)) or any(
            finding.kind == NO_SPEEDUP for finding in sweep.findings
        )
        if (
            sweep.kind == "sweep"
            and not is_running(folder)
            and (_lacking(sweep) or not sweep.finished_at or lacks_turns)
        ):
            return folder
    raise UsageError(f"no stopped sweep in {home()} lacks a case, so there is nothing to resume.")


def _lacking(sweep: Sweep) -> set[str]:
    """A kernel's own failure is an answer, and is never run again."""
    return {
        case.id for case in sweep.cases if case.status in ("planned", "lost") or case.was_dropped
    }


def _enter_its_project(sweep: Sweep) -> None:
    os.environ["ORCHESTRATOR_HOME"] = str(home())  # the default is in the working folder
    try:
        os.chdir(sweep.project_dir or ".")
    except OSError as error:
        raise UsageError(
            f"sweep {sweep.sweep_id} ran in {sweep.project_dir}: {error.strerror}. "
            "Restore that folder, or start a new sweep."
        ) from None


def _overrides(sweep: Sweep, typed: list[str]) -> list[str]:
    secret = {key_of(word) for word in sweep.overrides if REDACTED in word}
    for word in typed:
        key = key_of(word)
        if (
            key.partition(".")[0] not in _MAY_CHANGE
            and key not in secret
            and word not in sweep.overrides
        ):
            raise UsageError(f"'{key}' cannot change in a sweep that has begun. Start a new sweep.")
    if absent := secret - {key_of(word) for word in typed}:
        raise UsageError(f"{min(absent)} held a secret, so it was not stored. Give it again.")
    stored = [word for word in sweep.overrides if key_of(word) not in secret]
    return stored + [word for word in typed if word not in stored]


def _refuse_other_code(sweep: Sweep, config: Config) -> None:
    then, now = sweep.environment.get("git_commit"), provenance().get("git_commit")
    if then != now:
        change = f"it ran at commit {(then or 'none')[:10]}, and this is {(now or 'none')[:10]}"
    elif sweep.environment.get("code") != code_digest(config):
        change = "a source file or a config is not as it was (see `git status`)"
    else:
        return
    raise UsageError(
        f"the code has changed since sweep {sweep.sweep_id} began: {change}. "
        "Restore it, or start a new sweep."
    )
