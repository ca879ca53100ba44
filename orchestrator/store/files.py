"""Writing a file so that a reader, a crash or a full disk never sees half of it."""

import hashlib
import os
import secrets
import shutil
from pathlib import Path


def write_whole(path: Path, content: bytes, durable: bool = True) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(4)}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def link_whole(source: Path, path: Path) -> None:
    """Gives a file a second name, which takes no room. On another file system it is a copy."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(4)}.partial")
    try:
        try:
            os.link(source, partial)
        except OSError:
            shutil.copyfile(source, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def lies_in(root: Path, file: Path) -> bool:
    """Whether it is a plain file that no symbolic link on the way from `root` leads to."""
    return file.is_file() and file.resolve() == root.resolve() / file.relative_to(root)


def freed_by(file: Path) -> int:
    """The bytes of a file that has several names are shared among them."""
    status = file.stat()
    return status.st_size // status.st_nlink


def text_digest(text: str) -> str:
    """Stands for any text in a file's name or an MLflow filter, which can quote nothing."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]
