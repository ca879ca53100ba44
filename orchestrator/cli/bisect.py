"""`bisect`: find the first bad commit or SDK."""

import argparse
import functools

from orchestrator.cli.options import INTERRUPTED, add_config_arguments, invocation_of, request_of

_EXAMPLES = """  bisect +kernel=lora good=v1.2 bad=main
  bisect +kernel=lora good=v1.2 bad=main metric=compile_s
  bisect +kernel=lora pythons=/sdk/2.20/bin/python,/sdk/2.21/bin/python,/sdk/2.22/bin/python

It follows the worst case of those selected. docs/causes.md has the method."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.epilog = _EXAMPLES


def run(args: argparse.Namespace) -> int:
    from orchestrator.report.json_document import print_document
    from orchestrator.report.terminal.bisection import print_answer, print_step
    from orchestrator.report.text import console, counted, say
    from orchestrator.run.executor import open_executor
    from orchestrator.workflows.bisect import Bisector, BisectRequest
    from orchestrator.workflows.versions import KEYS, own_settings, versions_of

    own, invocation = invocation_of(args).split(lambda key: key in KEYS)
    cases, settings = request_of(args, invocation), own_settings(own)
    versions, errors = versions_of(settings), console(stderr=True)
    request = BisectRequest(cases=cases, versions=versions, metric=settings.get("metric"))
    with open_executor(cases.config.sweep.cluster) as executor:
        bisector = Bisector(request, executor, functools.partial(print_step, errors, versions))
        noun = "commit" if versions.are_commits else "interpreter"
        say(errors, f"Searching {counted(len(versions.parents), noun)}. First, the two ends.")
        with cases.checkouts.kept(executor.interrupts, functools.partial(say, errors)):
            answer = bisector.run()
    print_answer(console(stderr=args.json), versions, answer)
    if args.json:
        print_document(**vars(answer))
    if executor.interrupts.received:
        return INTERRUPTED
    return 0 if answer.first_bad else 3
