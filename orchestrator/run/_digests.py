"""Digests of what a sweep selects and of the code that it runs."""

import hashlib
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import orchestrator_backends
from orchestrator import _paths
from orchestrator.plan._config import Config
from orchestrator.run._git import git_answer
from orchestrator.run._summarise import digest
from orchestrator_backends._secrets import is_secret

_SELECTION = {"kernel", "backend", "variant", "shapes", "shape", "case"}
SOURCES = (".py", ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".ptx", ".so")
_NOT_SOURCE_FOLDERS = ("__pycache__", "node_modules", "site-packages")
_WRITTEN_BY_A_SWEEP = (".pyc", ".md", ".html", ".xml")
# Past these the working folder is no project, and a file is known by its size and time.
_MOST_FILES, _MOST_BYTES_READ = 20_000, 2**22


def selection_digest(config: Config) -> str:
    """Equal for sweeps that ask for the same cases, whatever the configs then hold."""
    return digest(config.sweep.model_dump(mode="json", include=_SELECTION))


def code_digest(config: Config) -> str:
    """Of the project's sources, what runs beside a device, and the chosen configs."""
    roots = (Path.cwd(), Path(orchestrator_backends.__file__).resolve().parent)
    files = [
        (str(path.relative_to(root)), _fingerprint(path))
        for root in roots
        for path in islice(_files(root), _MOST_FILES)
        if path.suffix in SOURCES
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
    # Tracked files of any kind, such as a table of tile sizes, anywhere in the repository.
    diff = ("-c", "diff.relative=false", "diff", "--no-ext-diff", "--no-color", "--full-index")
    not_code = [f":(top,exclude)*{suffix}" for suffix in _WRITTEN_BY_A_SWEEP]
    edits = git_answer(Path.cwd(), *diff, "HEAD", "--", ":/", *not_code)
    files += [(name, _fingerprint(Path(name))) for name in islice(_new_sources(), _MOST_FILES)]
    return digest([files, configs, edits or ""])


def _new_sources() -> Iterator[str]:
    """Those in the rest of the repository that git does not track yet."""
    listed = git_answer(Path.cwd(), "ls-files", "--others", "--exclude-standard", "-z", ":/")
    for name in (listed or "").split("\0"):
        is_elsewhere = name.startswith("../") and name.endswith(SOURCES)
        if is_elsewhere and not {*_NOT_SOURCE_FOLDERS, ".orchestrator"} & {*Path(name).parts}:
            yield name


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
