"""Opens a user's file as text, however it was compressed or saved."""

import codecs
import contextlib
import gzip
import io
import stat
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

MAX_BYTES = 16 * 2**30
# Real traces shrink about 20 to 1; only filler shrinks like this.
MAX_GZIP_RATIO = 600
GZIP_RATIO_APPLIES_FROM_BYTES = 256 * 2**20

_GZIP_MAGIC = b"\x1f\x8b"
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark it starts with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


class UnreadableFile(Exception):
    """A file gives no answer. The message names the cause and the next step."""


def cut_off(path: Path) -> UnreadableFile:
    return UnreadableFile(
        f"{path} is cut off. The program that wrote it was stopped, or the copy is incomplete: "
        "copy or capture it again."
    )


def first_bytes(path: Path, count: int) -> bytes:
    """The start of a regular file, as it is on disk."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise UnreadableFile(
                f"{path} is not a regular file. Name a file; save a pipe's output to one first."
            )
        with path.open("rb") as file:
            return file.read(count)
    except FileNotFoundError:
        raise UnreadableFile(f"{path} does not exist. Check the path.") from None
    except OSError as error:
        raise _failed_read(path, error) from None


@contextlib.contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """The file's text with "\\n" line ends. Bytes that cannot be decoded become U+FFFD."""
    is_gzip = first_bytes(path, len(_GZIP_MAGIC)) == _GZIP_MAGIC
    try:
        with gzip.open(path) if is_gzip else path.open("rb") as source:
            content = io.BufferedReader(_Limited(source, path))
            encoding = _encoding(content.peek(4)[:4])
            with io.TextIOWrapper(content, encoding, errors="replace") as text:
                yield text
    except EOFError:
        raise cut_off(path) from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise UnreadableFile(f"{path} is a damaged gzip file ({error}). Copy it again.") from None
    except OSError as error:
        raise _failed_read(path, error) from None


def _failed_read(path: Path, error: OSError) -> UnreadableFile:
    return UnreadableFile(
        f"{path} cannot be read ({error.strerror or error}). Check the path and its permissions."
    )


def _encoding(start: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if start.startswith(mark):
            return encoding
    # All our formats start with ASCII, so UTF-16 without a mark shows in where the zeros are.
    zeros = tuple(byte == 0 for byte in start)
    if zeros == (False, True, False, True):
        return "utf-16-le"
    if zeros == (True, False, True, False):
        return "utf-16-be"
    return "utf-8-sig"


class _Limited(io.RawIOBase):
    """Passes bytes on until there are more than any profile could hold."""

    def __init__(self, source: io.BufferedIOBase, path: Path) -> None:
        self._source = source
        self._path = path
        self._count = 0
        plausible = max(GZIP_RATIO_APPLIES_FROM_BYTES, MAX_GZIP_RATIO * path.stat().st_size)
        self._limit = min(MAX_BYTES, plausible)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._source.readinto(buffer)
        self._count += count
        if self._count > self._limit:
            raise UnreadableFile(
                f"{self._path} expands past {self._limit:,} bytes, the limit for a file of its "
                "size. If it is a profile, unpack it first or capture fewer steps."
            )
        return count
