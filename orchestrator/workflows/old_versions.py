"""Makes a stored version of a case runnable again, as far as that is possible and safe.

Whoever can write to a shared store chooses what a record says. So a record only points: at a
commit of this checkout's own history, and at settings that this machine already knows.
"""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path

from orchestrator.config.invocation import as_config_dir, key_of
from orchestrator.config.library import Library
from orchestrator.config.load import Config, load_config
from orchestrator.config.params import Params, params_then
from orchestrator.config.schema import BackendConfig
from orchestrator.errors import UsageError
from orchestrator.model.case_id import matches, split_axes, without_axes
from orchestrator.model.summary import CODE, SETTINGS, Point, Reading, Summary, settings_of
from orchestrator.plan.cases import PlannedCase, wire_variant
from orchestrator.run.executor import Executor
from orchestrator.run.ray.shipping import needs_project
from orchestrator.store.archive import Archive
from orchestrator.store.folders import sweep_folders
from orchestrator.workflows.lending import lending_note, why_incomparable, with_benchmarks
from orchestrator.workflows.provenance import SOURCES
from orchestrator.workflows.request import Request
from orchestrator.workflows.sides import SideSource, SideSpec, open_side
from orchestrator.workflows.working_tree import COMPILERS, IGNORED, WorkingTree
from orchestrator_backends.common.redact import REDACTED
from orchestrator_backends.protocol import Case

_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


class CannotRun(UsageError):
    """The message says why, and what would allow it."""


@dataclass(frozen=True)
class OldVersion:
    case: Case
    # Files that git ignores, of which it was given tonight's.
    ignored: list[str]
    # Why it has tonight's interpreter or settings in place of its own.
    substitute: str | None
    # The digests of its build: tonight's compilers, and its own night's files, since two builds
    # seldom give the same bytes.
    rebuilt: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


class OldVersions:
    def __init__(
        self,
        request: Request,
        tree: WorkingTree,
        archive: Archive,
        executor: Executor,
    ) -> None:
        self._config, self._tree = request.config, tree
        self._request, self._executor = request, executor
        self._typed = [word for word in request.invocation.overrides if settings_of([word])]
        self._archive = archive
        self._has_swept, self._has_run = cache(self._find_settings), cache(self._find_python)
        self._exports: dict[str, SideSource | CannotRun] = {}
        # Each config, or why it does not load.
        self._configs: dict[tuple[object, ...], Config | str] = {}
        self._unsendable: dict[tuple[str, bool], str | None] = {}
        self._obstacles: dict[tuple[str, str], str | None] = {}

    def open(self, version: Point, planned: PlannedCase, tonight: Reading) -> OldVersion:
        """Raises CannotRun."""
        head = planned.case
        is_same_code = version.reading.dependencies.get(CODE) == tonight.dependencies.get(CODE)
        words, substitute = self._settings(version.sweep)
        try:
            source = self._export(version.sweep.environment.get("git_commit", ""))
        except CannotRun as error:
            if not is_same_code:
                raise
            source = None  # tonight's files will do, but their configs may not
            if version.reading.dependencies.get(SETTINGS) != tonight.dependencies.get(SETTINGS):
                substitute = substitute or str(error)
        case, backend = self._configured(source, words, head, tonight, version.reading.params)
        python, why_not_its_own = self._interpreter(version.reading, backend, head, tonight)
        case = replace(case, backend=replace(case.backend, python=python))
        then, now = version.reading.dependencies, tonight.dependencies
        compilers = {COMPILERS: now.get(COMPILERS, then[COMPILERS])} if COMPILERS in then else {}
        old = OldVersion(case, _ignored_by_git(tonight), substitute or why_not_its_own, compilers)
        if not source:
            return old
        built = {f"{IGNORED}{name}" for name in _built(source) or ()}
        if is_same_code and all(then.get(name) == now.get(name) for name in built):
            return old
        source = self._with_benchmark(source, case, tonight, must_differ=True)
        return replace(
            old,
            case=self._with_code_of(source, case),
            ignored=[name for name in old.ignored if f"{IGNORED}{name}" not in built],
            rebuilt=compilers | {name: then[name] for name in built & then.keys()},
            warnings=[lending_note(source, "tonight's")] if source.lent else [],
        )

    def at_commit(self, commit: str, head: Case, tonight: Reading) -> Case:
        """Only its commit is not tonight's. Raises CannotRun."""
        source = self._export(commit)
        case, _ = self._configured(source, self._typed, head, tonight, None)
        source = self._with_benchmark(source, case, tonight, must_differ=False)
        return self._with_code_of(source, case)

    def _with_benchmark(
        self, source: SideSource, case: Case, tonight: Reading, must_differ: bool
    ) -> SideSource:
        """It also gets tonight's files that git ignores."""
        ignored = _ignored_by_git(tonight)
        if _built(source) is not None:  # code that its own build did not make is not its code
            ignored = [name for name in ignored if not name.endswith(SOURCES)]
        _copy_into(source, ignored)
        try:
            source = with_benchmarks(source, self._here, [case], self._request.checkouts)
            why = why_incomparable(source, self._here, case, must_differ)
        except UsageError as error:
            raise CannotRun(str(error)) from None
        if why:
            raise CannotRun(f"its last good commit has nothing to compare: {why}")
        _copy_into(source, ignored)  # it may now be a copy that was made for another case
        return source

    @cached_property
    def _here(self) -> SideSource:
        return open_side(SideSpec("head"), self._request)

    def _configured(
        self,
        source: SideSource | None,
        words: list[str],
        head: Case,
        tonight: Reading,
        ran_with: Params | None,
    ) -> tuple[Case, BackendConfig]:
        config = self._load(source, words, tonight.kernel)
        kernel, backend = config.kernels[tonight.kernel], config.backends.get(tonight.backend)
        for name, with_fewer_axes in config.backends.items():
            if not backend and matches(tonight.backend, name):
                backend = with_fewer_axes
        variant = kernel.variants.get(tonight.variant)
        variant = variant or kernel.variants.get(without_axes(tonight.variant))
        params = params_then(variant, tonight, ran_with) if variant else None
        if not variant or params is None or not backend:
            raise CannotRun("its last good commit's configs do not hold it")
        axes = split_axes(tonight.backend)[1]
        options = backend.options | {k: v for k, v in head.backend.options.items() if k in axes}
        own = {"adapter": backend.adapter, "env": backend.env, "options": options}
        case = replace(
            head,
            variant=wire_variant(kernel, variant, params),
            backend=replace(head.backend, **own),  # type: ignore[arg-type]
        )
        return case, backend

    def _with_code_of(self, source: SideSource, case: Case) -> Case:
        case = source.holding(case)
        self._check_shipping(case)
        return case

    def _check_shipping(self, case: Case) -> None:
        """An old commit may hold more than a cluster takes, and that must not stop the sweep."""
        key = (case.project_dir, needs_project(case))
        if key not in self._unsendable:
            self._unsendable[key] = None
            try:
                self._executor.check_shipping([case])
            except UsageError as error:
                self._unsendable[key] = f"its last good version cannot be sent: {error}"
        if why := self._unsendable[key]:
            raise CannotRun(why)

    def _export(self, commit: str) -> SideSource:
        if commit not in self._exports:
            try:
                self._check_commit(commit)
                self._exports[commit] = open_side(SideSpec("base", rev=commit), self._request)
            except (CannotRun, UsageError, OSError) as error:
                self._exports[commit] = CannotRun(str(error))
        found = self._exports[commit]
        if isinstance(found, CannotRun):
            raise found
        return found

    def _check_commit(self, commit: str) -> None:
        repository = self._tree.repository
        if not repository:
            raise CannotRun("git cannot read a repository here. Sweep in one to allow pairing")
        if not _COMMIT.fullmatch(commit):
            raise CannotRun("its last good sweep has no commit. `accept` one that has")
        if repository.holds(commit, self._config.sweep.main_branches):
            return
        if repository.is_shallow():
            raise CannotRun(
                f"this shallow clone lacks its last good commit, {commit[:10]}. "
                "`git fetch --unshallow` would allow pairing"
            )
        raise CannotRun(
            f"its last good commit, {commit[:10]}, is not in this checkout's history. "
            "Fetch it, or `accept` a later sweep"
        )

    def _settings(self, sweep: Summary) -> tuple[list[str], str | None]:
        """The overrides to load its configs with, and why they are not its own."""
        if sweep.settings == settings_of(self._typed):
            return self._typed, None
        if not self._has_swept(sweep.settings):
            return self._typed, "its overrides are in none of this machine's journals"
        secret = {key_of(word) for word in sweep.settings if REDACTED in word}
        words = [word for word in sweep.settings if key_of(word) not in secret]
        return words + [word for word in self._typed if key_of(word) in secret], None

    def _load(self, source: SideSource | None, words: list[str], kernel: str) -> Config:
        key = (source and source.root, kernel, *words)
        if key not in self._configs:
            try:
                tonights = self._config.library.user_dirs
                folders = tuple(self._config_folder(each, source) for each in tonights)
                if kernel not in Library(folders).files("kernel"):  # it is older than the benchmark
                    folders = tonights
                folder = as_config_dir(filter(Path.is_dir, folders))
                self._configs[key] = load_config([*words, f"+kernel={kernel}"], folder)
            except UsageError as error:
                self._configs[key] = f"its last good configs do not load: {error}"
        config = self._configs[key]
        if isinstance(config, str):
            raise CannotRun(config)
        return config

    def _config_folder(self, tonight: Path, source: SideSource | None) -> Path:
        """The commit's own, with the files that git ignores. Otherwise tonight's."""
        conf = tonight.resolve()
        if source and source.repository and conf.is_relative_to(source.repository):
            names = map(os.path.relpath, conf.glob("*/*.y*ml"))
            _copy_into(source, filter(self._tree.is_ignored, names))
            exported = source.root / conf.relative_to(source.repository)
            if exported.is_dir():
                return exported
        return conf

    def _interpreter(
        self, version: Reading, backend: BackendConfig, head: Case, tonight: Reading
    ) -> tuple[str, str | None]:
        """Its own if that will do. Else tonight's, and why."""
        old = version.environment.get("python_path")
        if not old or old == tonight.environment.get("python_path"):
            return head.backend.python, None
        named = [str(Path(python).expanduser().absolute()) for python in backend.pythons if python]
        if old not in named and not self._has_run(old):
            why = f"its interpreter, {old}, is in no config or journal of this machine"
            return head.backend.python, why
        key = (tonight.backend, old)
        if key not in self._obstacles:
            wanted = backend.with_python(old)
            try:
                inventory = self._executor.inventory({tonight.backend: wanted})
                self._obstacles[key] = inventory.place(tonight.backend, wanted).obstacle
            except UsageError as error:
                self._obstacles[key] = str(error)
        if self._obstacles[key]:
            return head.backend.python, f"its interpreter, {old}, is gone or no longer runs"
        return old, None

    def _find_settings(self, settings: tuple[str, ...]) -> bool:
        return any(sweep.settings == settings for sweep in self._journals())

    def _find_python(self, python: str) -> bool:
        return any(
            reading.environment.get("python_path") == python
            for sweep in self._journals()
            for reading in sweep.readings.values()
        )

    def _journals(self) -> Iterator[Summary]:
        """This machine's own sweeps, newest first, and none that was downloaded."""
        own = [folder.name for folder in reversed(sweep_folders(self._archive.home))]
        return Archive(self._archive.home).each_summary(own)


def _built(source: SideSource) -> frozenset[str] | None:
    return source.checkout.built if source.checkout else None


def _ignored_by_git(tonight: Reading) -> list[str]:
    return [name.removeprefix(IGNORED) for name in tonight.dependencies if name.startswith(IGNORED)]


def _copy_into(source: SideSource, ignored: Iterable[str]) -> None:
    """No commit holds these files, so an export is given tonight's."""
    for name in ignored:
        copy = Path(os.path.normpath(source.folder / name))
        if copy.is_relative_to(source.root) and not copy.exists() and Path(name).is_file():
            try:
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(name, copy)
            except OSError as error:
                raise CannotRun(
                    f"{name} cannot be copied for its last good version: {error}"
                ) from None
