"""Which of a project's files go to the nodes: the working tree as it is, less what must not go."""

import fnmatch
import hashlib
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pathspec import GitIgnoreSpec

import orchestrator_backends
from orchestrator.config.schema import ShipConfig
from orchestrator.errors import UsageError
from orchestrator.paths import home, is_exported
from orchestrator.plan.nodes import some_of
from orchestrator_backends.common.launch import PACKAGE, is_checkout
from orchestrator_backends.common.redact import Redactor
from orchestrator_backends.host.agent import Files
from orchestrator_backends.protocol import Backend, Case

_CLUTTER = (
    *(".git", ".hg", ".svn", ".orchestrator", "mlruns", "mlflow.db", "node_modules"),
    *("__pycache__", "*.pyc", ".*_cache", ".tox", ".nox", ".cache"),
)
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_SECRET_NAMES = (
    *(".env", ".env.*", "*.env", ".envrc", ".netrc", ".pgpass", ".pypirc", ".npmrc"),
    *(".ssh", ".aws", ".kube", ".docker", ".gnupg", ".ray", ".mlflow", ".git-credentials"),
    *("*.pem", "*.key", "*.p12", "*.pfx", "id_rsa*", "id_ecdsa*", "id_ed25519*", "*.tfstate*"),
    *("*credentials*", "*secret*", "token", "*_token", "*.token", "kubeconfig"),
)
_SOURCE_SUFFIXES = (".py", ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp")
# A shorter value of a secret-looking variable could be in any file by chance.
_TELLING_LENGTH = 16

# Each folder with the patterns of its .gitignore, the outermost first.
_Rules = list[tuple[Path, GitIgnoreSpec]]


@dataclass
class CodeBundle:
    files: Files = field(default_factory=list)
    # What was left out that a kernel might miss, with the reason.
    withheld: dict[str, str] = field(default_factory=dict)
    digest: str = ""

    @property
    def size(self) -> int:
        return sum(len(content) for _, _, content in self.files)


def backends_files() -> Files:
    root = Path(orchestrator_backends.__file__).resolve().parent
    return [(str(p.relative_to(root)), False, p.read_bytes()) for p in sorted(root.rglob("*.py"))]


def needs_project(case: Case) -> bool:
    """A bundled kernel on a bundled backend runs from any folder, however large."""
    named = (case.backend.adapter, *vars(case.variant).values())
    modules = [name.lstrip("?") for name in named if isinstance(name, str)]
    return (
        not all(module.startswith(f"{PACKAGE}.") for module in modules)
        or bool(project_paths(case.backend, case.project_dir, case))
        # In a checkout of this product, its own kernels are the ones under test.
        or is_checkout(case.project_dir)
    )


def project_paths(backend: Backend, project_dir: str, case: Case | None = None) -> list[str]:
    """The folders inside the project that its code is imported from, relative to it."""
    root, typed = Path(project_dir), backend.env.get("PYTHONPATH")
    # The driver's own path has the src/ of an editable install.
    listed = (
        typed.split(os.pathsep) if typed else os.environ.get("PYTHONPATH", "").split(os.pathsep)
    )
    pythons_own = (sys.prefix, sys.base_prefix)
    installed = [e for e in sys.path if e.startswith(os.sep) and not e.startswith(pythons_own)]
    entries = [root / e for e in (*listed, *installed) if e and "site-packages" not in e]
    if case and case.replaces:  # a copy has its own of each folder that the working tree has
        originals = [entry for entry in entries if entry.is_relative_to(case.replaces)]
        entries += [case.tree / entry.relative_to(case.replaces) for entry in originals]
    inside = (e for e in entries if root in e.parents and ".." not in e.parts)
    return list(dict.fromkeys(str(entry.relative_to(root)) for entry in inside))


def bundles_for(
    cases: list[Case], config: ShipConfig, but: Collection[str] = ()
) -> dict[str, CodeBundle]:
    """By project folder."""
    sides = (side for case in cases for side in (case, case.base) if side)
    folders = {side.project_dir for side in sides if needs_project(side)}
    return {folder: pack(folder, config) for folder in folders.difference(but)}


def shipping_notes(cases: list[Case], config: ShipConfig) -> list[str]:
    notes = []
    for folder, bundle in bundles_for(cases, config).items():
        notes.append(
            f"To send from {folder}: {len(bundle.files)} files, {bundle.size / 1e6:.1f} MB"
        )
        for reason in sorted(set(bundle.withheld.values())):
            names = [name for name, why in bundle.withheld.items() if why == reason]
            notes.append(f"Not sent, as {reason}: {some_of(names)} (see cluster.ship.include)")
    return notes


def pack(folder: str, config: ShipConfig) -> CodeBundle:
    root, bundle, sizes = Path(folder).resolve(), CodeBundle(), Counter[str]()
    redactor = Redactor({k: v for k, v in os.environ.items() if len(v) >= _TELLING_LENGTH})
    digest, total = hashlib.sha256(), 0
    for path, name in _Walk(root, config, bundle).files(root, "", ()):
        try:
            size = path.stat().st_size
            sizes[name.partition("/")[0]] += size
            if (total := total + size) > config.limit_mb * 1e6:
                raise _too_large(root, config, sizes)
            content = path.read_bytes()
        except OSError as error:
            bundle.withheld[name] = f"it cannot be read ({error.strerror})"
            continue
        is_free_form = not name.endswith(_SOURCE_SUFFIXES) and not _matches(name, config.include)
        if is_free_form and (b"PRIVATE KEY-----" in content or redactor.binary(content) != content):
            bundle.withheld[name] = "it holds a secret"
            continue
        bundle.files.append((name, os.access(path, os.X_OK), content))
        digest.update(os.fsencode(f"{name}\0{len(content)}\0") + content)
    bundle.digest = digest.hexdigest()
    return bundle


class _Walk:
    def __init__(self, root: Path, config: ShipConfig, bundle: CodeBundle) -> None:
        self._root, self._config, self._withheld = root, config, bundle.withheld
        self._ignored, self._home = set[str](), home().resolve()
        # By folder, where git cannot say what it ignores: the .gitignore files that hold there.
        self._rules: dict[Path, _Rules] = {}

    def files(
        self, folder: Path, prefix: str, above: tuple[Path, ...], only_included: bool = False
    ) -> Iterator[tuple[Path, str]]:
        if (real := folder.resolve()) in above:  # a link that loops
            return
        try:
            entries = sorted(folder.iterdir())
        except OSError as error:
            self._withheld[prefix or "."] = f"it cannot be read ({error.strerror})"
            return
        if not is_exported(folder):  # that holds only a commit, and what was built from it
            self._read_ignores(folder, prefix)
        for path in entries:
            name = prefix + path.name
            if _matches(name, self._config.exclude) or self._is_clutter(path):
                continue
            wanted = _matches(name, self._config.include) or not (
                only_included or self._is_left_out(path, name)
            )
            if path.is_file() and wanted:
                yield path, name
            elif path.is_dir() and (wanted or self._may_hold_included(path)):
                yield from self.files(path, f"{name}/", (*above, real), not wanted)

    def _read_ignores(self, folder: Path, prefix: str) -> None:
        if prefix and not os.path.lexists(folder / ".git"):
            if folder.parent in self._rules:
                self._rules[folder] = self._rules[folder.parent] + _rules_in([folder])
            return
        ignored = _ignored_by_git(folder)
        if ignored is not None and "." not in ignored:
            self._ignored.update(prefix + name for name in ignored)
            return
        *outer, own = _rules_in(_from_the_top(folder))
        # A repository that ignores all of it is not the project's.
        self._rules[folder] = [own] if _is_listed(folder, outer) else [*outer, own]

    def _may_hold_included(self, folder: Path) -> bool:
        return bool(self._config.include) and self._root in folder.resolve().parents

    def _is_clutter(self, path: Path) -> bool:
        return (
            any(fnmatch.fnmatchcase(path.name, pattern) for pattern in _CLUTTER)
            or any(os.path.lexists(path / mark) for mark in _ENVIRONMENT_MARKS)
            or Path(os.path.realpath(path)) == self._home
        )

    def _is_left_out(self, path: Path, name: str) -> bool:
        real = Path(os.path.realpath(path))
        if name in self._ignored:
            return True
        if _is_listed(path, self._rules.get(path.parent, [])):
            self._withheld[name] = "a .gitignore lists it"  # and it may be tracked all the same
        elif path.is_symlink() and not real.is_relative_to(self._root):
            self._withheld[name] = "it is a link out of the project"
        elif _looks_secret(path) or _looks_secret(real):
            self._withheld[name] = "its name suggests a secret"
        return name in self._withheld


def _looks_secret(path: Path) -> bool:
    is_code = path.suffix in _SOURCE_SUFFIXES or os.path.lexists(path / "__init__.py")
    return not is_code and any(fnmatch.fnmatchcase(path.name.lower(), p) for p in _SECRET_NAMES)


def _matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern.rstrip("/")) for pattern in patterns)


def _ignored_by_git(root: Path) -> set[str] | None:
    command = ["git", "--no-optional-locks", "ls-files", "-z", "--others", "--ignored"]
    try:
        done = subprocess.run(
            [*command, "--exclude-standard", "--directory"],
            cwd=root,
            capture_output=True,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return {os.fsdecode(name).rstrip("/") for name in done.stdout.split(b"\0")}


def _from_the_top(folder: Path) -> list[Path]:
    """The folders from its repository's top down to it. Itself alone, if it lies in none."""
    upwards = [folder, *folder.parents]
    tops = (n for n, each in enumerate(upwards) if os.path.lexists(each / ".git"))
    return upwards[next(tops, 0) :: -1]


def _rules_in(folders: list[Path]) -> _Rules:
    rules = []
    for folder in folders:
        file = folder / ".gitignore"
        try:
            lines = os.fsdecode(file.read_bytes()).splitlines() if file.is_file() else []
            rules.append((folder, GitIgnoreSpec.from_lines(lines)))
        except (OSError, ValueError) as error:
            raise UsageError(f"cannot apply {file}: {error}. Correct or remove it.") from None
    return rules


def _is_listed(path: Path, rules: _Rules) -> bool:
    """The nearest .gitignore that names it decides."""
    for folder, patterns in reversed(rules):
        name = f"{path.relative_to(folder)}{'/' if path.is_dir() else ''}"
        is_listed = patterns.check_file(name).include
        if is_listed is not None:
            return is_listed
    return False


def _too_large(root: Path, config: ShipConfig, sizes: Counter[str]) -> UsageError:
    largest = ", ".join(f"{name} ({size / 1e6:.1f} MB)" for name, size in sizes.most_common(3))
    return UsageError(
        f"{root} is too large to send to the nodes: it passes {config.limit_mb:g} MB with "
        f"{largest}. List what the kernels do not need in .gitignore or cluster.ship.exclude, "
        "or raise cluster.ship.limit_mb."
    )
