"""`resume`: run what an interrupted sweep lacks, under the same id."""

import argparse

from orchestrator.cli.options import (
    add_config_arguments,
    add_output_arguments,
    names_and_invocation,
    outputs_of,
)
from orchestrator.cli.sweep import answer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    add_output_arguments(parser)
    parser.usage = "%(prog)s [SWEEP] [KEY=VALUE ...] [--flags]"
    parser.epilog = (
        "With no SWEEP, the newest on this machine that lacks a case.\n"
        "It runs with its own overrides. Only these can change: "
        "tracking, cluster, budget, gate, bisect, notify."
    )


def run(args: argparse.Namespace) -> int:
    from orchestrator.cli.terminal import Terminal
    from orchestrator.run.executor import open_executor
    from orchestrator.workflows.resume import reopen, resume_sweep

    folder, request = reopen(*names_and_invocation(args), outputs_of(args))
    terminal = Terminal(args.json)
    with open_executor(request.config.sweep.cluster) as executor:
        sweep = resume_sweep(folder, request, executor, terminal)
    return answer(request, sweep, terminal, executor.interrupts.received)
