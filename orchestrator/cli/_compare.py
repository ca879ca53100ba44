"""`compare`: judge one stored sweep against another."""

import argparse
import contextlib

from orchestrator._errors import UsageError
from orchestrator.cli._filters import selected, take_filters
from orchestrator.cli._outputs import add_output_arguments, check_outputs, write_outputs
from orchestrator.cli._selection import add_config_arguments, open_archive, take_names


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
    from orchestrator.judge._past import Past
    from orchestrator.judge._stored import compare_sweeps
    from orchestrator.plan._config import load_config
    from orchestrator.plan._rules import rules_for_stored
    from orchestrator.report._json import print_comparisons
    from orchestrator.report._judgement import print_judgement
    from orchestrator.report._text import console

    names = take_names(args)
    if len(names) != 2:
        raise UsageError("compare takes two sweeps, the older first: compare latest~1 latest")
    check_outputs(args)
    filters = take_filters(args)
    archive = open_archive(load_config(args.overrides, args.config_dir))
    base, head = map(archive.resolve, names)
    if base.sweep_id == head.sweep_id:
        raise UsageError(f"{names[0]} and {names[1]} are one sweep, {head.sweep_id}. Name two.")
    base, head = selected([base, head], filters)
    kernels = {reading.kernel for reading in head.readings.values()}
    rules = rules_for_stored(kernels, args.overrides, args.config_dir)
    past = Past(head, archive.summaries(), archive.acceptances(), rules.main_branches)
    judgement = compare_sweeps(base, head, past, rules)
    judgement.base.label, judgement.head.label = names
    judgement.notes += archive.warnings
    sweep = None
    if args.html or args.markdown or args.junit or judgement.exit_code == 1:
        with contextlib.suppress(UsageError):  # the summaries are enough for a verdict
            sweep = archive.sweep(head.sweep_id)
    reruns = {case.id: case.rerun for case in sweep.cases} if sweep else {}
    for row in judgement.comparisons:
        row.rerun = reruns.get(row.id)
    print_judgement(console(stderr=args.json), judgement)
    if args.html or args.markdown or args.junit:
        before = archive.sweep(base.sweep_id) if args.html else None
        write_outputs(args, judgement, sweep or archive.sweep(head.sweep_id), archive, before)
    if args.json:
        print_comparisons(judgement)
    return judgement.exit_code
