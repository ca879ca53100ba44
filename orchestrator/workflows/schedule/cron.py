"""A crontab line and the script that it runs. A line alone is too short to hold a PATH."""

import shlex
from pathlib import Path

from orchestrator.errors import UsageError
from orchestrator.workflows.schedule.job import GRACE_S, Host, Output, ScheduledJob, on_one_line

# Debian's cron takes no longer command.
_MAX_COMMAND_BYTES = 998
_SCRIPT = """\
#!/bin/sh
# Runs the kernel sweep {name}, unless the last one is still running.
set -eu
home={home}
state=$home/schedule
[ -d "$home" ] || {{ mkdir -p "$home" && echo '*' >"$home/.gitignore"; }}
mkdir -p "$state"
exec 9>>"$state/{name}.lock"
if ! flock --nonblock 9; then
  echo "{name} is still running, so this start is skipped." | tee -a "$state/{name}.log" >&2
  exit 75
fi
find "$state" -name {name}.log -size +10240k -exec mv {{}} "$state/{name}.log.1" ';'
exec >>"$state/{name}.log" 2>&1
date

{environment}
env_file={env_file}
# The shell's own complaint about a line of this file would quote the secret in it.
trap 'echo "error: cannot read $env_file. It takes NAME=value lines, values quoted."' EXIT
set -a
{read_env_file} 2>/dev/null
set +a
trap - EXIT
cd {directory}
# Only the driver is asked to stop, so that it can store and post what it has.
exec timeout --foreground --kill-after={grace_s} {timeout_s} {command}
"""


def cron(job: ScheduledJob, host: Host, folder: Path) -> Output:
    if job.when.zone:
        raise UsageError("cron keeps the machine's time. Leave out --timezone, or use systemd.")
    script, crontab = folder / f"{job.name}.sh", folder / f"{job.name}.crontab"
    state = host.home / "schedule"
    variables = job.environment | {"ORCHESTRATOR_HOME": str(host.home)}
    text = _SCRIPT.format(
        name=job.name,
        home=shlex.quote(str(host.home)),
        environment="\n".join(f"export {shlex.quote(f'{k}={v}')}" for k, v in variables.items()),
        env_file=shlex.quote(str(host.env_file)),
        read_env_file=("" if job.secrets else '[ ! -e "$env_file" ] || ') + '. "$env_file"',
        directory=shlex.quote(str(host.directory)),
        grace_s=GRACE_S,
        timeout_s=job.timeout_s,
        command=shlex.join(host.command(job)),
    )
    line = f"{job.when.cron} {_command(script)}\n"
    install = f"(crontab -l; cat {shlex.quote(str(crontab))}) | crontab -"
    try_it = [shlex.join(["sh", str(script)]), shlex.join(["cat", str(state / f"{job.name}.log")])]
    return Output(
        {script: text, crontab: line},
        [("Add the line to your crontab, once:", [install]), ("Try it once now:", try_it)],
    )


def _command(script: Path) -> str:
    # cron turns a bare % into a line break. Crons differ on a backslash before % or before
    # another backslash, so an empty pair of quotes follows each.
    quoted = shlex.quote(on_one_line(script, "cron")).replace("\\", "\\''").replace("%", "\\%")
    command = f"/bin/sh {quoted}"
    if len(command.encode(errors="replace")) > _MAX_COMMAND_BYTES:
        raise UsageError("the script's path is too long for cron. Give --out a shorter one.")
    return command
