"""`doctor`: say which backends can run here, and why the others cannot."""

import argparse
import json

from orchestrator.cli._selection import add_config_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from orchestrator._results import FORMAT
    from orchestrator.plan._backends import place
    from orchestrator.plan._config import load_config
    from orchestrator.report._text import console, say
    from orchestrator.run._checkup import check_backends

    config = load_config(args.overrides, args.config_dir)
    checks = check_backends([place(name, backend) for name, backend in config.backends.items()])
    out = console(stderr=args.json)
    width = max(len(check.name) for check in checks)
    for check in checks:
        if check.ready:
            found = [", ".join(check.targets), *(f"{k} {v}" for k, v in check.versions.items())]
            say(out, f"{check.name:<{width}}  ready: {'; '.join(filter(None, found))}", "green")
        else:
            say(out, f"{check.name:<{width}}  cannot run: {check.reason}", "yellow")
    if args.json:
        print(json.dumps({"format": FORMAT, "backends": [vars(check) for check in checks]}))
    ready = [check.ready for check in checks]
    return 0 if (all(ready) if config.sweep.backend else any(ready)) else 3
