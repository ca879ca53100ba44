"""A schedule that runs on this machine, as this user, in this folder."""

import shlex
import sys
from pathlib import Path

from orchestrator._paths import home
from orchestrator.schedule._cron import cron
from orchestrator.schedule._job import Host, Job, Output
from orchestrator.schedule._systemd import systemd


def for_this_host(scheduler: str, job: Job, env_file: Path, folder: Path) -> Output:
    host = Host(sys.executable, Path.cwd(), home(), env_file)
    output = (cron if scheduler == "cron" else systemd)(job, host, folder)
    if job.secrets:
        quoted = shlex.quote(str(env_file))
        commands = [f"${{EDITOR:-vi}} {quoted}"]
        if not env_file.exists():
            commands.insert(0, f"install -D -m 600 /dev/null {quoted}")
        ask = f"Write a NAME='value' line for {', '.join(job.secrets)} in the environment file:"
        output.steps.insert(0, (ask, commands))
    return output
