"""Where a sweep's code came from."""

import importlib.metadata
import platform
import socket
import subprocess

_DRIVER_PACKAGES = ("kernel-orchestrator", "hydra-core", "ray", "mlflow")


def provenance() -> dict[str, str]:
    found = {"host": socket.gethostname(), "driver.python": platform.python_version()}
    for package in _DRIVER_PACKAGES:
        try:
            found[f"driver.{package}"] = importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            continue
    if commit := _git("rev-parse", "--verify", "--quiet", "HEAD"):
        found["git_commit"] = commit
        if branch := _git("branch", "--show-current"):
            found["git_branch"] = branch
        if (changes := _git("status", "--porcelain", "--untracked-files=all")) is not None:
            # Importing a kernel writes bytecode, which is no change to the code.
            dirty = any("__pycache__/" not in line for line in changes.splitlines())
            found["git_dirty"] = str(dirty).lower()
    return found


def _git(*arguments: str) -> str | None:
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", *arguments], capture_output=True, timeout=60, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace").strip()
