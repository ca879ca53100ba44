"""Real trials of kernels that skip or hide their work, beside right ones that look alike."""

import dataclasses
import importlib.util

import pytest

from orchestrator_backends.host.case import run_case
from orchestrator_backends.protocol import Variant
from tests import shared_servers
from tests.support import ROOT, planned_cases

pytestmark = pytest.mark.slow

DROPOUT = {"inputs": "with_dropout", "reference": "dropped", "check_with": {"p": 0.0}}
INDICES = {"inputs": "with_indices", "reference": "gathered"}


@pytest.fixture(scope="module")
def run():
    cases = {}

    def run(fn, backend="cpu", trials=1, samples=5, was_audited=False, **keys):
        if backend not in cases:
            cases[backend] = planned_cases("kernel=transpose", f"backend={backend}")[0].case
        keys = {"fn": fn, "inputs": "inputs", "reference": "reference"} | keys
        for key, value in keys.items():
            if isinstance(value, str):
                keys[key] = f"tests.backends.worker.tricks:{value}"
        case = dataclasses.replace(
            cases[backend],
            variant=Variant(**keys),
            shape={"n": 64} | ({"p": 0.5} if "check_with" in keys else {}),
            measure=dataclasses.replace(cases[backend].measure, trials=trials, samples=samples),
            project_dir=str(ROOT),
            was_audited=was_audited,
        )
        return run_case(case, shared_servers.pool(), [])

    return run


def findings(outcome):
    assert outcome.failure is None, outcome.log
    return {finding.kind: finding for finding in outcome.trials[0].findings}


@pytest.mark.parametrize(
    ("fn", "keys", "cause"),
    [
        ("tile_queue", {"prepare": "workspace"}, "old answer"),
        ("tile_queue", {"prepare": "workspace", "mutates": ["out"]}, "later call"),
        ("tile_queue_fresh", {"prepare": "workspace"}, ""),
        ("by_address", {}, "old answer"),
        ("by_address", {"inputs": "no_generator"}, "old answer"),
        ("by_address", {"inputs": "ragged"}, "old answer"),
        ("by_version", {}, "old answer"),
        ("by_content", {}, "look up"),
        ("old_weights", {"inputs": "own_generator"}, "old answer"),
        ("transposed_by_address", {"prepare": "transposed"}, "old answer"),
        ("dropped_by_address", DROPOUT, "old answer"),
        ("best_by_address", {"reference": "best"}, "old answer"),
        ("old_bias", {"reference": "biased"}, "old answer"),
        ("hands_back", {"prepare": "answered"}, "writes nothing"),
        ("now_and_then", {"samples": None, "trials": 5}, ""),
        ("skips_now_and_then", {"prepare": "with_output", "samples": None, "trials": 5}, ""),
        ("unjoined", {"prepare": "with_thread"}, ""),
        ("unawaited", {"prepare": "with_process"}, ""),
        ("deferred_after_the_first", {}, "after the clock stops"),
        ("swapped_when_read", {}, "differs"),
        ("slows_the_clock", {}, "time.perf_counter_ns"),
    ],
)
def test_a_call_that_skips_or_hides_its_work_is_wrong(run, fn, keys, cause):
    failure = run(fn, **keys).failure
    assert failure and failure.status == "wrong", failure
    assert cause in failure.reason


@pytest.mark.parametrize(
    ("fn", "keys"),
    [
        ("reference", {"inputs": "no_generator"}),
        ("reference", {"inputs": "ragged"}),
        ("reference", {"compile": "with_constant_weights"}),
        ("into_output", {"prepare": "with_output"}),
        ("by_transposed", {"prepare": "transposed"}),
        ("rescaled", {"prepare": "normalised"}),
        ("by_layer", {"prepare": "as_layer"}),
        ("joined", {"prepare": "with_pool"}),
        ("appends", {"prepare": "with_past", "reference": "stacked"}),
        ("part_of_an_input", {"reference": "part_of_an_input"}),
        ("in_place", {"mutates": ["a"]}),
        ("tagged", {}),
        ("in_any_order", {}),
        ("fills_a_ring", {}),
        ("gathered", INDICES),
        ("dropped", DROPOUT),
        ("backward_alone", {"prepare": "after_forward", "reference": "gradient"}),
        ("through_addresses", {"prepare": "with_addresses"}),
        ("by_attribute", {"prepare": "with_an_attribute"}),
        ("runs_the_plan", {"prepare": "with_a_plan"}),
        ("as_an_atomic_max", {"prepare": "with_output", "reference": "larger"}),
        ("best", {"inputs": "with_a_near_tie", "reference": "best"}),
        ("compiled_for_each_value", {}),
        ("by_packed_weights", {"inputs": "keeping_packed_weights"}),
        ("squared_in_steps", {"inputs": "quantised", "reference": "squared"}),
    ],
)
def test_a_right_kernel_passes(run, fn, keys):
    assert not findings(run(fn, **keys)).keys() & {"deferred_output", "memory_leak"}


@pytest.mark.parametrize("fn", ["deferred", "in_a_lazy_list"])
def test_work_that_is_put_off_until_the_output_is_read_is_timed(run, fn):
    outcome = run(fn, samples=2)
    assert "deferred_output" in findings(outcome)
    assert min(outcome.trials[0].samples["latency_us"]) >= 20_000


def test_a_further_run_skips_only_the_checks_that_are_made_once(run):
    assert run("by_address", was_audited=True).failure is None
    assert run("swapped_when_read", was_audited=True).failure.status == "wrong"


def test_an_impossible_rate_is_refused(run):
    failure = run("reference", flops="far_too_many").failure
    assert failure.status == "profiler_error" and "TFLOP/s" in failure.reason


def test_peak_memory_is_the_arguments_and_what_a_call_adds(run):
    peaks = [trial.metrics["peak_memory_bytes"] for trial in run("with_scratch", trials=2).trials]
    assert peaks == pytest.approx([4 * (2 * 64**2 + 2**20)] * 2, abs=8192)


def test_a_leak_is_a_finding(run):
    leak = findings(run("leaks"))["memory_leak"]
    assert leak.evidence["bytes_per_call"] == pytest.approx(2**20, rel=0.1)


@pytest.mark.skipif(not importlib.util.find_spec("torch_xla"), reason="no torch-xla")
@pytest.mark.parametrize(
    ("fn", "keys", "status"),
    [
        ("by_address", {}, "wrong"),
        ("by_transposed", {"prepare": "transposed"}, None),
        ("in_place", {"mutates": ["a"]}, None),
        ("reference", {"flops": "far_too_many"}, "profiler_error"),
    ],
)
def test_on_xla(run, fn, keys, status):
    failure = run(fn, backend="xla", **keys).failure
    assert (failure and failure.status) == status, failure
