"""`sweep`: run the cases, store their results, and judge them against earlier sweeps."""

import argparse
import sys
from typing import TYPE_CHECKING

from orchestrator.cli.options import (
    EXAMPLES,
    INTERRUPTED,
    add_config_arguments,
    add_output_arguments,
    invocation_of,
    request_of,
)
from orchestrator.errors import UsageError

if TYPE_CHECKING:
    from orchestrator.cli.terminal import Terminal
    from orchestrator.model.results import Sweep
    from orchestrator.workflows.request import Request


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    add_output_arguments(parser)
    parser.epilog = EXAMPLES


def run(args: argparse.Namespace) -> int:
    try:
        request = request_of(args, invocation_of(args))
    except UsageError as error:
        from orchestrator.notify.webhook import notify_bad_config

        if line := notify_bad_config(args.overrides, str(error)):
            print(line, file=sys.stderr)
        raise

    from orchestrator.cli.terminal import Terminal
    from orchestrator.run.executor import open_executor
    from orchestrator.workflows.sweep import run_sweep

    terminal = Terminal(args.json)
    with open_executor(request.config.sweep.cluster) as executor:
        sweep = run_sweep(request, executor, terminal)
    return answer(request, sweep, terminal, executor.interrupts.received)


def answer(request: "Request", sweep: "Sweep", terminal: "Terminal", was_interrupted: bool) -> int:
    from orchestrator.report.json_document import print_whole_sweep

    assert sweep.judgement
    code = terminal.answer(request, sweep.judgement, lambda: print_whole_sweep(sweep))
    return INTERRUPTED if was_interrupted else code
