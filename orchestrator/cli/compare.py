"""`compare`: judge one stored sweep against another."""

import argparse

from orchestrator.cli.options import (
    add_config_arguments,
    add_output_arguments,
    names_and_invocation,
    request_of,
)
from orchestrator.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    add_output_arguments(parser)
    parser.usage = "%(prog)s BASE HEAD [KEY=VALUE ...] [--flags]"
    parser.epilog = (
        "A sweep is an id or its start, latest, latest~1, or a pinned name:\n"
        "  orchestrator compare latest~1 latest\n"
        "  orchestrator compare baseline latest kernel=lora gate=true"
    )


def run(args: argparse.Namespace) -> int:
    from orchestrator.cli.terminal import Terminal
    from orchestrator.config.filters import is_filter
    from orchestrator.report.json_document import print_comparisons
    from orchestrator.workflows.stored import compare

    names, invocation = names_and_invocation(args)
    if len(names) != 2:
        raise UsageError("compare takes two sweeps, the older first: compare latest~1 latest")
    filters, invocation = invocation.split(is_filter)
    request, terminal = request_of(args, invocation), Terminal(args.json)
    judgement = compare(request, names, filters, terminal)
    return terminal.answer(request, judgement, lambda: print_comparisons(judgement))
