"""What this process is doing, left where the node can read it if the process dies."""

from pathlib import Path

_current = "start"
_file: Path | None = None


def record_in(file: Path) -> None:
    global _file
    _file = file


def enter(phase: str) -> None:
    global _current
    _current = phase
    if _file:
        _file.write_text(phase)


def current() -> str:
    return _current
