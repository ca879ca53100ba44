"""`schedule`: write a systemd timer, a crontab line or a CronJob."""

import argparse
import math
import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator._errors import UsageError
from orchestrator.cli._selection import add_config_arguments, key_of

if TYPE_CHECKING:
    from orchestrator.plan._config import Config
    from orchestrator.schedule._job import Job, Output

_EXAMPLES = """examples:
  schedule +suite=nightly
  schedule +suite=nightly --for cron --at 23:30 --days mon-fri
  schedule +suite=nightly notify.webhook_env=SLACK_WEBHOOK --for kubernetes --image IMAGE

It writes files and prints the commands that install them. See docs/schedule.md."""
_MAX_TIMEOUT_S = 30 * 24 * 3600


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser, json=False)
    add = parser.add_argument
    schedulers = ("systemd", "cron", "kubernetes")
    add("--for", dest="scheduler", choices=schedulers, default="systemd", help="(default: systemd)")
    add("--at", metavar="HH:MM", default="02:00", help="when it starts (default: 02:00)")
    add("--days", help="such as mon-fri or sat,sun (default: every day)")
    add("--timezone", metavar="ZONE", help="(default: the machine's; UTC on Kubernetes)")
    add("--timeout", metavar="TIME", default="23h", help="when it is stopped (default: 23h)")
    add("--name", help="of the files and the job (default: orchestrator-SUITE)")
    add("--out", metavar="DIR", help="where to write (default: schedule/ in the state folder)")
    add("--force", action="store_true", help="replace files that differ")
    add("--env-file", metavar="FILE", help="its secrets (default: ~/.config/orchestrator/NAME.env)")
    add("--image", help="Kubernetes: the image with the orchestrator and your repository")
    add("--claim", metavar="NAME", help="Kubernetes: a PersistentVolumeClaim for the state folder")
    parser.epilog = _EXAMPLES


def run(args: argparse.Namespace) -> int:
    from orchestrator import _paths
    from orchestrator.plan._config import load_config
    from orchestrator.report._text import console, say
    from orchestrator.run._join import address_of
    from orchestrator.schedule._environment import refuse_secret_overrides
    from orchestrator.schedule._kubernetes import kubernetes
    from orchestrator.schedule._write import write_files

    on_this_host = args.scheduler != "kubernetes"
    for flag in ("image", "claim") if on_this_host else ("env_file",):
        if getattr(args, flag) is not None:
            raise UsageError(f"--{flag.replace('_', '-')} does not go with --for {args.scheduler}")
    refuse_secret_overrides(args.overrides)
    config = load_config(args.overrides, args.config_dir)
    job = _job(args, config, on_this_host)
    _check(config, on_this_host)
    cluster = config.sweep.cluster
    address = address_of(cluster.address) if cluster.kind == "ray" else None

    # Git ignores the state folder. A new YAML file elsewhere would make every sweep dirty.
    folder = _absolute(args.out) if args.out else _paths.home() / "schedule"
    if on_this_host:
        output = _for_this_host(args, job, folder)
    else:
        output = kubernetes(job, config.sweep.tracking, address, args.image, args.claim, folder)
    if on_this_host or not args.out:
        _paths.create_home()
    write_files(output.files, args.force)

    out = console()
    for path in output.files:
        say(out, f"Wrote {path}")
    say(out, "Nothing is installed yet.")
    for sentence, commands in output.steps:
        say(out, f"\n{sentence}", "bold")
        for command in commands:
            say(out, f"  {command}")
    for warning in _warnings(config, job, on_this_host):
        say(console(stderr=True), f"\nwarning: {warning}", "yellow")
    return 0


def _job(args: argparse.Namespace, config: "Config", on_this_host: bool) -> "Job":
    from pydantic import TypeAdapter, ValidationError

    from orchestrator.plan._fields import Duration
    from orchestrator.plan._overrides import parse_overrides
    from orchestrator.schedule._environment import WEBHOOK_KEY, split_environment
    from orchestrator.schedule._job import Job, When, job_name

    try:
        timeout_s = math.ceil(min(TypeAdapter(Duration).validate_python(args.timeout), 1e9))
    except ValidationError:
        timeout_s = 0
    if not 0 < timeout_s <= _MAX_TIMEOUT_S:
        raise UsageError(f"--timeout takes a time such as 6h, up to 720h, not '{args.timeout}'")
    suites = [s.value[0] for s in parse_overrides(args.overrides) if s.key == "suite"]
    name = job_name(args.name, suites[-1] if suites else None)
    flags = [f"--config-dir={args.config_dir}"] if args.config_dir else []
    # Even if the suite names it: a sweep whose config no longer loads must still find it.
    webhook = config.sweep.notify.webhook_env
    if webhook and WEBHOOK_KEY not in map(key_of, args.overrides):
        flags.insert(0, f"{WEBHOOK_KEY}={webhook}")
    when = When.parse(args.at, args.days, args.timezone)
    environment, secrets = split_environment(config.sweep, on_this_host)
    return Job(name, when, timeout_s, ["sweep", *args.overrides, *flags], environment, secrets)


def _check(config: "Config", on_this_host: bool) -> None:
    """A mistake is found now, and not at two in the morning."""
    from orchestrator._paths import home
    from orchestrator.plan._cases import check_selection, make_plan
    from orchestrator.schedule._delivery import check_name
    from orchestrator.store._tracking import Tracking

    sweep = config.sweep
    if sweep.notify.webhook_env:
        check_name(sweep.notify.webhook_env)
    if sweep.tracking.enabled:
        Tracking.locate(sweep.tracking.uri, sweep.tracking.experiment, home())
    # Another machine's interpreters and devices cannot be checked from here.
    if on_this_host and sweep.cluster.kind != "ray":
        make_plan(config)
    else:
        check_selection(config)


def _for_this_host(args: argparse.Namespace, job: "Job", folder: Path) -> "Output":
    from orchestrator._paths import home
    from orchestrator.schedule._cron import cron
    from orchestrator.schedule._job import Host
    from orchestrator.schedule._systemd import systemd

    env_file = _absolute(args.env_file or f"~/.config/orchestrator/{job.name}.env")
    host = Host(sys.executable, Path.cwd(), home(), env_file)
    output = (cron if args.scheduler == "cron" else systemd)(job, host, folder)
    if job.secrets:
        quoted = shlex.quote(str(env_file))
        commands = [f"${{EDITOR:-vi}} {quoted}"]
        if not env_file.exists():
            commands.insert(0, f"install -D -m 600 /dev/null {quoted}")
        ask = f"Write a NAME='value' line for {', '.join(job.secrets)} in the environment file:"
        output.steps.insert(0, (ask, commands))
    return output


def _warnings(config: "Config", job: "Job", on_this_host: bool) -> Iterator[str]:
    from orchestrator.run._provenance import provenance

    if on_this_host and provenance().get("git_dirty") == "true":
        yield (
            "this tree has uncommitted changes. Commit or ignore them: "
            "a sweep of such a tree is left out of the history that judges later ones."
        )
    if config.sweep.experiment:
        yield "an experiment is not posted, and later sweeps are not judged against it."
    if config.sweep.budget and config.sweep.budget >= job.timeout_s:
        yield "--timeout will stop the sweep before its budget is spent. Give it a longer one."


def _absolute(path: str) -> Path:
    return Path(os.path.normpath(Path(path).expanduser().absolute()))
