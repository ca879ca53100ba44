"""Makes a fork server cheaper to fork, by moving its pages into large folios.

With torch loaded, most of a fork and of its exit goes on counting references to 60,000 scattered
pages. Linux counts those of a large folio together.
"""

import ctypes
import mmap
import re
from pathlib import Path

_FOLIO_BYTES = 2**21
_MADV_COLLAPSE = 25  # Linux 6.1. An older one refuses, and the pages stay as they are.
# Gathering fills a range's gaps, so a sparse one would take much more memory.
_LEAST_RESIDENT_SHARE = 0.9
# In smaps: a range that is private, writable and of no file, with its kB in all and in huge pages.
_ANONYMOUS = re.compile(
    r"^(\w+)-(\w+) rw-p \w+ 00:00 0 .*\n(?:[A-Z].*\n)*?Anonymous: +(\d+).*\n"
    r"(?:[A-Z].*\n)*?AnonHugePages: +(\d+)",
    re.MULTILINE,
)

_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def ordinary_memory() -> list[tuple[int, int, int]]:
    """The start, end and resident bytes of each private range that has no file or huge page."""
    found = _ANONYMOUS.findall(Path("/proc/self/smaps").read_text(errors="replace"))
    return [
        (int(start, 16), int(end, 16), int(resident_kb) * 1024)
        for start, end, resident_kb, huge_kb in found
        if huge_kb == "0"
    ]


def gather_pages() -> None:
    """They stay mapped as small pages, or earlier and later trials would not be timed alike."""
    for start, end, resident in ordinary_memory():
        if resident < _LEAST_RESIDENT_SHARE * (end - start):
            continue
        for folio in range(start + -start % _FOLIO_BYTES, end - _FOLIO_BYTES + 1, _FOLIO_BYTES):
            if _madvise(folio, _FOLIO_BYTES, _MADV_COLLAPSE) == 0:
                # Marking one page, and taking that back, splits the mapping but not the folio.
                _madvise(folio, mmap.PAGESIZE, mmap.MADV_DONTDUMP)
                _madvise(folio, mmap.PAGESIZE, mmap.MADV_DODUMP)
