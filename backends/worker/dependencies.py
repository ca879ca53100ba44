"""The files that a trial loaded or read, by their content: what its result depends on.

An audit hook would see more, but it would slow every timed call that raises an event.
"""

import builtins
import contextlib
import functools
import hashlib
import io
import itertools
import operator
import os
import shutil
import stat
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ..protocol import INSTALLED, Dependencies, Job
from .large_files import large_digest

_OURS = f"{Path(__file__).resolve().parent.parent}/"
_NO_FILES = ("/proc/", "/sys/", "/dev/", "/run/", "/etc/")
_SYSTEM = ("/lib/", "/lib64/", "/bin/", "/usr/lib", "/usr/bin/", "/usr/share/", "/usr/local/lib")
_TOOLKITS = ("/usr/local/", "/opt/")
# A compiler writes these on one night, and reads them on the next.
_CACHES = ("/torchinductor_", "/torch_extensions/", "/.triton/")
_LARGE_BYTES, _BLOCK_BYTES = 2**22, 2**16

_read: set[str] = set()
_written: set[str] = set()
# What the fork server had loaded, which is hashed once for all its forks.
_preloaded: set[str] = set()
_preloaded_modules: list[object] = []
_preloaded_installed = 0
_preloaded_others: dict[str, str | None] = {}


def watch() -> None:
    """From now on, notes each file that Python opens and each program that it starts."""
    builtins.open = io.open = functools.partial(_open, io.open)
    os.open = functools.partial(_open_descriptor, os.open)
    os.supports_dir_fd.add(os.open)
    start = subprocess.Popen.__init__

    @functools.wraps(start)
    def start_and_note(process: Any, *arguments: Any, **options: Any) -> None:
        start(process, *arguments, **options)
        _note_command(process.args)

    subprocess.Popen.__init__ = start_and_note  # type: ignore[method-assign, assignment]


def note_preloaded() -> None:
    global _preloaded_installed
    for path, module in _in_use().items():
        _preloaded.add(path)
        if is_installed(path) or _is_in_a_toolkit(path):
            _preloaded_installed += _digest(path)
        elif not _is_harness(os.path.realpath(path)):
            _preloaded_others[path] = module
    _preloaded_modules.extend(sys.modules.values())


def collect(job: Job) -> Dependencies:
    case, found = job.case, Dependencies()
    project = os.path.realpath(case.project_dir)
    root = f"{os.path.realpath(case.tree)}/"
    scratch = f"{os.path.realpath(Path(job.case_dir).parent)}/"
    outside = {INSTALLED: _preloaded_installed}
    new = {path: module for path, module in _in_use().items() if path not in _preloaded}
    for path, module in (_preloaded_others | new | _script(case.backend.python)).items():
        if is_installed(path) or (_is_in_a_toolkit(path) and not path.startswith(root)):
            outside[INSTALLED] += _digest(path)
            continue
        real = os.path.realpath(path)
        is_scratch = real.startswith(scratch) and not real.startswith(root)
        if _is_harness(real) or is_scratch or not (digest := _digest(real)):
            continue
        if real.startswith(root):
            found.project[os.path.relpath(real, project)] = f"{digest:x}"
        else:
            name = module or Path(real).name
            outside[name] = outside.get(name, 0) + digest
    found.outside = {name: f"{total:x}" for name, total in outside.items()}
    return found


def _open(real: Callable[..., Any], file: Any, mode: str = "r", *more: Any, **options: Any) -> Any:
    opened = real(file, mode, *more, **options)
    _note(file, is_written="r" not in mode)
    return opened


def _open_descriptor(
    real: Callable[..., int], path: Any, flags: int, *more: Any, **how: Any
) -> int:
    descriptor = real(path, flags, *more, **how)
    if how.get("dir_fd") is None:
        _note(path, is_written=bool(flags & (os.O_WRONLY | os.O_CREAT)))
    return descriptor


def _note_command(command: Any) -> None:
    """Its program, and the arguments that are files, such as a script or a source."""
    words = [command] if isinstance(command, str | bytes | os.PathLike) else list(command)
    for word in (shutil.which(words[0]), *words[1:]):
        _note(word, is_written=False)


def _note(file: object, is_written: bool) -> None:
    if isinstance(file, str | bytes | os.PathLike):
        with contextlib.suppress(OSError):  # the working folder may have gone
            (_written if is_written else _read).add(str(Path(os.fsdecode(file)).absolute()))


def _in_use() -> dict[str, str | None]:
    """Each file, with the top-level package that it is a module of."""
    files: dict[str, str | None] = {}
    for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines():
        if "/" in line:
            files[line[line.index("/") :]] = None
    files |= {path: None for path in _read if not any(part in path for part in _CACHES)}
    for name, module in _modules_since_preload():
        # `vars`, since a lazy module would import something to answer.
        file = vars(module).get("__file__") if hasattr(module, "__dict__") else None
        if isinstance(file, str) and file.startswith("/"):
            files[file] = name.partition(".")[0]
    return {
        path: module
        for path, module in files.items()
        # Metadata is read by whatever lists the packages, and says nothing of their code.
        if path not in _written and not path.startswith(_NO_FILES) and "-info/" not in path
    }


def _modules_since_preload() -> list[tuple[str, Any]]:
    """From the first that was added, replaced or reloaded. A fork copies each page it looks at."""
    modules = sys.modules.values()
    same = sum(itertools.takewhile(bool, map(operator.is_, modules, _preloaded_modules)))
    return list(itertools.islice(reversed(sys.modules.items()), len(modules) - same))[::-1]


def _script(python: str) -> dict[str, str | None]:
    """An interpreter may be a script that sets variables and starts another."""
    with contextlib.suppress(OSError), Path(python).open("rb") as file:
        if file.read(2) == b"#!":
            return {python: "the interpreter's script"}
    return {}


def is_installed(path: str) -> bool:
    if path.startswith(_OURS):
        return False
    return path.startswith(_library_folders()) or "/site-packages/" in path


def _is_harness(real_path: str) -> bool:
    return real_path.startswith(_OURS) and not real_path.startswith(f"{_OURS}kernels/")


def _is_in_a_toolkit(path: str) -> bool:
    return path.startswith(_TOOLKITS) and ".so" in Path(path).name


@functools.cache
def _library_folders() -> tuple[str, ...]:
    prefixes: Iterable[str] = {sys.prefix, sys.base_prefix}
    prefixes = {*prefixes, *map(os.path.realpath, prefixes)}
    return (*_SYSTEM, *(f"{prefix}/{part}" for prefix in prefixes for part in ("lib", "bin/")))


def _digest(path: str) -> int:
    """Of its content alone, so that a sum is the same wherever the files lie. 0: no file."""
    try:
        status = Path(path).stat()
        if not stat.S_ISREG(status.st_mode):
            return 0
        content = hashlib.sha256(str(status.st_size).encode())
        if status.st_size > _LARGE_BYTES and (is_installed(path) or _is_in_a_toolkit(path)):
            content.update(large_digest(path, status))
        else:
            with io.FileIO(path) as file:
                while block := file.read(_BLOCK_BYTES):
                    content.update(block)
    except (OSError, ValueError):
        return 0
    return int.from_bytes(content.digest()[:8], "big")
