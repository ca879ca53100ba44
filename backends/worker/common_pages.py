"""Lets both sides of a pair read their inputs from the same physical memory.

Where a process's pages lie in the caches moves a time by several percent for the whole of its life,
and two copies of the inputs push each other out of those caches at every turn.
"""

import ctypes
import hashlib
import mmap
from collections import Counter
from pathlib import Path

import torch

from . import tensors
from .folios import ordinary_memory

# Smaller inputs stay in the caches anyway, and larger ones never do.
_LEAST_BYTES, _MOST_BYTES = 2**16, 2**27
_MAP_FIXED = 0x10

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
# Never freed: an allocator expects the pages that it gives back to read as zeros.
_mapped: list[torch.UntypedStorage] = []


def use_common_pages(given: list[torch.Tensor], folder: Path) -> None:
    """Addresses and values stay as they are, and a side that writes gets a copy of its own."""
    on_host = [t.untyped_storage() for t in given if t.is_cpu and tensors.has_address(t)]
    storages = {each.data_ptr(): each for each in on_host if each.nbytes() >= _LEAST_BYTES}
    # Another process may read memory that is shared, and huge pages are faster than a file's.
    ordinary = ordinary_memory() if storages else []
    bytes_left, copies = _MOST_BYTES, Counter[str]()
    for storage in storages.values():
        start = storage.data_ptr() + -storage.data_ptr() % mmap.PAGESIZE
        end = (storage.data_ptr() + storage.nbytes()) // mmap.PAGESIZE * mmap.PAGESIZE
        # A fork's heap is several ranges, and a storage may lie across them.
        covered = sum(max(min(high, end) - max(low, start), 0) for low, high, _ in ordinary)
        if covered < end - start or end - start > bytes_left:
            continue
        bytes_left -= end - start
        content = memoryview((ctypes.c_char * (end - start)).from_address(start))
        digest = hashlib.sha256(content).hexdigest()
        # One side's equal inputs stay apart, or they would take less room in the caches.
        copies[digest] += 1
        path = folder / f"{digest}-{copies[digest]}"
        if path.exists() or _write_whole(path, content):
            _map(path, start, end - start)
            _mapped.append(storage)


def _write_whole(path: Path, content: memoryview) -> bool:
    """Reading past the end of a mapped file would kill the other side."""
    partial = path.with_suffix(".partial")
    try:
        partial.write_bytes(content)
    except OSError:  # a full disk is no fault of the kernel's
        partial.unlink(missing_ok=True)
        return False
    partial.rename(path)
    return True


def _map(path: Path, start: int, size: int) -> None:
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED
    with path.open("rb") as file:
        place = ctypes.c_void_p(start), ctypes.c_size_t(size)
        if _libc.mmap(*place, access, flags, file.fileno(), ctypes.c_long(0)) != start:
            raise OSError(ctypes.get_errno(), f"cannot map {path}")
