"""The commits that one command has exported, each built once."""

import contextlib
import math
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator import paths
from orchestrator.config.library import project_file
from orchestrator.config.load import Config, load_config
from orchestrator.config.schema import BuildConfig
from orchestrator.errors import UsageError
from orchestrator.git import Repository
from orchestrator.run.interrupts import Interrupts
from orchestrator.workflows.provenance import file_digest
from orchestrator_backends.common.redact import Redactor
from orchestrator_backends.host.janitor import holding

# The first part kills the whole group once the driver's end of stdin closes, even by `kill -9`.
_GUARDED = 'exec 3<&0 </dev/null; (read _ <&3; kill -9 0) & exec sh -c "$0" 3<&-'
_QUOTED_LINES = 5


@dataclass(frozen=True)
class Checkout:
    root: Path
    # That which stands where the working folder does.
    folder: Path
    # The files that its build made, relative to `folder`. None if it has no build.
    built: frozenset[str] | None = None


class Checkouts:
    """It is used inside `kept`."""

    def __init__(self) -> None:
        self._stack = contextlib.ExitStack()
        self._interrupts = Interrupts()
        self._note: Callable[[str], None] = lambda text: None
        self._exports: dict[str, Checkout | UsageError] = {}
        self._copies: dict[tuple[object, ...], Checkout] = {}
        self._has_built_the_working_tree = False

    @contextlib.contextmanager
    def kept(self, interrupts: Interrupts, note: Callable[[str], None]) -> Iterator[None]:
        self._interrupts, self._note = interrupts, note
        with self._stack:
            yield

    def export(
        self,
        repository: Repository,
        commit: str,
        config: Config,
        typed: list[str],
        deadline: float | None,
    ) -> Checkout:
        """`typed` are the `build.` overrides of this command, and never those of a stored one."""
        if commit not in self._exports:
            try:
                root = self._scratch()
                checkout = Checkout(root, repository.export(commit, root))
                build = _own_build(checkout, repository, config, typed)
                if build.command:
                    before = _files(checkout)
                    self._build(build, checkout.folder, commit, deadline)
                    checkout = replace(checkout, built=_files(checkout) - before)
                self._exports[commit] = checkout
            except UsageError as error:
                self._exports[commit] = error
        found = self._exports[commit]
        if isinstance(found, UsageError):
            raise found
        return found

    def with_files(self, checkout: Checkout, files: dict[str, Path]) -> Checkout:
        """A copy that also has these, by their names under its root."""
        key = (checkout.root, *sorted((name, file_digest(file)) for name, file in files.items()))
        if key not in self._copies:
            root = self._scratch()
            try:
                shutil.copytree(
                    checkout.root, root, symlinks=True, copy_function=os.link, dirs_exist_ok=True
                )
                for name, file in files.items():
                    copy = root / name
                    if copy.resolve().is_relative_to(root) and not os.path.lexists(copy):
                        copy.parent.mkdir(parents=True, exist_ok=True)
                        shutil.copy2(file, copy)
            except OSError as error:
                raise UsageError(f"cannot copy the benchmark into {root}: {error}") from None
            folder = root / checkout.folder.relative_to(checkout.root)
            self._copies[key] = replace(checkout, root=root, folder=folder)
        return self._copies[key]

    def build_working_tree(self, config: Config) -> None:
        """Or a stale build of the head would pass for its sources."""
        if config.sweep.build.command and not self._has_built_the_working_tree:
            self._build(config.sweep.build, Path.cwd(), None, None)
            self._has_built_the_working_tree = True

    def _scratch(self) -> Path:
        folder = tempfile.mkdtemp(prefix=paths.EXPORT_PREFIX)
        self._stack.enter_context(holding(folder))
        return Path(tempfile.mkdtemp(dir=folder)).resolve()

    def _build(
        self, build: BuildConfig, folder: Path, commit: str | None, deadline: float | None
    ) -> None:
        what = f"commit {commit[:10]}" if commit else "the working tree"
        self._note(f"Building {what}.")
        log = paths.create_home() / "builds" / f"{commit or 'working-tree'}.log"
        log.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryFile() as output:
            failure = self._run(build, folder, output.fileno(), deadline or math.inf)
            output.seek(0)
            text = Redactor(os.environ).text(output.read().decode(errors="replace"))
        log.write_text(text, encoding="utf-8")
        if failure:
            first = f"{what} does not build: {failure}. Its log is {log}"
            raise UsageError("\n    ".join([first, *text.splitlines()[-_QUOTED_LINES:]]))

    def _run(self, build: BuildConfig, folder: Path, output: int, deadline: float) -> str | None:
        """Returns how it failed."""
        assert build.command
        limit = min(time.monotonic() + build.timeout, deadline)
        with subprocess.Popen(
            ["sh", "-c", _GUARDED, build.command],
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as process:
            try:
                while not self._interrupts.received and time.monotonic() < limit:
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        code = process.wait(0.1)
                        return f"build.command exited with {code}" if code else None
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        if self._interrupts.received:
            return "it was interrupted"
        if limit == deadline:
            return "the budget ran out"
        return f"it took longer than build.timeout, {build.timeout:g} s"


def _own_build(
    checkout: Checkout, repository: Repository, config: Config, typed: list[str]
) -> BuildConfig:
    """A compiler's flag in the command is code under test, so a commit that has one keeps it."""
    ours = [conf.resolve() for conf in config.library.user_dirs]
    inside = [
        conf.relative_to(repository.root) for conf in ours if conf.is_relative_to(repository.root)
    ]
    own = [checkout.root / conf for conf in inside if project_file(checkout.root / conf)]
    if own:
        build = load_config(typed, str(own[-1])).sweep.build
        if build.command:
            return build
    return config.sweep.build


def _files(checkout: Checkout) -> frozenset[str]:
    return frozenset(os.path.relpath(path, checkout.folder) for path in checkout.root.rglob("*"))
