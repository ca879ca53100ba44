"""Long lists of samples are stored once, beside the journal, and come back exactly."""

import json
import random
import shutil
import struct

import pytest

from orchestrator.errors import UsageError
from orchestrator.store.journal import Journal
from orchestrator.store.reading import read_sweep
from orchestrator.store.samples import SAMPLES, block_of, blocks
from orchestrator_backends.common.redact import Redactor
from orchestrator_backends.protocol import StepResult
from tests.store import made
from tests.support import ROOT

RANDOM = random.Random(0)
KINDS = {
    "nanoseconds": [round(RANDOM.lognormvariate(10, 0.1)) / 1000 for _ in range(1000)],
    "sums of those": [RANDOM.randrange(900, 999) / 1000 + 1.1 for _ in range(1000)],
    "all different": [RANDOM.lognormvariate(0, 30) for _ in range(3000)],
    "all the same": [2.5] * 100,
    "extremes": [0.0, -0.0, -1.5, 5e-324, 1.7e308, 1e12, 0.0004],
}


def fast_case(variant="plain", seed=0):
    case, draw = made.case(variant), random.Random(seed).randrange
    case.trials = [StepResult({"latency_us": [draw(2000, 2200) / 1000 for _ in range(100)]})]
    return case


@pytest.mark.parametrize("kind", KINDS)
def test_every_bit_comes_back_in_its_place(kind):
    lists = [KINDS[kind], KINDS[kind][:3]]
    ((read, _),) = blocks(block_of(lists))
    for before, after in zip(lists, read, strict=True):
        assert struct.pack(f"{len(before)}d", *before) == struct.pack(f"{len(after)}d", *after)


def test_a_case_that_is_recorded_again_adds_only_its_new_samples(tmp_path):
    case = fast_case()
    journal = made.begin(tmp_path, 0, [case])
    made.add(journal, case, case)
    journal.close()
    journal = Journal.reopen(journal.folder, Redactor())
    case.recheck = fast_case(seed=1).trials
    made.add(journal, case)
    journal.finish()
    stored = [lists for lists, _ in blocks((journal.folder / SAMPLES).read_bytes())]
    assert stored == [[trial.samples["latency_us"]] for trial in case.trials + case.recheck]
    assert read_sweep(journal.folder).cases == [case]


@pytest.mark.parametrize("kept_bytes", [2, 40])
def test_a_block_torn_by_a_crash_costs_no_other_case(tmp_path, kept_bytes):
    first, second = fast_case(), fast_case("fused", seed=1)
    journal = made.begin(tmp_path, 0, [first, second])
    made.add(journal, first)
    journal.close()
    with (journal.folder / SAMPLES).open("ab") as file:
        file.write(block_of([KINDS["nanoseconds"]])[:kept_bytes])
    assert read_sweep(journal.folder).cases[0] == first
    journal = Journal.reopen(journal.folder, Redactor())
    made.add(journal, second)
    journal.finish()
    assert read_sweep(journal.folder).cases == [first, second]


def test_damaged_samples_are_named_and_never_read(tmp_path):
    cases = [fast_case(), fast_case("fused", seed=1)]
    folder = made.sweep(tmp_path, 0, cases)
    content = bytearray((folder / SAMPLES).read_bytes())
    content[50] ^= 1
    (folder / SAMPLES).write_bytes(content)
    with pytest.raises(UsageError, match=r"samples\.bin is damaged: .* line 2 .* delete that line"):
        read_sweep(folder)
    plan, _, *rest = (folder / "journal.jsonl").read_text().splitlines(keepends=True)
    (folder / "journal.jsonl").write_text("".join([plan, *rest]))
    assert read_sweep(folder).cases[1] == cases[1]
    (folder / SAMPLES).unlink()
    with pytest.raises(UsageError, match=r"cannot read .*samples\.bin.*Restore it"):
        read_sweep(folder)


def test_a_new_sweep_is_format_2_and_a_resumed_one_keeps_its_own(tmp_path):
    """0.1.0 refuses any format but 1 by its first line, and must not meet a reference in that."""
    new = made.sweep(tmp_path, 0, [fast_case()])
    assert json.loads((new / "journal.jsonl").read_text().split("\n")[0])["sweep"]["format"] == 2
    old = shutil.copytree(ROOT / "tests/data/format1/sweeps/sample", tmp_path / "old")
    journal = Journal.reopen(old, Redactor())
    made.add(journal, case := fast_case())
    journal.finish()
    assert SAMPLES not in (old / "journal.jsonl").read_text() and not (old / SAMPLES).exists()
    assert (read_sweep(old).format, read_sweep(old).cases[-1]) == (1, case)


def test_the_plan_and_the_judgement_keep_their_empty_fields(tmp_path):
    """A program that reads the journal finds the fields that `--json` has."""
    case = fast_case()
    folder = made.sweep(tmp_path, 0, [case], [made.row(case, "new")])
    plan, _, judged, _ = map(json.loads, (folder / "journal.jsonl").read_text().splitlines())
    assert plan["sweep"]["cases"][0].items() >= {"metrics": {}, "reason": None}.items()
    assert judged["judgement"]["comparisons"][0].items() >= {"change": None, "warnings": []}.items()
