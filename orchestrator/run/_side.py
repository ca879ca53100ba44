"""One side of an `ab`, ready to run: its code in a folder, and a record of where that came from."""

import contextlib
import tempfile
from dataclasses import dataclass
from pathlib import Path

from orchestrator._errors import UsageError
from orchestrator._verdicts import Side
from orchestrator.plan._sides import SideSpec
from orchestrator.run._checkout import Repository
from orchestrator.run._provenance import git_state
from orchestrator_backends._secrets import REDACTED, is_secret


@dataclass(frozen=True)
class OpenSide:
    spec: SideSpec
    folder: Path
    # The top of its tree, of which `folder` may be a part.
    root: Path
    # As a sweep's environment holds it.
    git: dict[str, str]
    # That which a revision was exported from.
    repository: Path | None = None

    @property
    def names_its_code(self) -> bool:
        return bool(self.spec.rev or self.spec.dir)

    def described(self, sweep_id: str | None) -> Side:
        spec = self.spec
        origin = {key.removeprefix("git_"): value for key, value in self.git.items()}
        origin |= {
            k: REDACTED if is_secret(k) else v for k, v in spec.settings.items() if k != "rev"
        }
        origin |= {"dir": str(self.folder)} if spec.dir else {}
        return Side(spec.rev or spec.dir or "the working tree", sweep_id, origin)


def open_side(spec: SideSpec, stack: contextlib.ExitStack) -> OpenSide:
    if spec.rev:
        repository = Repository.here(f"{spec.name}.rev")
        commit = repository.commit_of(f"{spec.name}.rev", spec.rev)
        scratch = tempfile.TemporaryDirectory(
            prefix="orchestrator-rev-", ignore_cleanup_errors=True
        )
        root = Path(stack.enter_context(scratch)).resolve()
        git = {"git_commit": commit, "git_dirty": "false"}
        return OpenSide(spec, repository.export(commit, root), root, git, repository.root)
    folder = Path(spec.dir).expanduser().resolve() if spec.dir else Path.cwd()
    if not folder.is_dir():
        raise UsageError(f"{spec.name}.dir: {folder} is not a folder. Name a copy of the project.")
    state = git_state(folder)
    root = Repository.here("ab").root if state and not spec.dir else folder
    return OpenSide(spec, folder, root, state)
