"""A file that was asked for, and that turns out not to be writable."""

import contextlib
from pathlib import Path

import pytest

from orchestrator.errors import UsageError
from orchestrator.store.archive import Archive
from tests.scripted import write_project

# It passes the check at the start, and refuses every write.
FULL = "/dev/full"


@pytest.mark.parametrize(
    ("name", "flag"), [("sweep", "--junit"), ("sweep", "--csv"), ("ab", "--markdown")]
)
def test_a_pass_without_its_file_is_no_full_answer(nap, verb, tmp_path, name, flag):
    write_project(tmp_path, steady=1000)
    result = nap(name, flag, FULL, "--html", "page.html", "--json")
    assert result.code == 3 and f"incomplete without {FULL}." in result.err
    sweep_id = result.json.get("sweep_id") or result.json["head"]["sweep_id"]
    assert verb("report", sweep_id, "tracking=off", flag, "again").code == 0


def test_resume_and_compare_need_their_files_too(nap, verb, tmp_path, monkeypatch):
    write_project(tmp_path, steady=1000)
    assert [nap("sweep", "--junit", "j.xml").code for _ in range(2)] == [0, 0]
    assert verb("resume", "latest", "--junit", FULL).code == 3
    compare = ("compare", "latest~1", "latest", "tracking=off", "--junit")
    assert [verb(*compare, file).code for file in ("j.xml", FULL)] == [0, 3]

    def unreadable(archive, name):
        raise UsageError("its cases cannot be read")

    monkeypatch.setattr(Archive, "sweep", unreadable)
    assert verb(*compare, "j.xml").code == 3


@pytest.mark.parametrize(("speed", "code"), [(1000, 3), (["wrong", "it differs"], 1)])
def test_a_kernels_fault_wins_over_what_was_not_written(nap, tmp_path, speed, code):
    write_project(tmp_path, only=speed)
    assert nap("sweep", "--junit", FULL).code == code
    with Path(FULL).open("w") as full, contextlib.redirect_stdout(full):
        result = nap("sweep", "--json")
    assert result.code == code and "the JSON was not written: No space left" in result.err
