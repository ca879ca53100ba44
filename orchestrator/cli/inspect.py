"""The `inspect` verb: read a profile or a compiler log."""

import argparse
import json
from pathlib import Path

from orchestrator.errors import UsageError
from orchestrator.model.results import FORMAT
from orchestrator.profiles.change import inspect_change
from orchestrator.profiles.detect import inspect_file
from orchestrator.store.folders import why_pruned
from orchestrator_backends.common.codec import plain
from orchestrator_backends.common.files import UnreadableFile

_EXIT_CODES = {"ok": 0, "compile_error": 1, "profiler_error": 3, "lost": 3}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        type=Path,
        metavar="FILE",
        help="a Kineto trace, a Neuron profile or summary, a parquet folder, a neuronx-cc log, "
        "a compile profile, or cProfile's file or table",
    )
    parser.add_argument(
        "--base",
        type=Path,
        metavar="FILE",
        help="an earlier trace or profile: show what grew",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    parser.epilog = (
        "Exit codes: 0 read; 1 the log shows a failed compile; 2 the file is unreadable;\n"
        "3 it gives no answer (an empty profile, or a log that stops early)."
    )


def run(args: argparse.Namespace) -> int:
    for file in filter(None, [args.file, args.base]):
        if why := why_pruned(file):
            raise UsageError(f"{why} Its sweep's numbers are still there: see `report`.")
    try:
        inspection = inspect_change(args.base, args.file) if args.base else inspect_file(args.file)
    except UnreadableFile as error:
        raise UsageError(str(error)) from None
    if args.json:
        print(json.dumps({"format": FORMAT, **plain(inspection)}, indent=2))
    else:
        from orchestrator.report.terminal.inspection import print_inspection

        print_inspection(inspection, str(args.file))
    return _EXIT_CODES[inspection.status]
