"""Writing a schedule's files, none of which replaces another unasked."""

from pathlib import Path

from orchestrator._errors import UsageError
from orchestrator.store._files import write_whole


def write_files(files: dict[Path, str], force: bool) -> None:
    try:
        contents = {path: text.encode() for path, text in files.items()}
    except UnicodeEncodeError as error:
        near = error.object[max(error.start - 30, 0) : error.end].rpartition("\n")[2]
        raise UsageError(f"a schedule is UTF-8 text, and {near!r} is not. Rename it.") from None
    try:
        for path, content in contents.items():
            if not force and path.exists() and path.read_bytes() != content:
                raise UsageError(
                    f"{path} exists and differs, so nothing was written. "
                    "Replace it with --force, or choose another --name."
                )
        for path, content in contents.items():
            write_whole(path, content)  # cron may be reading the old script
    except OSError as error:
        raise UsageError(
            f"cannot write {error.filename or 'the schedule'}: {error.strerror}. "
            "Give --out a folder that you can write."
        ) from None
