"""`python -m orchestrator`, and the installed `orchestrator` command."""

import gc
import sys
from pathlib import Path


def run() -> None:
    # The driver runs no user code, so a folder of theirs named ray/ or yaml/ must not be found.
    here = Path.cwd()
    if here != Path(__file__).resolve().parent.parent:
        sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]

    from orchestrator.cli._main import main

    # Imports, plans and histories make many objects and few cycles.
    gc.set_threshold(100_000)
    code = main(sys.argv[1:])
    gc.freeze()  # or exiting walks them all again
    sys.exit(code)


if __name__ == "__main__":
    run()
