"""Where a sweep's code came from."""

import importlib.metadata
import os
import platform
import re
import socket
from pathlib import Path

from orchestrator.run._digests import SOURCES
from orchestrator.run._git import git_answer

_CI_BRANCHES = (
    "GITHUB_HEAD_REF",
    "CI_MERGE_REQUEST_SOURCE_BRANCH_NAME",
    "CI_COMMIT_BRANCH",
    "BUILDKITE_BRANCH",
)
_DRIVER_PACKAGES = ("kernel-orchestrator", "hydra-core", "ray", "mlflow")


def provenance() -> dict[str, str]:
    found = {"host": socket.gethostname(), "driver.python": platform.python_version()}
    for package in _DRIVER_PACKAGES:
        try:
            found[f"driver.{package}"] = importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            continue
    return found | git_state(Path.cwd())


def git_state(folder: Path) -> dict[str, str]:
    found = {}
    if commit := git_answer(folder, "rev-parse", "--verify", "--quiet", "HEAD"):
        found["git_commit"] = commit
        current = git_answer(folder, "branch", "--show-current")
        if branch := current or _branch_of_detached_head(folder):
            found["git_branch"] = branch
        changes = git_answer(
            folder, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=all"
        )
        if changes is not None:
            found["git_dirty"] = str(any(map(_changes_code, changes.split("\0")))).lower()
    return found


def _changes_code(status: str) -> bool:
    """A new log, report or bytecode file, which a sweep itself may write, does not."""
    if status.startswith("??"):
        return status.endswith((*SOURCES, ".yaml", ".yml"))
    return bool(status) and "__pycache__/" not in status


def _branch_of_detached_head(folder: Path) -> str | None:
    """CI checks out commits, and one from a pull request must not pass for the main branch's."""
    if named := next(filter(None, map(os.environ.get, _CI_BRANCHES)), None):
        return named
    listing = ("for-each-ref", "--format=%(refname)", "refs/heads", "refs/remotes")
    refs = (git_answer(folder, *listing, "--contains", "HEAD") or "").split()
    names = sorted({re.sub(r"^refs/(heads|remotes/[^/]+)/", "", ref) for ref in refs} - {"HEAD"})
    if not names:  # on no branch; or there are none, as in a checkout of a tag
        return "(detached)" if git_answer(folder, *listing) else None
    return next((name for name in ("main", "master") if name in names), names[0])
