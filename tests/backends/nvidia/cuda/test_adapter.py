"""The whole adapter, in real trials, over the scripted stand-in."""

import dataclasses
import gzip
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator_backends.host.devices import find_devices
from orchestrator_backends.protocol import CaseError
from tests.backends.nvidia.cuda.cases import ROOT, Result, make_case
from tests.support import QUICK, orchestrate, write_kernel

pytestmark = pytest.mark.slow


@pytest.fixture
def run(pool):
    def run(
        fn, dtype="float16", adapter="tests.backends.nvidia.cuda.scripted:ScriptedAdapter", **keys
    ):
        keys["measure"] = {"samples": 5} | keys.get("measure", {})
        shape = {"n": 64, "dtype": dtype}
        module = "tests.backends.nvidia.cuda.scripted_kernels"
        case = make_case(module, fn, shape, python=sys.executable, adapter=adapter, **keys)
        return Result(case, pool, ["GPU-scripted"])

    return run


def test_a_trial_reports_device_time_without_the_flush_or_the_gaps(run):
    named = {"main": "gemm", "split_k": "?reduce"}
    result = run(
        "two_kernels",
        flops="flops",
        bytes_moved="bytes_moved",
        device_kernels=named,
        measure={"trials": 2},
    ).ok()
    assert result.outcome.trials[0].samples["latency_us"] == [40] * 5
    assert len(result.outcome.trials[0].samples["wall_us"]) == 5
    metrics = result.metrics
    assert [name for name in metrics if name.startswith("kernel.")] == ["kernel.main_us"]
    assert (metrics["kernel.main_us"], metrics["kernel_count"], metrics["registers"]) == (30, 2, 32)
    assert metrics["peak_flops_share"] == pytest.approx(100 / 989)
    assert metrics["peak_bandwidth_share"] == pytest.approx(0.5)
    assert "startup_us" in metrics
    assert not metrics.keys() & {"spill_bytes", "compile_s", "autotune_s", "sm_clock_mhz"}
    assert [trial.get("startup_gap_us") for trial in result.trials] == [25, None]
    assert result.findings["timer_disagreement"].evidence == {"latency_us": 40, "event_us": 67}
    assert (result.environment["timer"], result.environment["cache"]) == ("profiler_busy", "cold")
    assert b"epilogue" in gzip.decompress(result.outcome.artifacts["cuda-trace.json.gz"])


@pytest.mark.parametrize(("graphs", "gaps_us"), [(False, 0), (True, 1)])
def test_a_profile_has_the_timed_kernels_without_the_flush(pool, graphs, gaps_us):
    case = make_case(
        "tests.backends.nvidia.cuda.scripted_kernels",
        "two_kernels",
        {"n": 64, "dtype": "float16"},
        python=sys.executable,
        adapter="tests.backends.nvidia.cuda.scripted:ScriptedAdapter",
        options={"graphs": graphs},
        measure={"samples": 5},
    )
    case = dataclasses.replace(case, profiled_metric="latency_us")
    outcome = Result(dataclasses.replace(case, base=case), pool, ["GPU-scripted"]).ok().outcome
    for side in (outcome, outcome.base):
        profile = side.trials[0].operators[-1]
        assert sorted(profile.times_us.values()) == [10, 30]
        assert (profile.total_us, profile.outside_us) == (40 + gaps_us, gaps_us)


def test_adaptive_sampling_needs_one_capture_for_a_steady_kernel(run):
    rules = {"samples": None, "min_sampling_s": 0, "min_warmup_s": 0.01, "max_warmup_s": 0.05}
    result = run("back_to_back", measure=rules, options={"cache": "warm"}).ok()
    assert result.outcome.trials[0].samples["latency_us"] == [40] * 100
    assert (result.details["stopped"], result.environment["cache"]) == ("precise", "warm")
    assert list(result.findings) == ["not_monitored"]
    trace = gzip.decompress(result.outcome.artifacts["cuda-trace.json.gz"])
    assert b'"fill"' not in trace
    assert trace.count(b'"gemm"') > 100  # the others are the lead-in


def test_graphs_are_timed_by_span_in_a_series_of_their_own(run):
    result = run("back_to_back", options={"graphs": True}).ok()
    assert (result.metrics["latency_us"], result.metrics["busy_us"]) == (41, 40)
    assert result.metrics["kernel_count"] == 2  # without the one that seeds the generator
    assert result.environment["timer"] == "profiler_graph_span"


@pytest.mark.parametrize(
    ("mode", "graphs", "latency_us"),
    [("backward", False, 40), ("full", False, 540), ("backward", True, 41)],
)
def test_a_forward_pass_is_timed_in_full_and_not_in_backward(run, mode, graphs, latency_us):
    keys = {"mode": mode, "requires_grad": [0], "options": {"graphs": graphs}}
    metrics = run("WithBackward.apply", flops="flops", **keys).ok().metrics
    assert metrics["latency_us"] == latency_us
    assert "peak_flops_share" not in metrics  # its `flops` does not know the mode


def test_a_graph_that_does_not_write_its_output_is_wrong(run):
    result = run("missing_from_its_graph", options={"graphs": True})
    assert (result.status, result.outcome.failure.phase) == ("wrong", "check after timing")


def test_a_graph_leaves_the_gradients_that_its_call_does(run):
    keys = {"inputs": "trainable", "reference": "leaves_a_gradient", "options": {"graphs": True}}
    assert "unchecked_gradient" not in run("backward_pass", **keys).ok().findings


def test_the_copy_that_restores_an_argument_is_not_the_variants_memory(run):
    assert run("in_place", mutates=[0]).ok().metrics["peak_memory_bytes"] == 1_000_000 - 64 * 2


def test_flags_are_recorded_as_the_variant_left_them(run):
    assert run("with_tf32").ok().environment["tf32_matmul"] == "true"


@pytest.mark.parametrize(
    ("fn", "keys", "status", "words"),
    [
        ("on_the_host", {}, "profiler_error", "did no work on the GPU"),
        ("under_a_blind_profiler", {}, "profiler_error", "sentinel"),
        ("back_to_back", {"flops": "far_too_many"}, "profiler_error", "10000 TFLOP/s"),
        ("back_to_back", {"bytes_moved": "far_too_many"}, "profiler_error", "peak of 3350"),
        ("back_to_back", {"device_kernels": {"x": "softmax"}}, "profiler_error", "These ran: gemm"),
        ("back_to_back", {"min_arch": 100}, "skipped", "needs sm_100"),
        ("synchronises", {"options": {"graphs": True}}, "skipped", "stream is capturing"),
        ("out_of_memory", {}, "crashed", "out of memory on the GPU"),
    ],
)
def test_a_case_with_no_trustworthy_number_has_none(run, fn, keys, status, words):
    result = run(fn, **keys)
    assert (result.status, result.trials) == (status, [])
    assert words in result.reason


def test_bandwidth_is_not_refused_with_a_warm_cache(run):
    result = run("back_to_back", bytes_moved="far_too_many", options={"cache": "warm"}).ok()
    assert result.metrics["peak_bandwidth_share"] > 1


def test_a_sweep_shows_the_cards_settings_and_troubles(tmp_path, nvml_library):
    config = """
        module: tests.backends.nvidia.cuda.scripted_kernels
        variants: {gemm: {fn: back_to_back, device_kernels: {main: gemm}}}
        shapes: {default: [{n: 64, dtype: float16}]}
    """
    write_kernel(tmp_path, "scripted", "", config)
    found_first = {"LD_LIBRARY_PATH": str(Path(nvml_library()).parent), "PYTHONPATH": str(ROOT)}
    backend = (
        "backend=cuda",
        "backend.adapter=tests.backends.nvidia.cuda.scripted:ScriptedAdapter",
    )
    arguments = ("sweep", "+kernel=scripted", *backend, "backend.graphs=true", *QUICK, "--json")
    env = found_first | {"CUDA_VISIBLE_DEVICES": "0"}
    (case,) = orchestrate(tmp_path, *arguments, env=env).cases
    assert (case["status"], case["id"].rpartition("/")[2]) == ("ok", "cuda@h100"), case["reason"]
    assert (case["metrics"]["sm_clock_mhz"], case["metrics"]["kernel.main_us"]) == (1001, 30)
    kinds = {finding["kind"] for finding in case["findings"]}
    assert {"throttled", "gpu_shared"} <= kinds and "not_monitored" not in kinds
    expected = {"gpu_uuid": "GPU-0", "driver": "570.1", "power_limit_w": "700"}
    assert case["environment"].items() >= (expected | {"timer": "profiler_graph_span"}).items()


@pytest.mark.skipif(bool(find_devices("GPU").ids), reason="this machine has a GPU")
def test_the_real_adapter_gives_no_number_without_a_gpu(run):
    result = run("on_the_host", adapter=None)
    assert (result.status, result.trials) in [("lost", []), ("skipped", [])]
    assert "CUDA" in result.reason


@pytest.mark.parametrize("operators", [False, True])
def test_the_profile_asks_kineto_for_the_gpus_records(monkeypatch, operators):
    import torch

    from orchestrator_backends.nvidia.timing.device import new_profile

    kinds = torch.profiler.ProfilerActivity
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.autograd.profiler, "_supported_activities", lambda: {kinds.CUDA})
    wanted = {kinds.CUDA, kinds.CPU} if operators else {kinds.CUDA}
    assert new_profile(operators).kineto_activities == wanted


def test_the_fork_server_does_not_start_cuda_and_a_capture_does_not_import_the_compiler(tmp_path):
    program = """
import sys, torch
from unittest import mock

def preload(torch_compile):
    forbidden = mock.Mock(side_effect=SystemExit("the driver was started"))
    with (
        mock.patch.object(torch.cuda, "is_available", forbidden),
        mock.patch.multiple(
            torch._C, create=True, _cuda_getDeviceCount=forbidden, _cuda_init=forbidden
        ),
    ):
        from orchestrator_backends.nvidia.cuda import CudaAdapter

        CudaAdapter.preload(torch_compile)

preload(False)
from orchestrator_backends.nvidia.timing.device import new_profile, read_trace

assert not torch.cuda.is_initialized()
with new_profile(operators=True) as profile:
    torch.ones(3) + 1
profile.export_chrome_trace(sys.argv[1])
assert read_trace(sys.argv[1]).first_host_start is not None
assert "torch._dynamo" not in sys.modules
was_initialized = torch.cuda.is_initialized()
preload(True)
assert torch.cuda.is_initialized() == was_initialized
"""
    command = [sys.executable, "-c", program, tmp_path / "trace.json"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(("fn", "bursts"), [("two_kernels", 3), ("fits_only_alone", 0)])
def test_the_sides_of_an_ab_take_turns_if_both_fit(pool, fn, bursts):
    keys = {
        "adapter": "tests.backends.nvidia.cuda.scripted:ScriptedAdapter",
        "measure": {"samples": 30},
    }
    shape = {"n": 64, "dtype": "float16"}
    case = make_case(
        "tests.backends.nvidia.cuda.scripted_kernels", fn, shape, python=sys.executable, **keys
    )
    head = Result(dataclasses.replace(case, base=case), pool, ["GPU-scripted"]).ok().outcome
    for (trial,) in (head.trials, head.base.trials):
        assert trial.samples["latency_us"] == [40] * 30
        assert trial.pair.bursts.get("latency_us", []) == [40] * bursts


def test_a_torch_for_rocm_is_skipped_by_name(monkeypatch):
    from orchestrator_backends.nvidia.timing.device import Gpus

    monkeypatch.setattr("torch.version.hip", "6.4")
    with pytest.raises(CaseError, match="is for ROCm") as raised:
        Gpus()
    assert raised.value.status == "skipped"
