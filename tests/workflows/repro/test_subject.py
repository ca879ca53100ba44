"""What a bundle says of a case, with the case's result made up and no sweep run."""

import ast
import dataclasses
from types import SimpleNamespace

import pytest

from orchestrator.model.notes import Pin
from orchestrator.model.summary import Summary, reading_of
from orchestrator.model.verdicts import Difference
from orchestrator.workflows.repro.bundle import make_bundle
from orchestrator.workflows.repro.case import Subject, changes_since_good
from orchestrator.workflows.repro.shrink import Runner, with_measure
from orchestrator.workflows.repro.verify import shows_the_same
from tests.scripted import ScriptedExecutor
from tests.support import INLINE, planned_cases, write_kernel
from tests.workflows.repro.scripts import run_in_a_fork

SOURCE = """
    import math, torch, einops
    from corp_lib.ops import fused
    from helpers import sizes
    def inputs(n): return torch.ones(n, requires_grad=True)
    def reference(x): return x
    def backward(x):
        (2 * x).sum().backward()
        return x.grad
"""
YAML = "variants: {backward: {fn: backward}}\nshapes: {default: [{n: 1024}]}"


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unswept")
    write_kernel(folder, "k", SOURCE, YAML)
    (folder / "helpers").mkdir()
    (folder / "helpers" / "sizes.py").touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("ORCHESTRATOR_HOME", str(folder / ".orchestrator"))
        return planned_cases(*INLINE, "shape.n=1024", "case=k/backward/n=1024/cpu")[0]


def subject_of(planned, status="crashed", reason="ValueError: no"):
    result = dataclasses.replace(planned.as_result(), status=status, reason=reason)
    return Subject(planned, result, {}, "", {})


def test_the_user_and_the_vendor_are_told_what_else_to_install(planned):
    subject = subject_of(planned)
    issue = make_bundle(subject, False, print).files["ISSUE.md"].decode()
    assert "also imports `corp_lib`, `einops`, which" in issue
    assert any(note.endswith("must install: corp_lib, einops.") for note in subject.notes)


@pytest.mark.slow
def test_a_failure_that_needs_a_variable_of_the_shell_is_not_called_shown(
    planned, tmp_path, monkeypatch
):
    monkeypatch.setattr("orchestrator.workflows.repro.verify._run", run_in_a_fork)
    monkeypatch.setenv("MY_TILE", "48")
    (tmp_path / "k.py").write_text(
        "import os\ndef inputs(n): return n\n"
        "def backward(n):\n    if os.environ.get('MY_TILE'): raise ValueError('no')"
    )
    case = dataclasses.replace(planned.case, project_dir=str(tmp_path))
    subject = subject_of(dataclasses.replace(planned, case=case))
    assert not make_bundle(subject, True, print).attempt.is_faithful
    assert "add backend.env.MY_TILE=" in " ".join(subject.notes)
    backend = dataclasses.replace(case.backend, env={"MY_TILE": "48"})
    case = dataclasses.replace(case, backend=backend)
    subject = subject_of(dataclasses.replace(planned, case=case))
    assert make_bundle(subject, True, print).attempt.is_faithful


def test_the_script_clears_gradients_between_calls(planned):
    torch = pytest.importorskip("torch")
    script = ast.parse(make_bundle(subject_of(planned), False, print).files["repro.py"])
    script.body = [s for s in script.body if isinstance(s, ast.FunctionDef | ast.ClassDef)]
    names = {"torch": torch, "DEVICE": "cpu"}
    exec("import inspect, random, sys, time", names)
    exec(compile(script, "repro.py", "exec"), names)
    functions = {
        "inputs": lambda n: torch.ones(n, requires_grad=True),
        "backward": lambda x: (2 * x).sum().backward() or x.grad,
    }
    names["find"] = lambda _, name: functions[name]
    kernel = names["Kernel"]({"n": 1})
    kernel.call()
    kernel.call()
    assert kernel.outputs.item() == 2


@pytest.mark.slow
def test_a_hang_shows_where_it_was(planned, tmp_path, monkeypatch):
    monkeypatch.setattr("orchestrator.workflows.repro.verify._run", run_in_a_fork)
    source = "import time\ndef inputs(n): return n\ndef backward(n): time.sleep(1000)"
    (tmp_path / "k.py").write_text(source)
    case = dataclasses.replace(planned.case, project_dir=str(tmp_path))
    hanging = with_measure(dataclasses.replace(planned, case=case), timeout_s=3)
    attempt = make_bundle(subject_of(hanging, "timeout", "no result"), True, print).attempt
    assert attempt.is_faithful and "in backward" in attempt.output


def raised(*lines):
    top = 'Traceback (most recent call last):\n  File "k.py", line 3, in f\n    g()\n    ^^^\n'
    return "\nThe above exception was the cause:\n\n".join(f"{top}{line}\n" for line in lines)


TRITON = "triton.compiler.errors.CompilationError: at 2:13:\ndef scale(x):\n    ^"


@pytest.mark.parametrize(
    ("case", "script", "is_same"),
    [
        ("RuntimeError: CUDA error: illegal", raised("RuntimeError: Error building 'k'"), False),
        ("ValueError: 9 rows at 0x7f (at k.py:3)", raised("ValueError: 9 rows at 0xa1"), True),
        ("OSError: no '/home/me/p/a.bin'", raised("OSError: no 'project/a.bin'"), True),
        ("ValueError: bad Zx81kQp0 given", raised("ValueError: bad [redacted] given"), True),
        ("OomError: No room. 2 GiB free", raised("OomError: No room. 9 MiB free"), True),
        ("Refusal: no (at k.py:3)", raised("helpers.plugin.Refusal: no"), True),
        ("Refusal: no (at k.py:3)", raised("helpers.plugin.Denial: no"), False),
        ("AssertionError (at k.py:3)", raised("AssertionError"), True),
        (raised("ValueError: odd range", TRITON), raised("ValueError: odd range", TRITON), True),
        (raised("ValueError: odd range", TRITON), raised("ValueError: no axis", TRITON), False),
        ("ValueError: no", "nvcc: not found\n", False),
        ("ValueError: no", "", False),
        ("the reference returned nothing, so", "k\nthe reference returned nothing\n", True),
    ],
    ids=range(13),
)
def test_the_same_failure_has_the_same_class_and_message(planned, case, script, is_same):
    assert shows_the_same(subject_of(planned, reason=case), 1, script) is is_same


@pytest.mark.parametrize(
    ("verdict", "against", "pinned_at", "before"),
    [
        ("slower", "recent", 0, "2.1"),
        ("broken", "recent", 0, "2.2"),
        ("slower", "baseline", 0, "2.0"),
        ("slower", "baseline", 9, None),
    ],
)
def test_only_the_cases_own_changes_are_listed(planned, verdict, against, pinned_at, before):
    ok = reading_of(subject_of(planned, "ok").result)

    def night(n):
        alarms = ["latency_us"] if n >= 2 else []
        ours = dataclasses.replace(
            ok, values={"latency_us": [1.0]}, environment={"torch": f"2.{n}"}, alarms=alarms
        )
        other = dataclasses.replace(ours, id="k/backward/n=1/cuda", environment={"triton": f"{n}"})
        return Summary(
            f"s{n}", "sweep", n, n + 0.5, "", {}, False, {}, {ok.id: ours, other.id: other}
        )

    nights = [night(n) for n in range(4)]
    archive = SimpleNamespace(
        abridged=lambda order: nights,
        acceptances=list,
        pins=lambda: {"baseline": Pin("baseline", "s0", "me", pinned_at)},
        resolve={"s3": nights[3], "baseline": nights[0]}.get,
    )
    row = SimpleNamespace(id=ok.id, metric="latency_us", verdict=verdict, against=against)
    expected = [Difference("torch", before, "2.3", 1)] if before else []
    assert changes_since_good(archive, nights[3], [row], []) == expected


def test_an_interrupted_search_keeps_the_smallest_shape_so_far(planned):
    class Interrupted(Runner):
        def run(self, planned):
            n = planned.case.shape["n"]
            if 1 < n < 300:
                raise KeyboardInterrupt
            return subject_of(planned, "crashed" if n > 1 else "ok")

    kept = Interrupted(ScriptedExecutor(), print).shrunk(subject_of(planned), None)
    assert (kept.result.shape, kept.original.shape) == ({"n": 512}, {"n": 1024})
    assert "interrupted" in kept.notes[0]
