"""The digest of a large installed file, without reading an SDK's gigabytes for every case.

It depends on the content alone. The wheel's RECORD and a cache only spare the reading.
"""

import binascii
import contextlib
import hashlib
import io
import os
import re
import time
from pathlib import Path

_END_BYTES, _BLOCK_BYTES = 2**16, 2**20
_IN_A_SITE = re.compile(r"(.*/(?:site|dist)-packages)/(.+)")
# An image's layer is unpacked in any order, so a file may be made this long after its RECORD.
_UNPACKING_S = 60
# Clocks of file systems are coarse: a file this new could change again and keep its times.
_SETTLING_S = 2


def large_digest(path: str, status: os.stat_result) -> bytes:
    """Raises OSError if the file cannot be read."""
    version = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    name = hashlib.sha256(repr((path, version)).encode()).hexdigest()
    with contextlib.suppress(OSError, ValueError):
        return bytes.fromhex(str((_cache_folder() / name).readlink()))
    is_settled = time.time() - status.st_ctime >= _SETTLING_S
    with io.FileIO(path) as file:
        # The ends hold the build id, which shows most changes even where a RECORD is out of date.
        ends = os.pread(file.fileno(), _END_BYTES, 0)
        ends += os.pread(file.fileno(), _END_BYTES, status.st_size - _END_BYTES)
        digest = hashlib.sha256(ends + (_recorded(path, status) or _sha256(file))).digest()
    if is_settled:
        with contextlib.suppress(OSError):  # a link is made whole or not at all
            (_cache_folder() / name).symlink_to(digest.hex())
    return digest


def _cache_folder() -> Path:
    # Not $TMPDIR, which may last for only one job.
    folder = Path(f"/tmp/orchestrator-digests-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise PermissionError(f"{folder} belongs to another user")
    return folder


def _sha256(file: io.FileIO) -> bytes:
    content = hashlib.sha256()
    while block := file.read(_BLOCK_BYTES):
        content.update(block)
    return content.digest()


def _recorded(path: str, status: os.stat_result) -> bytes | None:
    """The SHA-256 that its wheel gives, if nothing has touched the file since it was installed."""
    found = _IN_A_SITE.fullmatch(path)
    if not found:
        return None
    site, name = found.groups()
    line = re.compile(rb"\n%b,sha256=([\w-]{43}),(\d+)" % re.escape(os.fsencode(name)))
    package = name.partition("/")[0]
    records = Path(site).glob("*.dist-info/RECORD")
    for record in sorted(records, key=lambda each: not each.parent.name.startswith(package)):
        with contextlib.suppress(OSError), io.FileIO(record) as file:
            entry = line.search(b"\n" + file.readall())
            if entry and int(entry[2]) == status.st_size and _is_no_newer(status, record.stat()):
                return binascii.a2b_base64(entry[1].replace(b"-", b"+").replace(b"_", b"/") + b"=")
    return None


def _is_no_newer(file: os.stat_result, record: os.stat_result) -> bool:
    """An installer writes RECORD last. `cp -p` and `mv` keep an old mtime, but not the ctime."""
    is_unwritten = file.st_mtime_ns <= record.st_mtime_ns
    return is_unwritten and file.st_ctime <= record.st_ctime + _UNPACKING_S
