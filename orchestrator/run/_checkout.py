"""A revision's files in a folder of their own. The user's tree, index and refs are only read."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from orchestrator._errors import UsageError
from orchestrator.run._git import git

_SUBMODULE = "160000"


@dataclass(frozen=True)
class Repository:
    root: Path
    # The working folder, below the root.
    prefix: str

    @classmethod
    def here(cls, wanted_for: str) -> "Repository":
        try:
            root, prefix = git(Path.cwd(), "rev-parse", "--show-toplevel", "--show-prefix").split(
                "\n"
            )[:2]
        except UsageError as error:
            raise UsageError(f"{wanted_for} needs a git repository here: {error}") from None
        return cls(Path(root), prefix)

    def commit_of(self, key: str, revision: str) -> str:
        try:
            arguments = ("--verify", "--quiet", "--end-of-options")
            found = git(self.root, "rev-parse", *arguments, revision).strip()
            return git(self.root, "rev-parse", *arguments, f"{found}^{{commit}}").strip()
        except UsageError:
            raise UsageError(
                f"{key}: {self.root} has no commit '{revision}'. "
                "Check the name; a shallow clone may need `git fetch --unshallow`."
            ) from None

    def export(self, commit: str, to: Path) -> Path:
        """Returns the folder that stands where the working folder does."""
        _export(self.root, commit, to)
        (to / self.prefix).mkdir(parents=True, exist_ok=True)
        return to / self.prefix


def _export(root: Path, commit: str, to: Path) -> None:
    """Not `git archive`, which leaves out what .gitattributes says, and all submodules."""
    to.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        whole = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false")
        index = {"GIT_INDEX_FILE": f"{scratch}/index"}
        git(root, *whole, "read-tree", commit, env=index)
        git(root, *whole, "checkout-index", "--all", "--force", f"--prefix={to}/", env=index)
    for entry in git(root, "ls-tree", "-r", "-z", commit).split("\0"):
        if entry.startswith(_SUBMODULE):
            about, _, path = entry.partition("\t")
            if (root / path / ".git").exists():
                try:
                    _export(root / path, about.split()[2], to / path)
                except UsageError as error:
                    raise UsageError(f"submodule {path}: {error}. Run `git fetch` in it.") from None
