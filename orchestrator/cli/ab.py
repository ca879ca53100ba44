"""`ab`: measure two sides in turns on one device, store both, and judge them."""

import argparse
from dataclasses import replace

from orchestrator.cli.options import (
    INTERRUPTED,
    add_config_arguments,
    add_output_arguments,
    invocation_of,
    request_of,
)

_EXAMPLES = """each side, `base` or `head`, takes rev, dir, python, variant and env.NAME:
  ab +kernel=lora base.rev=main                     the working tree against a revision
  ab +kernel=lora base.dir=../old                   against another folder
  ab +kernel=lora base.python=OLD head.python=NEW   two SDKs
  ab +kernel=lora base.variant=A head.variant=B     two variants
  ab +kernel=lora head.env.NAME=value               a flag
  ab +kernel=lora                                   a self-test: how noisy is this machine?

The other overrides are those of `sweep`. docs/verdicts.md has the method."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    add_output_arguments(parser)
    parser.epilog = _EXAMPLES


def run(args: argparse.Namespace) -> int:
    from orchestrator.cli.terminal import Terminal
    from orchestrator.report.json_document import print_comparisons
    from orchestrator.run.executor import open_executor
    from orchestrator.workflows.ab import run_ab
    from orchestrator.workflows.sides import split_sides

    typed = invocation_of(args)
    base, head, for_both = split_sides(typed)
    request = replace(request_of(args, for_both), invocation=typed)
    terminal = Terminal(args.json)
    with open_executor(request.config.sweep.cluster) as executor:
        judgement = run_ab(request, base, head, executor, terminal)
    code = terminal.answer(request, judgement, lambda: print_comparisons(judgement))
    return INTERRUPTED if executor.interrupts.received else code
