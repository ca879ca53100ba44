"""One whole sweep through Ray, on real torch-xla and stand-ins for AWS's tools and modules."""

import importlib.util
import textwrap
import zlib
from pathlib import Path

import pytest
import torch

from tests.backends.neuron.sdk import add_sdk, journal
from tests.backends.neuron.standins import tools
from tests.support import orchestrate, write_kernel

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("torch_xla"), reason="needs torch-xla"),
]

SOURCE = """
    import neuronxcc.nki
    import nki
    import nki.isa as nisa
    import nki.language as nl
    import torch
    import torch_xla

    def inputs(n, dropout, dtype):
        return torch.randn(4, n).to(dtype), torch.randn(n, 6).to(dtype), dropout

    def reference(x, y, dropout):
        return x @ y

    def plain(x, y, dropout):
        return x @ y

    def doubled(x, y, dropout):
        return x * 2, y, dropout

    def halved_dropout(x, y, dropout):
        return torch.nn.functional.dropout(x, dropout) @ y * 0.5

    def four_launches(x, y, out):
        total = x @ y
        for _ in range(2):
            torch_xla.sync()
            total = -total
        torch_xla.sync()
        out.copy_(total + 1 - 1)

    def with_output(x, y, dropout):
        return x, y, torch.zeros(4, 6).to(x.device)

    def unlowered(x, y, dropout):
        return x @ y + 0 * torch.histc(x).sum()

    def on_host(x, y, dropout):
        return (x.cpu() @ y.cpu()).to(x.device) + 0 * x.sum()

    def transposed(x, y, dropout):
        return x.T.contiguous(), y

    @nki.jit
    def bare(x_t, y):
        left = nl.ndarray(x_t.shape, x_t.dtype, nl.sbuf)
        right = nl.ndarray(y.shape, y.dtype, nl.sbuf)
        total = nl.ndarray((4, 6), nl.float32, nl.psum)
        result = nl.ndarray((4, 6), y.dtype, nl.sbuf)
        out = nl.ndarray((4, 6), y.dtype, nl.shared_hbm)
        nisa.dma_copy(left, x_t)
        nisa.dma_copy(right, y)
        nisa.nc_matmul(total, left, right)
        nisa.tensor_copy(result, total)
        nisa.dma_copy(out, result)
        return out

    @neuronxcc.nki.jit
    def legacy(x_t, y):
        return x_t.T @ y

    @neuronxcc.nki.jit
    def legacy_wrong(x_t, y):
        return -x_t.T @ y

    def through_dynamo(*arguments):
        return torch.compile(plain, backend="openxla")
"""
# Variant -> its n and the rest of its config.
VARIANTS = {
    "plain": (tools.SLOW_LOAD, "fn: plain"),
    "prepared": (9, "fn: halved_dropout, prepare: doubled, check_with: {dropout: 0.0}"),
    "four_launches": (10, "fn: four_launches, prepare: with_output, mutates: [out]"),
    "compiled": (11, "fn: plain, compile: through_dynamo, cache_env: [TORCHINDUCTOR_CACHE_DIR]"),
    "backward": (20, "fn: plain, modes: backward"),
    "unlowered": (12, "fn: unlowered"),
    "on_host": (12, "fn: on_host"),
    "bare": (14, "fn: bare, prepare: transposed"),
    "legacy": (16, "fn: legacy, prepare: transposed"),
    "legacy_wrong": (18, "fn: legacy_wrong, prepare: transposed"),
    "crash": (tools.COMPILER_CRASHES, "fn: bare, prepare: transposed"),
    "printed": (tools.CAUSE_ONLY_PRINTED, "fn: plain"),
    "abort": (tools.COMPILER_CRASH_ABORTS, "fn: plain"),
    "flaky": (tools.COMPILER_CRASHES_ONCE, "fn: plain"),
    "capture_fails": (tools.CAPTURE_FAILS, "fn: plain"),
    "always_busy": (tools.CAPTURE_ALWAYS_BUSY, "fn: plain"),
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return tmp_path_factory.mktemp("neuron")


@pytest.fixture(scope="module")
def sweep(project):
    for name, (n, config) in VARIANTS.items():
        shape = f"{{n: {n}, dropout: 0.5, dtype: float32}}"
        yaml = f"module: cases\nvariants: {{{name}: {{{config}}}}}\nshapes: {{default: [{shape}]}}"
        write_kernel(project, f"k_{name}", "", f"{yaml}\nrequires_grad: [x, y]")
    (project / "cases.py").write_text(textwrap.dedent(SOURCE))
    kernels = ",".join(f"k_{name}" for name in VARIANTS)
    return orchestrate(
        project,
        *("sweep", f"kernel={kernels}", "backend=neuron", "tracking=off", "--json"),
        *("measure.trials=2", "measure.samples=2", "backend.compiler_flags=-O1"),
        "backend.env.PJRT_DEVICE=CPU",
        env=add_sdk(project, "xla") | {"STANDIN_BUSY_ONCE": "1"},
    )


@pytest.fixture(scope="module")
def cases(sweep):
    return sweep.by_variant


def findings(case):
    return {finding["kind"]: finding for finding in case["findings"]}


def artifacts(case):
    return {Path(path).name: Path(path) for path in case["artifacts"]}


def events(project, tool, variant):
    n = VARIANTS[variant][0]
    return [event for event in journal(project, tool) if tools.has_dimension(event["inputs"], n)]


def seeded_inputs(variant):
    torch.manual_seed(0)
    n = VARIANTS[variant][0]
    return torch.randn(4, n), torch.randn(n, 6)


def checksum(tensor):
    return zlib.crc32(tensor.contiguous().numpy().tobytes())


@pytest.mark.parametrize("variant", ["plain", "prepared", "compiled", "backward", "bare", "legacy"])
def test_latency_is_of_later_executions_and_start_up_of_the_first(cases, variant):
    case = cases[variant]
    assert case["status"] == "ok", case["reason"]
    assert case["id"].endswith("/neuron@trn2")
    metrics = case["metrics"]
    assert metrics["latency_us"] == 15.15
    assert metrics["startup_us"] == pytest.approx(2360 - 15.15)
    assert (metrics["startup_gap_us"], metrics["false_dependencies"]) == (770, 15)
    assert metrics["wall_us"] > 0
    assert [len(trial["samples"]["latency_us"]) for trial in case["trials"]] == [2, 2]
    expected = {"startup_gap", "false_dependency"}
    # `compile: true` would avoid this finding, at the price of importing torch-xla again.
    assert findings(case).keys() == expected | (
        {"cold_compiler"} if variant == "compiled" else set()
    )
    assert findings(case)["startup_gap"]["evidence"]["first_only"] is True


def test_the_capture_gets_the_real_inputs(cases, project):
    x, y = seeded_inputs("plain")
    captures = events(project, "neuron-explorer", "plain")
    assert [capture["executions"] for capture in captures] == [3, 3]
    for capture in captures:
        assert sorted(capture["checksums"].values()) == sorted([checksum(x), checksum(y)])


def test_only_the_timed_graph_is_captured(cases, project):
    x, _ = seeded_inputs("prepared")
    assert len(events(project, "neuronx-cc", "prepared")) == 3  # prepare, the call and the check
    captures = events(project, "neuron-explorer", "prepared")
    assert len(captures) == 2  # one for each trial
    for capture in captures:
        assert capture["checksums"].keys() == capture["inputs"].keys()
        assert checksum(x * 2) in capture["checksums"].values()
        assert "s64" in [tensor["dtype"] for tensor in capture["inputs"].values()]  # dropout's seed


def test_several_neffs_add_up_and_each_starts_once(cases):
    case = cases["four_launches"]
    assert case["status"] == "ok", case["reason"]
    assert case["trials"][0]["details"]["neffs"] == 3
    assert case["metrics"]["latency_us"] == pytest.approx(4 * 15.15)
    assert case["metrics"]["startup_us"] == pytest.approx(3 * (2360 - 15.15))


def test_compiles_once_in_private_and_reports_phases(cases, project):
    (compiled,) = events(project, "neuronx-cc", "plain")
    assert {"--target=trn2", "--logical-nc-config=2", "-O1"} <= set(compiled["arguments"])
    assert not Path(compiled["cwd"]).exists()
    assert all(Path(cache).parent in Path(compiled["cwd"]).parents for cache in compiled["caches"])
    assert not list(project.glob("log-neuron-cc*"))
    cold, warm = (trial["metrics"] for trial in cases["plain"]["trials"])
    assert (cold["compile.frontend_s"], cold["compile.walrus_driver_s"]) == (3, 2)
    assert "compile_s" in cold and "compile_s" not in warm and "compile_cached_s" in warm


def test_loading_the_neff_is_not_compile_time(cases):
    for trial in cases["plain"]["trials"]:
        assert trial["details"]["first_call_us"] >= tools.LOAD_S * 1e6


def test_records_flags_and_versions_and_keeps_files(cases):
    expected = {
        "device": "trn2 lnc2",
        "timer": "neuron_profile",
        "neuron_path": "xla",
        "compiler_flags": "--target=trn2 --logical-nc-config=2 --auto-cast=none -O1",
        "neuron_compiler": "2.26.6360.0",
        "islpy": "2026.1",
        "neuron_runtime": "2.30.51 (faafe)",
        "neuron_driver": "2.26.0",
        "neuron_profiler": "neuron-explorer 2.31.13.0",
    }
    assert expected.items() <= cases["plain"]["environment"].items()
    kept = {"kernel.neff", "profile.ntff", "profile_exec_2.json", "log-neuron-cc.txt"}
    assert kept <= artifacts(cases["plain"]).keys()


@pytest.mark.parametrize(
    ("variant", "cause"), [("unlowered", "aten::histc"), ("on_host", "copies tensors to the host")]
)
def test_a_cpu_fallback_fails(cases, variant, cause):
    case = cases[variant]
    assert (case["status"], case["metrics"]) == ("crashed", {})
    assert case["reason"].startswith("CPU fallback") and cause in case["reason"]


def test_a_compiler_crash_leads_with_the_cause_from_one_verbose_rerun(cases, project, sweep):
    case = cases["crash"]
    assert (case["status"], sweep.code) == ("compile_error", 1)
    assert case["reason"].startswith("No existing axis k2")
    assert "I-33 comes from lora.py:42" in case["reason"] and "[F134]" in case["reason"]
    assert "No existing axis" in artifacts(case)["log-neuron-cc-verbose.txt"].read_text()
    assert "No existing axis" not in artifacts(case)["log-neuron-cc.txt"].read_text()
    compiles = events(project, "neuronx-cc", "crash")
    assert ["--verbose=debug" in event["arguments"] for event in compiles] == [False, True]
    assert findings(case).keys() == {"compile_failure", "simulator_passes"}


def test_a_process_that_dies_with_the_compiler_gets_the_same_diagnosis(cases):
    assert cases["abort"]["status"] == "crashed"
    assert cases["abort"]["reason"].startswith("No existing axis k2")
    assert findings(cases["abort"]).keys() == {"compile_failure"}


def test_a_cause_that_the_compiler_only_prints_leads_the_reason(cases):
    case = cases["printed"]
    assert case["status"] == "compile_error"
    assert case["reason"].startswith("Simplifier error") and "islpy 2026.2" in case["reason"]
    assert "islpy==2026.1" in findings(case)["compile_failure"]["next_step"]
    assert "is_subset" in artifacts(case)["log-neuron-cc-verbose-output.txt"].read_text()


def test_a_crash_that_does_not_repeat_is_said_to_be_flaky(cases):
    assert cases["flaky"]["status"] == "compile_error"
    assert findings(cases["flaky"]).keys() == {"compile_failure", "flaky_compile"}


def test_the_simulator_does_not_blame_the_compiler_for_a_wrong_kernel(cases):
    assert cases["legacy_wrong"]["status"] == "wrong"
    assert findings(cases["legacy_wrong"]).keys() == {"simulator_fails"}


def test_busy_cores_are_retried_and_then_lost(cases):
    case = cases["always_busy"]
    assert case["status"] == "lost" and "cores are busy" in case["reason"]
    retries = [retry for case in cases.values() for retry in case["retries"]]
    # One start of the runtime, then two captures. More would mean that a trial kept its core.
    assert len(retries) == 3 and all("Neuron Core(s) not available" in text for text in retries)


def test_a_failed_capture_is_the_profilers_fault(cases):
    case = cases["capture_fails"]
    assert (case["status"], case["metrics"], case["retries"]) == ("profiler_error", {}, [])
    assert "failed to start the profile" in case["reason"]
    assert "kernel.neff" in artifacts(case)
