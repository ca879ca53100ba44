"""Running git, without taking a lock in the user's repository."""

import os
import subprocess
from pathlib import Path

from orchestrator._errors import UsageError


def git(
    folder: Path, *arguments: str, env: dict[str, str] | None = None, limit_s: float | None = None
) -> str:
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", *arguments],
            cwd=folder,
            env=os.environ | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=limit_s,
        )
    except OSError as error:
        raise UsageError(f"cannot run git: {error.strerror}") from None
    if done.returncode:
        lines = os.fsdecode(done.stderr).strip().splitlines()
        raise UsageError(lines[0].removeprefix("fatal: ") if lines else "git failed")
    return os.fsdecode(done.stdout)


def git_answer(folder: Path, *arguments: str) -> str | None:
    """As text that can be stored. None where there is no git, no repository or no answer."""
    try:
        return os.fsencode(git(folder, *arguments, limit_s=60)).decode(errors="replace").strip()
    except (UsageError, subprocess.TimeoutExpired):
        return None
