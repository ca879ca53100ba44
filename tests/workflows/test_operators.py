"""A slower row names the operator that grew: in real sweeps, and on a scripted executor."""

import importlib.util
import json
import time
from dataclasses import replace

import pytest

from orchestrator.judge.operators import compare_operators
from orchestrator.notify.message import items_of
from orchestrator.store.reading import read_sweep
from orchestrator.tracking.descriptions import _item
from orchestrator.workflows.operators import add_operators
from orchestrator_backends.host.case import run_case
from orchestrator_backends.protocol import Failure
from tests import shared_servers
from tests.judge.test_operators import row as slower_row
from tests.scripted import write_project
from tests.support import INLINE, orchestrate, planned_cases, write_kernel
from tests.workflows.repository import COARSE, commit, rows

pytestmark = pytest.mark.slow

SOURCE = """
import time
import torch

SLOW = {slow}

def inputs(n):
    return (torch.rand(n, n),)

def reference(x):
    return 2 * x

def sorts(x):
    return 2 * x + 0 * (x.sort().values if SLOW else x)

def multiplies_again(x):
    for _ in range(24 if SLOW else 1):
        product = x @ x
    return 2 * x + 0 * product

def copies(x):
    for _ in range(40 if SLOW else 0):
        x = x.t().contiguous()
    return 2 * x

def does_more(x):
    return 2 * x + 0 * torch.erfinv(x.expand(32 if SLOW else 1, -1, -1) / 2)[0]

def dispatches(x):
    corner = x[0, :4]
    for _ in range(500 if SLOW else 0):
        corner = torch.tanh(corner)
    return 2 * x

def in_python(x):
    time.sleep(0.02 if SLOW else 0)
    return 2 * x
"""
ADDED = {
    "sorts": ("aten::sort", "is new"),
    "multiplies_again": ("aten::mm", "runs 24 times, not 1"),
    "copies": ("aten::copy_", ""),
    "does_more": ("aten::erfinv", "grew"),
    "dispatches": ("aten::tanh", "is new"),
}
LIVE = ("+kernel=k", *INLINE, *COARSE, "measure.samples=6", "measure.trials=1", "--json")


def write(folder, slow, variants):
    listed = ", ".join(name if ":" in name else f"{name}: {{fn: {name}}}" for name in variants)
    yaml = f"variants: {{{listed}}}\nshapes: {{default: [{{n: 192}}]}}\nbaseline: null"
    write_kernel(folder, "k", SOURCE.format(slow=slow), yaml)
    commit(folder)


def test_one_sweep_names_the_operator_for_each_kind_of_slowdown(tmp_path):
    for slow in (False, True):
        write(tmp_path, slow, [*ADDED, "in_python"])
        result = orchestrate(tmp_path, "sweep", "backend=cpu", "bisect=false", *LIVE)
    found = rows(result)
    print({name: (row["change"], row["reason"]) for name, row in found.items()})
    assert result.code == 1
    assert {name: found[name]["operators"][0]["name"] for name in ADDED} == {
        name: operator for name, (operator, _) in ADDED.items()
    }
    for name, (operator, how) in ADDED.items():
        assert found[name]["reason"].startswith(f"`{operator}` {how}")
    assert found["sorts"]["operators"][0]["base"] == 0
    assert found["in_python"]["reason"].startswith("Python, or code that is no torch operator")
    assert "aten::" not in found["in_python"]["reason"]


def profiled(case):
    return replace(case, profiled_metric="latency_us")


def run_alone(case):
    outcome = run_case(case, shared_servers.pool(), [])
    assert not outcome.failure, outcome.log
    return outcome


@pytest.mark.skipif(not importlib.util.find_spec("torch_xla"), reason="needs torch-xla")
def test_on_xla_it_says_how_the_graph_changed(tmp_path, monkeypatch):
    write(tmp_path, True, ["plain: {fn: reference}", "sorts: {fn: sorts, compile: true}"])
    monkeypatch.chdir(tmp_path)
    planned = planned_cases("+kernel=k", "backend=xla", "measure.trials=1", "measure.samples=1")
    base, head = (replace(profiled(each.case), loads_compiler=True) for each in planned)
    outcome = run_alone(replace(head, base=base))
    bursts = zip(outcome.base.trials[0].operators, outcome.trials[0].operators, strict=True)
    growth = compare_operators([list(bursts)])
    assert growth.sentence.startswith("its graph gains `sort f32[192,192]`")
    assert "loses" not in growth.sentence and growth.operators == []


def test_the_profile_of_a_backward_pass_leaves_out_its_forward_pass(tmp_path, monkeypatch):
    source = "import torch\ndef inputs(n): return torch.rand(n, requires_grad=True)\n"
    source += "def reference(x): return x.tanh()\n"
    yaml = "modes: [backward]\nvariants: {eager: {fn: reference}}\nshapes: {default: [{n: 64}]}"
    write_kernel(tmp_path, "k", source, yaml)
    monkeypatch.chdir(tmp_path)
    (planned,) = planned_cases("+kernel=k", "backend=cpu", "measure.trials=1")
    profile = run_alone(profiled(planned.case)).trials[0].operators[-1]
    assert profile.counts["aten::tanh_backward"] == 1
    assert "aten::tanh" not in profile.times_us


@pytest.fixture
def slowed(nap, tmp_path):
    """A first night, and then a commit that is 10% slower."""
    for speed in (1000, 1100):
        write_project(tmp_path, changing=speed)
        commit(tmp_path)
        if speed == 1000:
            nap("sweep")


def assert_names_mm(row):
    (operator,) = row["operators"]
    assert operator["name"] == "aten::mm"
    assert (operator["base"], operator["head"]) == pytest.approx((1000, 1100), rel=0.01)
    assert row["reason"].startswith("`aten::mm` grew, and takes ")


def test_every_view_has_the_sentence_and_an_unchanged_night_keeps_it(
    slowed, nap, executor, tmp_path
):
    views = (
        "--markdown",
        tmp_path / "md",
        "--junit",
        tmp_path / "xml",
        "--html",
        tmp_path / "html",
    )
    first = nap("sweep", *views, "--json")
    row = rows(first)["changing"]
    assert_names_mm(row)
    sweep = read_sweep(next(tmp_path.rglob(first.json["sweep_id"])))
    texts = [first.err, *(view.read_text() for view in views[1::2]), items_of(sweep)[0].text]
    texts.append(_item(sweep.judgement.comparisons[0], {}))
    assert [row["reason"] in text for text in texts] == [True] * 6
    for _ in range(2):
        later = rows(nap("sweep", "--json"))["changing"]
        assert (later["method"], executor.profiled) == ("unchanged", [])
        assert (later["operators"], later["reason"]) == (row["operators"], row["reason"])


def test_ab_and_bisect_name_it_too(slowed, nap):
    assert_names_mm(rows(nap("ab", "base.rev=HEAD~1", "--json"))["changing"])
    found = nap("bisect", "good=HEAD~1", "bad=HEAD", "--json")
    assert_names_mm(found.json["confirmation"])
    assert_names_mm(found.json["symptom"])
    assert found.json["confirmation"]["reason"] in found.err


@pytest.mark.parametrize(("in_the_profile", "code"), [(True, 1), (False, 130)])
def test_ctrl_c_leaves_a_whole_ab_its_exit_code(slowed, nap, executor, in_the_profile, code):
    def interrupt(case):
        executor.interrupts.received |= bool(case.profiled_metric) == in_the_profile

    executor.before = interrupt
    assert nap("ab", "base.rev=HEAD~1").code == code


def crash(case):
    raise RuntimeError("no profiler")


@pytest.mark.parametrize("fault", [crash, lambda case: Failure("crashed", "no profiler")])
def test_a_profile_that_fails_changes_no_verdict(slowed, nap, executor, tmp_path, fault):
    def before(case):
        if not case.profiled_metric:
            return None
        sweeps = [read_sweep(journal.parent) for journal in tmp_path.rglob("journal.jsonl")]
        stored.extend(sweep.judgement.exit_code for sweep in sweeps if not sweep.finished_at)
        return fault(case)

    stored, executor.before = [], before
    result = nap("sweep", "bisect=false", "--json")
    row = rows(result)["changing"]
    assert (result.code, stored) == (1, [1])
    assert (row["verdict"], row["status"], row["operators"]) == ("slower", "ok", [])
    assert result.cases[0]["status"] == "ok"
    assert "no profiler" in json.dumps(result.json["judgement"]["notes"])


def test_no_case_is_profiled_once_the_budget_is_spent(executor):
    row = slower_row(1000, 1100)
    row.method = "paired"
    notes = add_operators([row], lambda row: object(), executor, deadline=time.monotonic() - 1)
    assert (notes, executor.profiled) == (["No operator profile for k: the budget ran out."], [])
