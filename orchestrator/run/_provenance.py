"""Where a sweep's code came from."""

import hashlib
import importlib.metadata
import os
import platform
import re
import socket
import subprocess
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import orchestrator_backends
from orchestrator import _paths
from orchestrator.plan._config import Config
from orchestrator.run._summarise import digest
from orchestrator_backends._secrets import is_secret

_SELECTION = {"kernel", "backend", "variant", "shapes", "shape", "case"}
_SOURCES = (".py", ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".ptx", ".so")
_CI_BRANCHES = (
    "GITHUB_HEAD_REF",
    "CI_MERGE_REQUEST_SOURCE_BRANCH_NAME",
    "CI_COMMIT_BRANCH",
    "BUILDKITE_BRANCH",
)
_NOT_SOURCE_FOLDERS = ("__pycache__", "node_modules", "site-packages")
# Past these the working folder is no project, and a file is known by its size and time.
_MOST_FILES, _MOST_BYTES_READ = 20_000, 2**22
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
    if commit := _git(folder, "rev-parse", "--verify", "--quiet", "HEAD"):
        found["git_commit"] = commit
        if branch := _git(folder, "branch", "--show-current") or _branch_of_detached_head(folder):
            found["git_branch"] = branch
        changes = _git(
            folder, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=all"
        )
        if changes is not None:
            found["git_dirty"] = str(any(map(_changes_code, changes.split("\0")))).lower()
    return found


def _changes_code(status: str) -> bool:
    """A new log, report or bytecode file, which a sweep itself may write, does not."""
    if status.startswith("??"):
        return status.endswith((*_SOURCES, ".yaml", ".yml"))
    return bool(status) and "__pycache__/" not in status


def _branch_of_detached_head(folder: Path) -> str | None:
    """CI checks out commits, and one from a pull request must not pass for the main branch's."""
    if named := next(filter(None, map(os.environ.get, _CI_BRANCHES)), None):
        return named
    listing = ("for-each-ref", "--format=%(refname)", "refs/heads", "refs/remotes")
    refs = (_git(folder, *listing, "--contains", "HEAD") or "").split()
    names = sorted({re.sub(r"^refs/(heads|remotes/[^/]+)/", "", ref) for ref in refs} - {"HEAD"})
    if not names:  # on no branch; or there are none, as in a checkout of a tag
        return "(detached)" if _git(folder, *listing) else None
    return next((name for name in ("main", "master") if name in names), names[0])


def selection_digest(config: Config) -> str:
    """Equal for sweeps that ask for the same cases, whatever the configs then hold."""
    return digest(config.sweep.model_dump(mode="json", include=_SELECTION))


def code_digest(config: Config) -> str:
    """Of the sources in the working folder, what runs beside a device, and the chosen configs."""
    roots = (Path.cwd(), Path(orchestrator_backends.__file__).resolve().parent)
    files = [
        (str(path.relative_to(root)), _fingerprint(path))
        for root in roots
        for path in islice(_files(root), _MOST_FILES)
        if path.suffix in _SOURCES
    ]
    chosen = (config.kernels, config.backends, config.measures)
    may_change = {"minimum_effect", "known_failures"}
    configs = [
        {k: v.model_dump(mode="json", exclude=may_change) for k, v in c.items()} for c in chosen
    ]
    for backend in configs[1].values():  # a token may be renewed between the two runs
        backend["env"] = {
            name: value for name, value in backend["env"].items() if not is_secret(name)
        }
    # Tracked files of any kind, such as a table of tile sizes.
    edits = _git(
        Path.cwd(),
        "diff",
        "--no-ext-diff",
        "--no-color",
        "--full-index",
        "HEAD",
        "--",
        ".",
        ":!*.pyc",
    )
    return digest([files, configs, edits or ""])


def _files(root: Path) -> Iterator[Path]:
    home = _paths.home()
    for parent, folders, names in os.walk(root):
        if parent != str(root) and {"pyvenv.cfg", "conda-meta"} & {*names, *folders}:
            folders.clear()
            continue
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith(".")
            and name not in _NOT_SOURCE_FOLDERS
            and Path(parent, name) != home
        )
        yield from (Path(parent, name) for name in sorted(names))


def _fingerprint(path: Path) -> str:
    try:
        status = path.stat()
        if status.st_size > _MOST_BYTES_READ or not path.is_file():
            return f"{status.st_size}-{status.st_mtime_ns}"
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError:
        return ""


def _git(folder: Path, *arguments: str) -> str | None:
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", *arguments],
            cwd=folder,
            capture_output=True,
            timeout=60,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace").strip()
