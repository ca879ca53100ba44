"""Where a sweep's code came from."""

import hashlib
import importlib.metadata
import os
import platform
import socket
import subprocess
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import orchestrator_backends
from orchestrator import _paths
from orchestrator.plan._config import Config
from orchestrator.run._summarise import digest

_SELECTION = {"kernel", "backend", "variant", "shapes", "shape", "case"}
_SOURCES = (".py", ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".ptx", ".so")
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
        if branch := _git(folder, "branch", "--show-current"):
            found["git_branch"] = branch
        if (changes := _git(folder, "status", "--porcelain", "--untracked-files=all")) is not None:
            # Importing a kernel writes bytecode, which is no change to the code.
            dirty = any("__pycache__/" not in line for line in changes.splitlines())
            found["git_dirty"] = str(dirty).lower()
    return found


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
    # `env` may hold a token that is renewed between the two runs.
    may_change = {"minimum_effect", "known_failures", "env"}
    configs = [
        {k: v.model_dump(mode="json", exclude=may_change) for k, v in c.items()} for c in chosen
    ]
    return digest([files, configs])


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
