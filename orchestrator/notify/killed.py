"""Which sweeps were killed before they could post, so that the next one can say so."""

import contextlib
import fcntl
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def owing_a_post(home: Path, variable: str, sweep_id: str) -> Iterator[list[str]]:
    """Holds a locked file that only a kill leaves behind. Gives the ids on those that were left."""
    folder, killed = home / "unposted" / variable, []
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # a sweep does not fail for this
            folder.mkdir(parents=True, exist_ok=True)
            # Locked before another sweep can see it, and take it for one that was left.
            unseen = folder.parent / f".{sweep_id}"
            fcntl.flock(stack.enter_context(unseen.open("w")), fcntl.LOCK_EX)
            unseen.replace(folder / sweep_id)
            stack.callback((folder / sweep_id).unlink, missing_ok=True)
            killed = [file.name for file in sorted(folder.iterdir()) if _take_if_left(file)]
        yield killed


def _take_if_left(file: Path) -> bool:
    try:
        with file.open("r+") as opened:  # NFS locks only a file that is open for writing
            fcntl.flock(opened, fcntl.LOCK_EX | fcntl.LOCK_NB)
            file.unlink()
    except OSError:  # its sweep still runs, or another has taken it
        return False
    return True
