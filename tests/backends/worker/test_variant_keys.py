"""The keys of a variant, and the harness itself on work of known duration."""

import json
from statistics import median

import numpy
import pytest

from tests.support import INLINE, orchestrate, write_kernel

pytestmark = pytest.mark.slow

SOURCE = """
    import json, os, subprocess, time
    from pathlib import Path
    import numpy, torch

    def note(name, **facts):
        with open(name + ".jsonl", "a") as file:
            print(json.dumps({"pid": os.getpid(), **facts}), file=file)

    def inputs(n, p, dtype):
        return torch.randn(n, dtype=dtype), torch.randn(n, dtype=dtype), p

    def reference(x, y, p):
        return 2 * x + y

    def noting_reference(x, y, p):
        note("reference", dtype=str(x.dtype))
        return 2 * x + y

    def noting(x, y, p):
        cores, threads = len(os.sched_getaffinity(0)), torch.get_num_threads()
        note("calls", first=float(x[0]), cores=cores, threads=threads)
        return 2 * x + y

    calls = 0

    def spin(seconds):
        started = time.perf_counter()
        while time.perf_counter() - started < seconds:
            pass
        return time.perf_counter() - started

    def known(x, y, p):
        # It times itself, so that the test holds on a busy machine too.
        global calls
        calls += 1
        started = time.perf_counter()
        answer = 2 * x + y
        spin(0.25 if calls == 1 else 0.02)
        TOOK[calls - 1 : calls] = time.perf_counter() - started
        return answer

    def prepare_slowly(x, y, p):
        global TOOK
        # Mapped memory, since writing a file would be part of the call's time.
        TOOK = numpy.memmap(f"known-{os.getpid()}", "float64", "w+", shape=12)
        TOOK[:] = 0
        time.sleep(0.3)
        return x, y, p

    def with_a_neighbour(x, y, p):
        subprocess.Popen(["sh", "-c", "while :; do :; done"])  # on this trial's own core
        return x, y, p

    def spins(x, y, p):
        spin(0.02)
        return 2 * x + y

    def compile_with_cache(x, y, p):
        binary = Path(os.environ["MY_JIT_CACHE"], "binary")
        started, cached = time.perf_counter(), binary.exists()
        binary.touch()
        with open("compiles.jsonl", "a") as file:
            spin(0.05 if cached else 0.4)
            print(json.dumps({"cached": cached, "took": time.perf_counter() - started}), file=file)
        return reference

    def compile_without_cache(x, y, p):
        return reference

    def compile_fails(x, y, p):
        raise RuntimeError("unsupported tile")

    def accumulate(x, y, p):
        y.add_(x, alpha=2)

    def accumulate_and_return(x, y, p):
        return y.add_(x, alpha=2)

    def accumulate_wrongly(x, y, p):
        y.add_(x)

    def with_output(x, y, p):
        return x, y, torch.empty_like(x)

    def into_output(x, y, out):
        torch.add(y, x, alpha=2, out=out)

    def dropout(x, y, p):
        return torch.nn.functional.dropout(2 * x + y, p)

    def rough(x, y, p):
        return 1.01 * (2 * x + y)

    def right_once(x, y, p):
        global calls
        calls += 1
        return calls * (2 * x + y)

    def scaled(x, y, p, alpha, acc_dtype):
        return torch.add(y.to(acc_dtype), x, alpha=alpha)

    def positive_alpha(alpha, **shape):
        return None if alpha > 0 else "alpha must be positive"

    def returns_nothing(x, y, p):
        pass
"""
CONFIG = """
    variants:
      noting: {fn: noting, reference: noting_reference}
      known: {fn: known, prepare: prepare_slowly}
      crowded: {fn: spins, prepare: with_a_neighbour}
      jit: {fn: reference, compile: compile_with_cache, cache_env: [MY_JIT_CACHE]}
      jit_without_cache: {fn: reference, compile: compile_without_cache}
      jit_fails: {fn: reference, compile: compile_fails}
      by_name: {fn: accumulate, mutates: [y]}
      by_index: {fn: accumulate_and_return, mutates: 1}
      in_place_reference: {fn: accumulate_and_return, reference: accumulate, mutates: [y]}
      wrongly: {fn: accumulate_wrongly, mutates: [y]}
      wrongly_in_place: {fn: accumulate_wrongly, reference: accumulate, mutates: [y]}
      undeclared: {fn: accumulate_and_return}
      misnamed: {fn: accumulate, mutates: [z]}
      into_output: {fn: into_output, prepare: with_output, mutates: [out]}
      dropout: {fn: dropout, check_with: {p: 0.0}}
      dropout_unchecked: {fn: dropout}
      rough_with_dropout: {fn: rough, check_with: {p: 0.0}}
      rough: {fn: rough, tolerance: {rtol: 0.02, atol: 1e-6}}
      right_once: {fn: right_once}
      returns_nothing: {fn: returns_nothing}
      misspelt: {fn: acumulate}
      two_devices: {fn: reference, devices: 2}
    shapes: {default: {n: 1000, p: 0.5, dtype: float32}}
"""
# A kernel of its own, or the variants above would take turns with its first candidate.
TUNED = """
    module: k
    variants:
      scaled: {fn: scaled, supports: positive_alpha, params: {alpha: [0, 2, 3], acc_dtype: fp32}}
    shapes: {default: {n: 1000, p: 0.5, dtype: float32}}
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return tmp_path_factory.mktemp("keys")


@pytest.fixture(scope="module")
def cases(project):
    write_kernel(project, "k", SOURCE, CONFIG)
    write_kernel(project, "tuned", "", TUNED)
    settings = ("backend=cpu", "measure.trials=3", "measure.samples=9")
    return orchestrate(project, "sweep", "+kernel=k,tuned", *INLINE, *settings, "--json").by_variant


def notes(project, name):
    return [json.loads(line) for line in (project / f"{name}.jsonl").read_text().splitlines()]


def test_known_durations_are_measured_right(cases, project):
    trials = [list(numpy.fromfile(file)) for file in project.glob("known-*")]
    assert len(trials) == 3 and all(map(all, trials))
    steady_us = median(median(took[3:]) for took in trials) * 1e6
    startup_us = median(took[0] - median(took[3:]) for took in trials) * 1e6
    metrics = cases["known"]["metrics"]
    assert metrics["latency_us"] == pytest.approx(steady_us, rel=0.02)
    assert metrics["startup_us"] == pytest.approx(startup_us, rel=0.05)
    assert "compile_s" not in metrics and "tflops" not in metrics


def test_every_trial_is_a_fresh_pinned_process_with_the_same_inputs(cases, project):
    calls = notes(project, "calls")
    pids = dict.fromkeys(call["pid"] for call in calls)
    trials = [[call["first"] for call in calls if call["pid"] == pid] for pid in pids]
    # The first call, one for its memory, one to warm up, and the timed ones. Checks follow.
    assert [trial[:12] for trial in trials] == [[calls[0]["first"]] * 12] * 3
    assert {(call["cores"], call["threads"]) for call in calls} == {(1, 1)}


def test_a_neighbour_on_the_core_is_a_finding(cases):
    assert [finding["kind"] for finding in cases["crowded"]["findings"]] == ["busy_machine"]


def test_the_reference_runs_once_for_each_set_of_values_in_higher_precision(cases, project):
    assert [note["dtype"] for note in notes(project, "reference")] == ["torch.float64"] * 2


def test_a_compile_is_cold_once_and_then_cached(cases, project):
    compiles, metrics = notes(project, "compiles"), cases["jit"]["metrics"]
    assert [note["cached"] for note in compiles] == [False, True, True]
    assert metrics["compile_s"] == pytest.approx(compiles[0]["took"], rel=0.1)
    assert 0.05 <= metrics["compile_cached_s"] < metrics["compile_s"]


def test_each_candidate_is_given_its_parameters(cases):
    statuses = [cases[f"scaled:alpha={alpha}"]["status"] for alpha in (0, 2, 3)]
    assert statuses == ["skipped", "ok", "wrong"]


def test_no_cached_time_is_claimed_without_a_cache(cases):
    assert "compile_cached_s" not in cases["jit_without_cache"]["metrics"]
    for variant, is_unknown in (("jit", False), ("jit_without_cache", True)):
        kinds = [finding["kind"] for finding in cases[variant]["findings"]]
        assert ("unknown_cache" in kinds) == is_unknown


@pytest.mark.parametrize(
    "variant", ["by_name", "by_index", "in_place_reference", "into_output", "dropout", "rough"]
)
def test_correct_variants(cases, variant):
    assert cases[variant]["status"] == "ok", cases[variant]["reason"]


@pytest.mark.parametrize(
    ("variant", "status", "cause"),
    [
        ("wrongly", "wrong", "differs from the reference"),
        ("wrongly_in_place", "wrong", "differs from the reference"),
        ("undeclared", "wrong", "`mutates`"),
        ("dropout_unchecked", "wrong", "differs from the reference"),
        ("rough_with_dropout", "wrong", "differs from the reference"),
        ("right_once", "wrong", "differs from the reference"),
        ("returns_nothing", "wrong", "0 outputs"),
        ("jit_fails", "compile_error", "unsupported tile"),
        ("misnamed", "crashed", "'z'"),
        ("misspelt", "crashed", "Did you mean 'accumulate'?"),
        ("two_devices", "skipped", "2 devices"),
    ],
)
def test_variants_that_get_no_numbers(cases, variant, status, cause):
    assert (cases[variant]["status"], cases[variant]["metrics"]) == (status, {})
    assert cause in cases[variant]["reason"]
