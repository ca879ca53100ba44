"""The digest of a large installed file, without reading an SDK's gigabytes for every case.

A machine reads each version of a file once. A wheel's RECORD would not do: in a container image,
nothing shows that a file was replaced after it.
"""

import contextlib
import hashlib
import io
import os
import time
from pathlib import Path

_BLOCK_BYTES = 2**20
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
        digest = _sha256(file)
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
