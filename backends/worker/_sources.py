"""Where a case's code really came from."""

import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

from .._wire import Job

_OURS = Path(__file__).resolve().parent.parent
_MOST_LISTED = 200


def loaded_sources(job: Job) -> dict[str, Any]:
    """`source` is the variant's file, relative if it is in the project. `foreign_sources` are the
    modules from neither the project nor the interpreter's own folders, such as an editable install.
    """
    if not job.case.traces_sources:
        return {}
    project = Path(job.case.project_dir).resolve()
    source = _file_of(job.case.variant.fn.partition(":")[0])
    if source is None:
        return {}  # loading it will fail, and say why
    libraries = tuple(f"{os.path.realpath(p)}/" for p in (sys.prefix, sys.base_prefix))
    supplied = (
        source.is_relative_to(project) and "site-packages" not in source.relative_to(project).parts
    )
    # `vars`, since a lazy module would import something to answer.
    files = (vars(m).get("__file__") for m in list(sys.modules.values()) if hasattr(m, "__dict__"))
    candidates = {
        f for f in files if isinstance(f, str) and f.startswith("/") and not f.startswith(libraries)
    }
    foreign = sorted(
        str(path)
        for path in (Path(file).resolve() for file in candidates)
        if not (
            path.is_relative_to(project)
            or path.is_relative_to(_OURS)
            or "site-packages" in path.parts
            or str(path).startswith(libraries)
        )
    )
    return {
        "source": str(source.relative_to(project) if supplied else source),
        "foreign_sources": foreign[:_MOST_LISTED],
    }


def _file_of(module: str) -> Path | None:
    """Without importing it, which only a trial may be able to do."""
    try:
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        return None
    return Path(spec.origin).resolve() if spec and spec.origin else None
