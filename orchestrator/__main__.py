"""`python -m orchestrator`, and the installed `orchestrator` command."""

import contextlib
import gc
import os
import sys
from pathlib import Path
from typing import NoReturn


def run() -> None:
    # The driver runs no user code, so a folder of theirs named ray/ or yaml/ must not be found.
    here = Path.cwd()
    if here != Path(__file__).resolve().parent.parent:
        sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]

    from orchestrator.cli._main import main

    # Imports, plans and histories make many objects and few cycles.
    gc.set_threshold(100_000)
    code = main(sys.argv[1:])
    if "ray" in sys.modules:
        _exit_past_ray(code)
    gc.freeze()  # or exiting walks them all again
    sys.exit(code)


def _exit_past_ray(code: int) -> NoReturn:
    """Ray shuts down at exit, and a thread that is inside it then makes the exit code 1."""
    try:
        from orchestrator.run._joined import leave_cluster

        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError):
                stream.flush()
        leave_cluster()
    finally:
        os._exit(code)


if __name__ == "__main__":
    run()
