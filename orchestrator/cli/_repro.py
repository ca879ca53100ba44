"""`repro`: bundle a case for a vendor's issue tracker."""

import argparse
import hashlib
import json
import re
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator._errors import UsageError
from orchestrator.cli._main import INTERRUPTED
from orchestrator.cli._selection import add_config_arguments, archive_of

if TYPE_CHECKING:
    from orchestrator._results import Sweep
    from orchestrator.plan._cases import PlannedCase
    from orchestrator.plan._config import Config
    from orchestrator.repro._bundle import Bundle
    from orchestrator.repro._subject import Subject
    from orchestrator.run._interrupts import Interrupts


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("case", metavar="CASE", help="a case's id, or a part that fits one case")
    add_config_arguments(parser)
    parser.add_argument("--out", metavar="DIR", help="a new folder (default: in .orchestrator)")
    parser.add_argument(
        "--shrink", action="store_true", help="first find the smallest shape that fails alike"
    )
    parser.epilog = (
        "It uses the latest sweep that ran the case. With none, or with an override of\n"
        "backend.*, kernel.* or measure.*, it runs the case.\n"
        "Exit codes: 0 written; 2 bad usage; 3 written, but its script did not show the same."
    )


def run(args: argparse.Namespace) -> int:
    from orchestrator._paths import create_home
    from orchestrator.repro import _subject
    from orchestrator.repro._bundle import make_bundle
    from orchestrator.repro._changes import changes_since_good
    from orchestrator.run._interrupts import Interrupts

    if "=" in args.case.partition("/")[0]:
        words = [args.case, *args.overrides]
        named = [word for word in words if "=" not in word.partition("/")[0]]
        named = named or [word[5:] for word in words if word.startswith("case=")]
        if len(named) != 1:
            raise UsageError("name one case, as in `repro KERNEL/VARIANT`. `plan` lists their ids.")
        args.case, args.overrides = named[0], [word for word in words if word != named[0]]
    out = _checked_folder(Path(args.out).expanduser().absolute()) if args.out else None
    config_dir = args.config_dir and str(Path(args.config_dir).expanduser().absolute())
    archive, interrupts = archive_of(args), Interrupts()
    sweep, result = _subject.latest_result(archive, args.case) or (None, None)
    for warning in archive.warnings:
        _note(warning)
    with _subject.inside_project(sweep):
        subject = None
        if sweep and result:
            config, planned = _subject.plan_stored(sweep, result, args.overrides, config_dir)
            if not any(map(_subject.changes_the_case, args.overrides)):
                _note(f"From sweep {sweep.sweep_id}: {result.id} is {result.status}")
                subject = _subject.from_store(planned, sweep, result)
                subject.differences = changes_since_good(
                    archive, sweep, subject.regressions, config.sweep.main_branches
                )
                subject.notes += _code_since(sweep)
        else:
            config, planned = _subject.plan_case(args.case, args.overrides, config_dir)
        if not subject or args.shrink:
            subject = _measured(subject, planned, config, args, interrupts)
        can_run = not planned.skip_reason and config.sweep.cluster.kind != "ray"
        bundle = make_bundle(subject, can_run, _note)
    folder = out or _new_folder(create_home(archive.home) / "repro", subject)
    _write(folder, bundle)
    _report(args, folder, subject, bundle)
    if interrupts.received:
        return INTERRUPTED
    return 3 if bundle.attempt and not bundle.attempt.is_faithful else 0


def _measured(
    stored: "Subject | None",
    planned: "PlannedCase",
    config: "Config",
    args: argparse.Namespace,
    interrupts: "Interrupts",
) -> "Subject":
    from orchestrator.repro._running import Runner, check_shrinkable, with_measure
    from orchestrator.run._execute import open_cluster

    if stored:
        check_shrinkable(stored)
    if planned.skip_reason:
        raise UsageError(f"{planned.case.id} must be run, and cannot be: {planned.skip_reason}")
    cluster = config.sweep.cluster
    if cluster.kind == "local":  # one case at a time has no use for Ray
        cluster = cluster.model_copy(update={"kind": "inline"})
    with interrupts.caught(), open_cluster([planned], cluster, interrupts) as opened:
        runner = Runner(opened, interrupts, _note)
        if not stored:
            _note(f"Running {planned.case.id}")
        subject = stored or runner.run(with_measure(planned, profile_compile=True))
        if subject.result.status == "skipped":
            raise UsageError(f"the case is skipped, so it shows nothing: {subject.result.reason}")
        if not args.shrink:
            return subject
        return runner.shrunk(subject, config.sweep.budget)


def _code_since(sweep: "Sweep") -> list[str]:
    from orchestrator.run._provenance import provenance

    then, now = sweep.environment.get("git_commit"), provenance().get("git_commit")
    if then and then != now:
        return [f"The sweep ran at commit {then[:10]}, but the sources are those here now."]
    return []


def _checked_folder(folder: Path) -> Path:
    try:
        is_taken = folder.exists() and (not folder.is_dir() or any(folder.iterdir()))
    except OSError as error:
        raise UsageError(f"cannot use {folder}: {error.strerror}. Give --out another.") from None
    if is_taken:
        raise UsageError(f"{folder} exists, and is not an empty folder. Give --out a new one.")
    return folder


def _new_folder(parent: Path, subject: "Subject") -> Path:
    result = subject.result
    name = re.sub(r"[^\w.-]+", "_", f"{result.kernel}-{result.variant}")[:80]
    stem = f"{name}-{hashlib.sha256(result.id.encode()).hexdigest()[:6]}"
    folder, number = parent / stem, 1
    while folder.exists():
        folder = parent / f"{stem}-{(number := number + 1)}"
    return folder


def _write(folder: Path, bundle: "Bundle") -> None:
    from orchestrator.repro._sources import PROJECT
    from orchestrator.repro._trying import write_files

    try:
        (folder / PROJECT).mkdir(parents=True)
        write_files(folder, bundle.files)
    except OSError as error:
        raise UsageError(f"cannot write {folder}: {error.strerror}. Give --out another.") from None


def _report(args: argparse.Namespace, folder: Path, subject: "Subject", bundle: "Bundle") -> None:
    from orchestrator._results import FORMAT
    from orchestrator.report._text import console, say, say_details

    result, attempt, out = subject.result, bundle.attempt, console(stderr=args.json)
    say(out, f"{result.id}: {result.status}", "bold")
    say_details(out, cause=result.reason)
    if subject.original:
        say(out, f"Shrunk from {subject.original.id}")
    for note in subject.notes:
        say(out, note, "yellow")
    if not attempt:
        say(out, "repro.py was not tried, since the case does not run on this machine.", "yellow")
    elif not attempt.is_faithful:
        say(out, "repro.py did not show the same: see logs/repro.txt.", "red")
    else:
        say(out, "repro.py runs." if result.status == "ok" else "repro.py fails in the same way.")
    say(out, f"Bundle: {folder}")
    for name in sorted(bundle.files):
        say(out, f"  {name}", "dim")
    say(out, "Read it before you send it. ISSUE.md is the text for the tracker.")
    if args.json:
        document = {
            "format": FORMAT,
            "bundle": str(folder),
            **{key: getattr(result, key) for key in ("id", "shape", "status", "reason")},
            "shrunk_from": subject.original and subject.original.id,
            "reproduced": attempt and attempt.is_faithful,
            "files": sorted(bundle.files),
            "notes": subject.notes,
        }
        print(json.dumps(document, indent=2))


def _note(text: str) -> None:
    from orchestrator.report._text import console, say

    say(console(stderr=True), text, "dim")
