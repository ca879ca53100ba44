"""`doctor`: say which backends can run where, and why the others cannot."""

import argparse
import json

from orchestrator.cli._selection import add_config_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from orchestrator._results import FORMAT
    from orchestrator.plan._backends import place
    from orchestrator.plan._config import load_config
    from orchestrator.plan._survey import Survey
    from orchestrator.report._text import console, say
    from orchestrator.run._checkup import check_backends, check_cluster

    config = load_config(args.overrides, args.config_dir)
    out, backends, nodes = console(stderr=args.json), config.backends.items(), dict[str, str]()
    if config.sweep.cluster.kind == "ray":
        survey = Survey(config.sweep.cluster)
        checks = check_cluster([survey.place(name, backend) for name, backend in backends], survey)
        nodes = dict(sorted(survey.roster.facts().items()))
    else:
        checks = check_backends([place(name, backend) for name, backend in backends])
    for name, facts in nodes.items():
        say(out, f"node {name}: {facts}", "dim")
    width = max(len(check.name) for check in checks)
    for check in checks:
        name, on = f"{check.name:<{width}}", f" on {', '.join(check.nodes)}" if check.nodes else ""
        if check.ready:
            found = [", ".join(check.targets), *(f"{k} {v}" for k, v in check.versions.items())]
            say(out, f"{name}  ready{on}: {'; '.join(filter(None, found))}", "green")
        else:
            say(out, f"{name}  cannot run{on}: {check.reason}", "yellow")
    if args.json:
        listed = [vars(check) for check in checks]
        print(json.dumps({"format": FORMAT, "backends": listed, "nodes": nodes}))
    ready = [check.ready for check in checks]
    return 0 if (all(ready) if config.sweep.backend else any(ready)) else 3
