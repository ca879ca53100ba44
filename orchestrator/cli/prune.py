"""`prune`: remove the reports, logs and profiles of old sweeps."""

import argparse
import re
from typing import TYPE_CHECKING

from orchestrator.cli.options import add_config_arguments, names_and_invocation
from orchestrator.errors import UsageError

if TYPE_CHECKING:
    from orchestrator.workflows.prune import Removal


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser, json=False)
    parser.add_argument(
        "--older-than", default="90d", metavar="DAYS", help="such as 30d (default: 90d)"
    )
    parser.add_argument("--yes", action="store_true", help="remove them; without it, only say what")
    parser.epilog = (
        "Every number stays. So do the files of pins, last good versions and open regressions.\n"
        "  orchestrator prune\n"
        "  orchestrator prune tracking.uri=http://mlflow:5000 --older-than 30d --yes"
    )


def run(args: argparse.Namespace) -> int:
    from orchestrator.cli.terminal import Terminal
    from orchestrator.config.filters import is_filter
    from orchestrator.config.load import load_config
    from orchestrator.report.text import counted, say, say_some
    from orchestrator.tracking.child import StoreError
    from orchestrator.workflows.prune import IncompleteHistory, prune

    names, invocation = names_and_invocation(args)
    filters, invocation = invocation.split(is_filter)
    if chosen := [*names, *filters]:
        raise UsageError(f"prune goes by age alone, and cannot select '{chosen[0]}'. Leave it out.")
    if not re.fullmatch(r"[0-9]{1,6}d?", args.older_than):
        raise UsageError(f"--older-than takes whole days, such as 30d, not '{args.older_than}'.")
    days, terminal = int(args.older_than.rstrip("d")), Terminal()
    try:
        pruned = prune(load_config(invocation.overrides, invocation.config_dir), days, args.yes)
    except IncompleteHistory as error:
        terminal.note(f"error: nothing was removed, since the history is not whole.\n{error}")
        return 3
    except StoreError as error:
        terminal.note(f"error: MLflow failed: {error}\nNo file here was removed. Run this again.")
        return 3
    for removal in pruned.removals:
        say(terminal.out, _line(removal))
    for why, count in pruned.kept.most_common():
        say(terminal.out, f"Kept whole: {counted(count, 'sweep')}, {why}.")
    sizes = [size for each in pruned.removals for size in each.here + each.in_mlflow]
    if not sizes:
        say(terminal.out, f"Nothing older than {counted(days, 'day')} can be removed.")
    elif args.yes:
        say(terminal.out, f"Removed {_amount(sizes)}.")
    else:
        say(terminal.out, f"Would remove {_amount(sizes)}. Add --yes to go on.")
    say_some(terminal.errors, [f"error: {error}" for error in pruned.errors], indent="")
    return 3 if pruned.errors else 0


def _line(removal: "Removal") -> str:
    from orchestrator.report.text import counted

    places = {"here": removal.here, "in MLflow": removal.in_mlflow}
    parts = [f"{_amount(sizes)} {place}" for place, sizes in places.items() if sizes]
    if removal.cases_kept:
        parts.append(f"keeping the report and {counted(removal.cases_kept, 'case')}")
    return f"{removal.what}: {', '.join(parts)}"


def _amount(sizes: list[int]) -> str:
    from orchestrator.model.units import size
    from orchestrator.report.text import counted

    return f"{counted(len(sizes), 'file')} ({size(sum(sizes))})"
