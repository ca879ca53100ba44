"""A judgement in the terminal, and as JSON, Markdown and JUnit."""

import io
import itertools
import json
import re
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from orchestrator.model.verdicts import Culprit, Difference, Judgement
from orchestrator.report import wording
from orchestrator.report.json_document import print_comparisons
from orchestrator.report.junit import junit
from orchestrator.report.markdown import markdown
from orchestrator.report.terminal.judgement import print_judgement
from orchestrator.report.terminal.sweep import print_sweep
from orchestrator_backends.common import codec
from orchestrator_backends.protocol import Finding
from tests.report import made
from tests.report.made import HOSTILE, row

GITHUB_LIMIT = 65_536


def terminal(judgement, width=200, show=print_judgement):
    out = io.StringIO()
    show(Console(file=out, width=width, markup=False), judgement)
    return out.getvalue()


def comment(judgement):
    return markdown(judgement, made.sweep_of(judgement))


def xml(judgement):
    return ElementTree.fromstring(junit(judgement, made.sweep_of(judgement)).encode())


def mixed():
    return made.judgement(
        *(row(f"steady{i}", "same") for i in range(20)),
        *(row(f"steady{i}", "unclear", "startup_us", change=0.4) for i in range(20)),
        row("quick", "faster", change=-0.2),
        row("slight", "slower", change=0.03),
        row("lora", "slower", change=0.157, rerun="orchestrator ab case=lora"),
        row("vague", "unclear", change=0.04, reason="needs more repeats"),
        row("gemm", "broken", "status", status="compile_error", reason="exit 70\nloop axis k2"),
        differences=[Difference("neuronx-cc", "2.17", "2.18", 25)],
        notes=["The budget ran out."],
    )


def hostile():
    judgement = made.judgement(
        row(HOSTILE, "slower", change=0.2, rerun=f"```\n{HOSTILE}", warnings=[HOSTILE]),
        row("a\\|b\nc", "unclear", reason=f"www.example.com GH-3 :smile: deadbeef1 {HOSTILE}"),
        row("log", "broken", "status", status="crashed", reason=f"````\n{HOSTILE}\n</details>"),
        row("known", "same", "status", status="wrong", known_failure="https://example.com/1"),
        differences=[Difference(HOSTILE, HOSTILE, None)],
        notes=[HOSTILE, "# no heading", "`` `@octocat"],
    )
    judgement.base.label = judgement.head.origin["dir"] = HOSTILE
    return judgement


def test_the_terminal_shows_the_worst_first_and_counts_the_rest():
    text = terminal(mixed())
    names = re.findall(r"^(\w+)/eager", text, re.MULTILINE)
    assert names == ["gemm", "lora", "slight", "vague", "quick"]
    line = "lora/eager n=16 neuron@trn2 latency 1.59 ms -> 1.84 ms +15.7% [+14.9, +16.4] slower"
    assert line in " ".join(text.split())
    assert "unclear: needs more repeats" in text
    assert "cause: exit 70" in text and "worst again: orchestrator ab case=lora" in text
    assert "20 unclear (start-up), 20 same (latency)" in text
    assert "neuronx-cc: 2.17 -> 2.18" in text and "uncommitted changes" in text
    assert text.splitlines()[-1] == f"Failed: {mixed().headline}"


def test_a_few_cases_show_their_main_metric_even_when_it_is_the_same():
    rows = [row("timed", "same"), row("timed", "same", "compile_s")]
    rows += [row("aot", "unclear", "compile_s"), row("aot", "same", "spill_bytes")]
    shown = re.findall(r"^(\w+)/eager .*trn2 +(\w+)", terminal(made.judgement(*rows)), re.MULTILINE)
    assert shown == [("aot", "compile"), ("timed", "latency")]


def test_many_unclear_rows_hide_no_other_verdict():
    vague = (row(f"k{i}", "unclear", "startup_us", admits_large=True) for i in range(200))
    judgement = made.judgement(*vague, row("quick", "faster", change=-0.2), gate=True)
    for text in (terminal(judgement), comment(judgement).partition("<details>")[0]):
        assert "quick/eager" in text and "k0/eager" in text
        assert len(text.splitlines()) < 25


def test_a_case_that_fails_on_both_sides_is_not_called_the_same():
    judgement = made.judgement(row("gemm", "same", "status", status="wrong", reason="off by 3"))
    for text in (terminal(judgement), comment(judgement)):
        assert "still failing" in text and "off by 3" in text and "same" not in text


def test_a_sweep_leaves_the_cause_to_its_table_and_says_what_each_row_is_against():
    text = terminal(
        made.judgement(
            row("gemm", "broken", "status", status="crashed", reason="boom", against="recent"),
            row("lora", "same", against="recent"),
            row("lora", "slower", change=0.05, against="baseline"),
            kind="sweep",
        )
    )
    assert "boom" not in text
    assert re.search(r"vs baseline .* slower\n.* vs recent .* same", text)


def test_a_narrow_terminal_drops_the_shape_values_that_tell_nothing():
    rows = [row("lora", "slower", change=0.1), row("lora", "same")]
    for n, one in enumerate(rows):
        one.id, one.shape = f"{n}", {"dtype": "float16", "n": n}
    assert "dtype=float16 n=1" in terminal(made.judgement(*rows))
    narrow = terminal(made.judgement(*rows), width=80)
    assert "n=1" in narrow and "dtype" not in narrow


@pytest.mark.parametrize(
    ("own", "cause", "shown"), [(23.37, None, 27.32), (2.0, None, 2.0), (23.37, "creep", 23.37)]
)
def test_a_commit_that_explains_a_whole_slowdown_has_the_rows_figure(own, cause, shown):
    culprit = Culprit("1" * 40, "Sort", "A", own)
    slower = row("lora", "slower", change=27.32, culprits=[culprit], cause=cause)
    assert wording.change_by(culprit, slower) == shown


def test_a_sweep_shows_the_findings_about_itself():
    sweep = made.sweep([made.case("lora")])
    sweep.findings = [Finding("node_left_out", "trn-03 has no driver", "Install it.")]
    text = terminal(sweep, show=print_sweep)
    assert "node_left_out: trn-03 has no driver\n    next:  Install it." in text


def test_forward_rows_are_headed_as_the_other_modes_are():
    cases = [made.case("norm", shape=shape) for shape in ({"n": 8}, {"mode": "full", "n": 8})]
    lines = terminal(made.sweep(cases), show=print_sweep).splitlines()
    assert [line for line in lines if line.startswith("mode=")] == ["mode=forward", "mode=full"]


def test_no_baseline_does_not_look_like_a_pass():
    judgement = made.judgement(row("lora", "new", "status"), kind="sweep", has_baseline=False)
    assert judgement.exit_code == 0
    for text in (terminal(judgement), comment(judgement)):
        assert "No baseline" in text and "Passed" not in text
    assert xml(judgement).find(".//testcase[@name='verdict']/skipped") is not None


def test_a_mostly_unclear_answer_does_not_look_like_a_pass():
    vague = [row(f"k{i}", "unclear", reason="needs more repeats") for i in range(3)]
    text = terminal(made.judgement(*vague, row("steady", "same")))
    assert text.splitlines()[-1].startswith("Inconclusive: ")
    assert text.count("needs more repeats") == 1
    steady = [row("steady", "same"), row("steady", "unclear", "startup_us"), row("too", "same")]
    assert terminal(made.judgement(vague[0], *steady)).splitlines()[-1].startswith("Passed: ")
    dropped = made.judgement(vague[0], row("dropped", "missing", "status", status="skipped"))
    assert terminal(dropped).splitlines()[-1].startswith("Inconclusive: ")


def test_json_has_the_promised_fields_and_reads_back(capsys):
    print_comparisons(mixed())
    document = json.loads(capsys.readouterr().out)
    promised = {"id", "kernel", "variant", "shape", "backend", "metric", "verdict", "change"}
    assert document["format"] == 1
    assert all(one.keys() >= promised | {"low", "high"} for one in document["comparisons"])
    assert codec.build(Judgement, document) == mixed()


def test_markdown_leads_with_the_verdict_and_folds_the_unchanged():
    text = comment(mixed()).replace("&nbsp;", " ")
    opened, _, rest = text.partition("<details>")
    folded, _, closing = rest.partition("</details>")
    assert text.splitlines()[0].endswith(f"Failed: {mixed().headline}")
    assert re.findall(r"\| `(\w+)/eager", opened) == ["gemm", "lora", "slight", "vague", "quick"]
    assert "| 1.59 ms | 1.84 ms | +15.7% | [+14.9, +16.4] |" in opened
    assert "loop axis k2" in opened and "The budget ran out." in opened
    assert folded.count("| `steady") == 40
    for fact in ("commit 1111111111", "a trn2, torch 2.8.0", "24 of 25 cases measured"):
        assert fact in closing
    assert "| `neuronx-cc` | `2.17` | `2.18` |" in closing
    assert "orchestrator ab case=lora" in closing


def test_markdown_fits_a_comment_however_much_there_is():
    long = "é`" * 3000
    rows = [
        row(f"{i}{long}", verdict, change=0.5, reason=f"{i}{long}", rerun=long, warnings=[f"{i}"])
        for i, verdict in zip(range(400), itertools.cycle(("slower", "same", "unclear", "faster")))
    ]
    changed = [Difference(f"{i}{long}", long, long) for i in range(200)]
    judgement = made.judgement(*rows, differences=changed, notes=["@a " * 3000] * 50)
    judgement.base.label = judgement.head.label = judgement.head.origin["dir"] = long
    text = comment(judgement)
    assert len(text.encode()) < GITHUB_LIMIT
    assert "more are in `--json`" in text and "</details>" in text and "Next steps" in text


def test_users_text_is_only_ever_code_in_markdown():
    blocks = MarkdownIt("commonmark").enable("table").parse(comment(hostile()))
    inline = [child for token in blocks for child in token.children or []]
    kinds = {"text", "code_inline", "softbreak", "strong_open", "strong_close"}
    assert {token.type for token in inline} <= kinds
    plain = " ".join(token.content for token in inline if token.type == "text")
    assert not re.search(r"[@#<]|://|www\.|GH-|:smile|deadbeef", plain)
    assert [token.type for token in blocks].count("heading_open") == 1
    assert not any(token.type == "html_block" for token in blocks)
    code = [token.content for token in inline if token.type == "code_inline"]
    assert "a\\|b c/eager" in code
    assert any("<b>b</b> | `tick` [link](x) @octocat #12" in text for text in code)


def test_users_text_stays_text_in_the_terminal_and_in_xml():
    text = terminal(hostile())
    assert "[red]r[/red]" in text and not re.search("[\x00\x1b]", text)
    names = [test.get("name") for test in xml(hostile()).iter("testcase")]
    assert any(name.startswith("</script><img src=x") and "]]>" in name for name in names)


ROWS = {
    "same": (row("k", "same"), None, None),
    "faster": (row("k", "faster", change=-0.1), None, None),
    "slower": (row("k", "slower", change=0.1), "failure", "failure"),
    "broken": (row("k", "broken", "status", status="wrong"), "failure", "failure"),
    "still failing": (row("k", "same", "status", status="timeout"), "failure", "failure"),
    "new and failing": (row("k", "new", "status", status="crashed"), "failure", "failure"),
    "known": (row("k", "same", "status", status="wrong", known_failure="x"), "skipped", "skipped"),
    "fixed": (row("k", "fixed", "status", known_failure="x"), None, None),
    "lost": (row("k", "unclear", "status", status="lost"), "error", "error"),
    "profiler": (row("k", "unclear", "status", status="profiler_error"), "error", "error"),
    "missing": (row("k", "missing", "status", status=None), "skipped", "error"),
    "unclear": (row("k", "unclear"), None, None),
    "maybe large": (row("k", "unclear", admits_large=True), None, "error"),
}


@pytest.mark.parametrize("gate", [False, True])
@pytest.mark.parametrize("name", ROWS)
def test_junit_agrees_with_the_exit_code(name, gate):
    one, *expected = ROWS[name]
    judgement = made.judgement(one, row("other", "same"), gate=gate)
    root = xml(judgement)
    test = root.find(".//testcase[@classname='k']")
    results = [child.tag for child in test if child.tag != "system-out"]
    assert results == ([expected[gate]] if expected[gate] else [])
    counts = {0: ("0", "0"), 1: ("1", "0"), 3: ("0", "1")}[judgement.exit_code]
    assert (root.get("failures"), root.get("errors")) == counts


def test_junit_has_only_what_the_schema_of_jenkins_allows():
    counts, result = {"name", "tests", "failures", "errors"}, ({"type", "message"}, set())
    results = {"failure": result, "error": result, "skipped": result, "system-out": (set(), set())}
    # The attributes and children in the xUnit plugin's junit-10.xsd.
    allowed = results | {
        "testsuites": (counts | {"time"}, {"testsuite"}),
        "testsuite": (counts | {"time", "skipped"}, {"testcase"}),
        "testcase": ({"name", "classname", "time"}, set(results)),
    }
    seen = set()
    for one, *_ in ROWS.values():
        root = xml(made.judgement(one, gate=True))
        assert all(counts <= suite.attrib.keys() for suite in root)
        for element in root.iter():
            attributes, children = allowed[element.tag]
            assert element.attrib.keys() <= attributes
            assert {child.tag for child in element} <= children
            seen.add(element.tag)
    assert seen == allowed.keys()


@pytest.mark.parametrize("rows", [[], [row("lora", "new", "status")]])
def test_junit_has_an_error_when_no_case_explains_the_exit_code(rows):
    judgement = made.judgement(*rows, kind="sweep", has_baseline=False, gate=True)
    assert judgement.exit_code == 3
    assert [error.get("message") for error in xml(judgement).iter("error")] == [judgement.headline]


def test_a_large_share_that_is_too_small_to_matter_says_so():
    grown = row("k", "same", "peak_memory_bytes", change=1.5, minimum=2**20 / 1590)
    steady = row("k", "same", change=0.004, minimum=0.0125)
    said = "under the minimum effect of 1.00 MiB"
    assert (wording.remark(grown), wording.remark(steady)) == (said, None)
    assert f"same: {said}" in comment(made.judgement(grown, steady, row("j", "slower")))
