"""`sweep`: run the cases and store their results."""

import argparse
import contextlib
import os
import time
from typing import TYPE_CHECKING

from orchestrator._errors import UsageError
from orchestrator.cli._main import INTERRUPTED
from orchestrator.cli._selection import EXAMPLES, add_config_arguments, command

if TYPE_CHECKING:
    from orchestrator.plan._cases import Plan
    from orchestrator.plan._config import Config

# A rerun names its case, and is neither gated nor cut short.
_NOT_RERUN = ("case", "gate", "budget")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.epilog = EXAMPLES


def run(args: argparse.Namespace) -> int:
    from orchestrator.plan._cases import make_plan
    from orchestrator.plan._config import load_config

    started = time.monotonic()
    config = load_config(args.overrides, args.config_dir)
    if config.sweep.cluster.kind == "ray" or config.sweep.cluster.address:
        raise UsageError(
            "this version cannot join an existing Ray cluster, and will not run here in its place. "
            "Run the sweep on the node itself, with cluster=local."
        )
    deadline = started + config.sweep.budget if config.sweep.budget else None
    return _sweep(args, config, make_plan(config), deadline)


def _sweep(args: argparse.Namespace, config: "Config", plan: "Plan", deadline: float | None) -> int:
    from orchestrator import _paths
    from orchestrator._results import Sweep, exit_code
    from orchestrator.report._json import print_cases
    from orchestrator.report._progress import progress
    from orchestrator.report._sweep import print_sweep, print_upload
    from orchestrator.report._text import console, counted, say
    from orchestrator.run._execute import open_cluster
    from orchestrator.run._interrupts import Interrupts
    from orchestrator.run._provenance import provenance
    from orchestrator.run._summarise import summarise
    from orchestrator.store._journal import Journal, new_sweep_id, read_sweep
    from orchestrator.store._tracking import Tracking
    from orchestrator.store._uploader import Receipt, Uploader
    from orchestrator_backends._secrets import Redactor

    settings, notes, out = config.sweep, console(stderr=True), console(stderr=args.json)
    tracking = None
    if settings.tracking.enabled:
        tracking = Tracking.locate(
            settings.tracking.uri, settings.tracking.experiment, _paths.home()
        )
    planned = {case.case.id: case.as_result() for case in plan.cases}
    environment = provenance() | {"cluster": settings.cluster.kind}
    typed = command("sweep", args.overrides, args.config_dir)
    sweep = Sweep(new_sweep_id(), time.time(), typed, environment, list(planned.values()))
    redactor = Redactor(os.environ, *(backend.env for backend in config.backends.values()))
    rerun = [
        redactor.text(word) if "." in _key(word) else word  # paths, URIs and variables
        for word in args.overrides
        if _key(word) not in _NOT_RERUN
    ]
    journal = Journal(_paths.create_home(), sweep, redactor)

    where = f"{environment['host']} (cluster={settings.cluster.kind})"
    say(notes, f"Sweep {sweep.sweep_id}: {counted(len(planned), 'case')} on {where}")
    if plan.left_out:
        say(notes, f"Cannot run here: {', '.join(plan.left_out)}. `doctor` says why.", "dim")
    for note in plan.notes:
        say(notes, note, "dim")
    interrupts, receipt = Interrupts(), Receipt(error="the upload was interrupted")
    with interrupts.caught(), contextlib.ExitStack() as stack:
        uploader = tracking and stack.enter_context(
            contextlib.closing(Uploader(tracking, journal.folder))
        )
        with (
            progress(notes, len(planned)) as show,
            open_cluster(plan.cases, settings.cluster, interrupts) as cluster,
        ):
            for case, outcome in cluster.run(plan.cases, deadline):
                result = summarise(planned[case.case.id], outcome)
                result.rerun = command("sweep", [*rerun, f"case={result.id}"], args.config_dir)
                journal.add(result, outcome)
                show(result)
        journal.finish()
        sweep = read_sweep(journal.folder)
        print_sweep(out, sweep)
        if uploader:
            with interrupts.abortable():
                receipt = uploader.finish(len(planned))

    say(out, f"Results: {journal.folder}")
    if tracking:
        same_store = [word for word in args.overrides if _key(word).startswith("tracking")]
        commands = {
            v: redactor.text(command(v, same_store, args.config_dir)) for v in ("ui", "sync")
        }
        print_upload(out, tracking, receipt, commands["ui"], commands["sync"])
    if settings.gate:
        say(out, "The gate cannot pass: this sweep has no baseline to be judged against.", "yellow")
    if args.json:
        print_cases(sweep.sweep_id, sweep.cases, environment=sweep.environment)
    return INTERRUPTED if interrupts.received else exit_code(sweep.cases, settings.gate)


def _key(word: str) -> str:
    return word.lstrip("+").partition("=")[0]
