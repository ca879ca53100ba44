"""Installed files that are too large to read for every case."""

import os
import time
from unittest.mock import Mock

import pytest

from orchestrator_backends.worker import dependencies, large_files

CONTENT = bytes(2**22 + 1)
EDITED = CONTENT[: 2**21] + b"!" + CONTENT[2**21 + 1 :]


@pytest.fixture(autouse=True)
def whole_reads(tmp_path, monkeypatch):
    reads, read = [], large_files._sha256
    monkeypatch.setattr(large_files, "_sha256", lambda file: reads.append(file) or read(file))
    monkeypatch.setattr(large_files, "_cache_folder", lambda: tmp_path)
    monkeypatch.setattr(large_files, "_SETTLING_S", 0)
    return reads


def install(folder, content):
    library = folder / "site-packages/sdk/libsdk.so"
    library.parent.mkdir(parents=True, exist_ok=True)
    library.write_bytes(content)
    time.sleep(0.02)  # for the file system's clock to move
    return library


def digest_of(library):
    return dependencies._digest(str(library))


def test_an_edit_in_the_middle_is_seen_and_so_is_its_undoing(tmp_path):
    library = install(tmp_path, CONTENT)
    before = digest_of(library)
    assert digest_of(install(tmp_path, EDITED)) not in (before, 0)
    assert digest_of(install(tmp_path, CONTENT)) == before


def test_a_later_edit_that_keeps_the_mtime_is_seen(tmp_path):
    library = install(tmp_path, CONTENT)
    before, status = digest_of(library), library.stat()
    library.write_bytes(EDITED)
    os.utime(library, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert digest_of(library) not in (before, 0)


def test_equal_files_are_alike_and_each_is_read_once(tmp_path, whole_reads):
    one, copy = install(tmp_path / "a", CONTENT), install(tmp_path / "b", CONTENT)
    assert digest_of(one) == digest_of(copy) == digest_of(copy) != 0
    assert len(whole_reads) == 2


@pytest.mark.parametrize(
    ("name", "value"), [("_SETTLING_S", 60), ("_cache_folder", Mock(side_effect=PermissionError))]
)
def test_a_new_file_and_one_with_no_cache_are_read_again(
    tmp_path, monkeypatch, whole_reads, name, value
):
    monkeypatch.setattr(large_files, name, value)
    library = install(tmp_path, CONTENT)
    assert digest_of(library) == digest_of(library) != 0
    assert len(whole_reads) == 2
