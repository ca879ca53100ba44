"""The limits in docs/configuration.md. Without its limit, most of these would never end."""

import gzip
import os
from pathlib import Path

import pytest

from orchestrator.config import shapes, yaml_loader
from orchestrator.config.overrides import parse_overrides
from orchestrator.errors import UsageError
from orchestrator.profiles.detect import inspect_file
from orchestrator.profiles.python import pstats_table, speedscope
from orchestrator.store import summaries
from orchestrator.store.folders import JOURNAL
from orchestrator.store.notes import read_note
from orchestrator.store.reading import read_sweep
from orchestrator_backends.common.files import UnreadableFile
from tests.profiles.samples import compile_log
from tests.store import made


def levels(first, later, count=12):
    """Each level has `later` with nine uses of the level before it."""
    form, use, joint = later
    uses = (joint.join([use.replace("#", str(level))] * 9) for level in range(count))
    rest = [f"l{n}: &l{n} {form.replace('#', text)}" for n, text in enumerate(uses, start=1)]
    return [f"l0: &l0 {first}", *rest]


BOMBS = {
    "aliases": (levels("[1]", ("[#]", "*l#", ", ")), "200,000 values"),
    "aliases of a long text": (levels("x" * 10**5, ("[#]", "*l#", ", "), 3), "characters"),
    "merges": (levels("{a: 1}", ("{<<: [{a: [#]}]}", "{<<: *l#}", ", ")), "200,000 values"),
    "one wide merge": (
        [f"a: &a { ({f'k{n}': 1 for n in range(1000)}) }", f"b: {{<<: [{'*a, ' * 1000}]}}"],
        "200,000 values",
    ),
    "text": (levels("''", ("'#'", "${.l#}", ""))[::-1], "20,000 uses of"),
    "lists": (levels("[1]", ("[#]", "'${..l#}'", ", ")), "20,000 uses of"),
    "absolute names": (levels("x", ("'#'", "${kernel_0.l#}", "")), "20,000 uses of"),
    "a loop": (["a: ['${..b}']", "b: ['${..a}']"], "refers to itself"),
    "brackets": (["a: " + "[" * 33 + "]" * 33], "over 32 levels"),
    "endless brackets": (["a: " + "[" * 10**5], "nested too deeply|nesting depth"),
    "a chain of aliases": (
        ["l0: &l0 1", *(f"l{n + 1}: &l{n + 1} [*l{n}]" for n in range(99))],
        "over 32 levels",
    ),
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_config_that_explodes_is_refused(name):
    lines, cause = BOMBS[name]
    with pytest.raises(UsageError, match=f"k.yaml.*({cause})"):
        yaml_loader.parse("\n".join(lines), Path("kernel/k.yaml"))


def test_merges_that_add_nothing_cost_nothing():
    text = "\n".join(levels("{a: 1}", ("{<<: [#]}", "*l#", ", "), 30))
    assert yaml_loader.parse(text, Path("kernel/k.yaml"))["l30"] == {"a": 1}


def test_ordinary_references_are_within_the_limits(load):
    files = {
        "suite/s.yaml": "measure: {trials: 3, cold_compiles: '${.trials}'}\nshape: {n: 7}",
        "backend/b.yaml": "adapter: a:B\nmeasure: {trials: '${measure.trials}'}",
        "kernel/k.yaml": "module: k\nvariants: {v: {fn: '${...module}'}}\n"
        "shapes: {default: [{n: '${shape.n}', m: '${.n}'}], full: '${.default}'}",
    }
    config = load(files, "+suite=s", "+kernel=k", "backend=b")
    assert (config.measures["b"].trials, config.measures["b"].cold_compiles) == (3, 3)
    assert config.kernels["k"].shapes["full"] == [{"n": 7, "m": 7}]


def test_an_endless_config_is_refused():
    with pytest.raises(UsageError, match="over 4 MiB"):
        yaml_loader.read_text(Path("/dev/zero"))


def test_a_grid_is_counted_before_it_is_made():
    with pytest.raises(UsageError, match="1,000,000,000 shapes; a plan holds 200,000"):
        shapes.expand([{"m": 1}], {key: list(range(1000)) for key in "mnk"})
    with pytest.raises(UsageError, match="1,000,000,000 shapes"):
        parse_overrides([f"shape.{key}=range(1000)" for key in "mnk"])


def test_a_set_of_shapes_is_taken_once_however_often_it_is_named():
    sets = {f"l{n + 1}": [f"l{n}"] * 9 for n in range(99)} | {"l0": [{"n": 1}]}
    assert shapes.grids_of("l30", sets) == [{"n": 1}]
    with pytest.raises(UsageError, match="over 32 levels"):
        shapes.grids_of("l99", sets)


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("shape.n=range(1,1e12)", "over 100,000 values"),
        ("shape.n=shuffle(range(1,1e12))", "over 100,000 values"),
        ("shape.n=" + "[" * 5000, "over 32 levels"),
        ("shape" + ".n" * 5000 + "=1", "over 32 levels"),
    ],
    ids=range(4),
)
def test_an_endless_override_is_refused(word, cause):
    with pytest.raises(UsageError, match=cause):
        parse_overrides([word])


@pytest.mark.parametrize(
    ("start", "filler"),
    [(b'{"traceEvents": [', b" "), (b'{"instruction": [', b"{},"), (compile_log().encode(), b"\n")],
    ids=["trace", "profile", "log"],
)
def test_a_gzip_that_never_ends_is_refused_before_it_is_parsed(tmp_path, start, filler):
    (tmp_path / "f").write_bytes(gzip.compress(start) + gzip.compress(filler * 2**20) * 1000)
    with pytest.raises(UnreadableFile, match="expands past 200 times its size"):
        inspect_file(tmp_path / "f")


def test_a_huge_file_is_refused_unread(tmp_path):
    (tmp_path / "f").write_text(compile_log())
    os.truncate(tmp_path / "f", 17 * 2**30)
    with pytest.raises(UnreadableFile, match="over 16 GiB"):
        inspect_file(tmp_path / "f")


def test_an_endless_line_in_a_log_is_cut_short(tmp_path):
    (tmp_path / "f").write_text(compile_log("a/" * 2**22 + ".py I-1\n"))
    assert inspect_file(tmp_path / "f").metrics["compile_s"] == 9


@pytest.mark.parametrize(
    "start",
    ['{"traceEvents": [{"args": ', '{"instruction": [', '{"$schema": "speedscope.app", "a": '],
)
def test_deep_json_is_refused(tmp_path, start):
    (tmp_path / "f").write_text(start + '{"a": [' * 10**5)
    with pytest.raises(UnreadableFile, match="nested too deeply"):
        inspect_file(tmp_path / "f")


def test_a_python_profile_past_its_limit_is_refused_and_not_cut(tmp_path, monkeypatch):
    monkeypatch.setattr(pstats_table, "_MAX_ROWS", 10)
    monkeypatch.setattr(speedscope, "_MAX_CHARACTERS", 2**20)
    rows = "".join(f"1 0.100 0.100 0.100 0.100 a.py:{n}(f)\n" for n in range(20))
    for text, cause in (
        (f"ncalls tottime percall cumtime percall\n{rows}", "over 10 rows"),
        ('{"$schema": "speedscope.app"' + " " * 2**20, "over 1 MiB"),
    ):
        (tmp_path / "f").write_text(text)
        with pytest.raises(UnreadableFile, match=cause):
            inspect_file(tmp_path / "f")


def test_stored_files_that_explode_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(summaries, "GZIP_RATIO_APPLIES_FROM_BYTES", 2**20)
    with pytest.raises(UsageError, match="expands past 1 MiB"):
        summaries.decode(gzip.compress(b" " * 2**21), "it")
    with pytest.raises(UsageError, match="is damaged"):
        summaries.decode(gzip.compress(b"[" * 10**5), "it")
    (tmp_path / "note").write_text("[" * 10**5)
    with pytest.raises(UsageError, match="is damaged"):
        read_note(tmp_path / "note")


def test_a_deeply_nested_journal_line_is_named(tmp_path):
    folder = made.sweep(tmp_path, 0)
    with (folder / JOURNAL).open("a") as file:
        file.write("[" * 10**5 + "\n")
    with pytest.raises(UsageError, match="line 4 is damaged"):
        read_sweep(folder)


def test_a_config_that_includes_itself_is_refused(load):
    with pytest.raises(UsageError, match="includes itself"):
        load({"suite/s.yaml": "defaults: [s]"}, "+suite=s")
