"""The stored format, pinned by a journal that a real sweep wrote, and its views."""

import io
import shutil

import pytest
from rich.console import Console

from orchestrator.errors import UsageError
from orchestrator.model.units import duration
from orchestrator.report.terminal.sweep import print_sweep
from orchestrator.store.reading import read_sweep
from tests.support import ROOT

SAMPLE = ROOT / "tests" / "data" / "format1" / "sweeps" / "sample"


@pytest.fixture
def journal(tmp_path):
    return shutil.copytree(SAMPLE, tmp_path / "sweep") / "journal.jsonl"


def test_format_1_opens_whole():
    sweep = read_sweep(SAMPLE)
    plain, slow, bad = sweep.cases
    assert [case.status for case in sweep.cases] == ["ok", "ok", "wrong"]
    assert (plain.id, plain.shape["n"]) == ("k/plain/dtype=float32,n=4096/cpu", 4096)
    assert [len(trial.samples["latency_us"]) for trial in plain.trials] == [3, 3]
    assert slow.metrics["speedup"] == plain.metrics["latency_us"] / slow.metrics["latency_us"]
    assert (bad.phase, bad.metrics) == ("check", {})
    assert sweep.packages[plain.environment["packages"]]["torch"] == plain.environment["torch"]
    assert sweep.finished_at > sweep.started_at


def test_a_line_torn_by_a_crash_costs_no_finished_case(journal):
    *whole, last_case, _ = journal.read_text().splitlines(keepends=True)
    journal.write_text("".join(whole) + last_case[:50])
    assert [case.status for case in read_sweep(journal.parent).cases] == ["ok", "ok", "planned"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [('"format":1', '"format":3', "newer version"), ('{"case":', "{case:", "line 3 is damaged")],
)
def test_what_cannot_be_read_is_refused(journal, old, new, message):
    journal.write_text(journal.read_text().replace(old, new))
    with pytest.raises(UsageError, match=message):
        read_sweep(journal.parent)


@pytest.mark.parametrize(("width", "has_rate"), [(200, True), (62, False)])
def test_a_narrow_terminal_loses_columns_and_never_part_of_a_number(width, has_rate):
    sweep, screen = read_sweep(SAMPLE), io.StringIO()
    print_sweep(Console(file=screen, width=width), sweep)
    heading, first_row = screen.getvalue().splitlines()[2:4]
    assert ("TFLOP/s" in heading) == has_rate and len(heading) <= width
    assert duration(sweep.cases[0].metrics["latency_us"] / 1e6) in first_row


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (4e-7, "400 ns"),
        (2.1e-5, "21.0 us"),
        (9.999e-4, "1.00 ms"),
        (59, "59.0 s"),
        (163, "2 min 43 s"),
    ],
)
def test_durations_have_sensible_units(seconds, text):
    assert duration(seconds) == text
