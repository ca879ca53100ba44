"""Where state lives, and how a child process finds this code."""

import os
import tempfile
from pathlib import Path

from orchestrator import ray_job
from orchestrator.errors import UsageError

# Of the temporary folders that revisions are exported into.
EXPORT_PREFIX = "orchestrator-rev-"


def is_exported(folder: Path) -> bool:
    return any(name.startswith(EXPORT_PREFIX) for name in folder.parts)


def home() -> Path:
    folder = Path(os.environ.get("ORCHESTRATOR_HOME") or ".orchestrator").expanduser()
    if not folder.is_absolute() and ray_job.is_uploaded(Path.cwd()):
        return Path.home() / folder
    return folder.absolute()


def create_home(folder: Path | None = None) -> Path:
    folder = folder or home()
    try:
        if not folder.exists():
            folder.mkdir(parents=True, exist_ok=True)
            (folder / ".gitignore").write_text("*\n")  # or every later sweep's tree is dirty
        (folder / "sweeps").mkdir(exist_ok=True)
        tempfile.TemporaryFile(dir=folder / "sweeps").close()
    except OSError as error:
        raise UsageError(
            f"cannot keep results in {folder}: {error.strerror}. "
            "Set ORCHESTRATOR_HOME to a folder that you can write."
        ) from None
    return folder


def home_failure(error: Exception) -> str | None:
    """What to tell the user, if this error is the state folder's."""
    if not isinstance(error, OSError) or not isinstance(error.filename, str | Path):
        return None
    if not Path(error.filename).is_relative_to(home()):
        return None
    if isinstance(error, FileNotFoundError):
        return f"{error.filename} was deleted while it was in use. Run the command again."
    return (
        f"cannot use {error.filename}: {error.strerror}. "
        "Mend that, or set ORCHESTRATOR_HOME to a folder that you can write."
    )


def child_pythonpath() -> str:
    """For a child of the driver's interpreter. A checkout may be run without being installed."""
    root = Path(__file__).resolve().parent.parent
    return str(root) if (root / "pyproject.toml").exists() else ""
