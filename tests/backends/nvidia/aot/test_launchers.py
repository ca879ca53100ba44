"""cuda_aot on a user's launchers."""

from pathlib import Path

import pytest

from orchestrator_backends.common import codec
from tests.backends.nvidia.aot import findings
from tests.support import write_kernel
from tests.workflows.repro.scripts import reproduce

pytest.importorskip("triton")
pytestmark = pytest.mark.slow

SOURCE = Path(__file__).with_name("launchers.py").read_text()
HABITS = [
    "plain",
    "asks_about_the_device",
    "uses_a_default_device",
    "reads_its_input",
    "indexes_with_a_result",
    "into_output",
    "noisy",
    "in_backward",
    "as_custom_operator",
    "has_a_stack_frame",
    "uses_pythons_operators",
    "makes_a_descriptor",
]
SKIPS = {
    "depends_on_a_result": "reads a tensor that scale may have written",
    "lists_a_result": "reads a tensor that scale may have written",
    "no_triton": "launches no Triton kernel",
    "needs_a_real_device": "only a real device has",
    "needs_the_real_driver": "set_printf_fifo_size of Triton's driver",
    "needs_blackwell": "needs sm_100 or newer, not sm_90",
    "compiled": "torch.compile needs a GPU",
}
FAULTS = {
    "wrong": ("wrong", "differs from the reference"),
    "drops_a_tile": ("wrong", "NaN in 232 of 1000"),
    "overruns": ("wrong", "writes 8 elements outside its tensors at launchers.py:"),
    "writes_its_input": ("wrong", "changed its input `x`"),
    "one_wrong_config": ("wrong", "with fussy [BLOCK=512,"),
    "depends_on_a_result_and_is_wrong": ("wrong", "differs from the reference"),
    "depends_on_a_result_and_raises": ("crashed", "no_such_method"),
    "depends_on_a_result_and_does_not_compile": ("compile_error", "tl.arange(0, 100)"),
    "raises": ("crashed", "is invalid for input of size 1000"),
    "forgets_the_device": ("crashed", "scale is given a CPU tensor"),
    "forgets_the_allocator": ("crashed", "triton.set_allocator"),
    "misspells_the_driver": ("crashed", "no 'get_curent_target'"),
    "relies_on_reset_to_zero": ("wrong", "reset_to_zero acts only in the call that tunes"),
    "grid_too_tall": ("crashed", "(1, 70000, 1)"),
    "too_much_shared_memory": ("compile_error", "of shared memory, and the GPU has 232448"),
}
UNCHECKED = {
    "inline_assembly": "it uses inline assembly (tl.inline_asm_elementwise), at launchers.py:",
    "reads_its_registers": "cannot run it: its launcher uses the compiled kernel",
    "multiplies_large_matrices": "flops are too many",
}
OTHERS = [
    "accumulates",
    "autotuned",
    "fits_only_past_the_limit",
    "spills",
    "reads_too_far",
    "does_not_compile",
    "bad_assembly",
    "profiled",
]
CACHED = ["plain", "spills", "autotuned"]  # only these need a second trial
SETTINGS = {
    "into_output": "fn: into_output, prepare: with_output, mutates: [out]",
    "noisy": "fn: noisy, check_with: {n: 500}",
    "multiplies_large_matrices": "fn: multiplies_large_matrices, flops: too_many_flops",
    "needs_blackwell": "fn: plain, min_arch: sm_100",
    "compiled": "fn: no_triton, compile: true",
    "profiled": "fn: autotuned",
}


@pytest.fixture(scope="module")
def ran(tmp_path_factory, run_cases):
    folder = tmp_path_factory.mktemp("launchers")
    names = [*HABITS, *SKIPS, *FAULTS, *UNCHECKED, *OTHERS]
    variants = "".join(
        f"  {name}: {{{SETTINGS.get(name, f'fn: {name}')}, backends: [cuda_aot]}}\n"
        for name in names
    )
    shapes = "shapes:\n  default: [{n: 1000, dtype: float32}]\n"
    write_kernel(folder, "launchers", SOURCE, f"variants:\n{variants}{shapes}")

    def run(chosen, *measure):
        options = ["backend.targets=[sm_90]", "backend.max_autotune_configs=3", *measure]
        return run_cases(folder, "kernel=launchers", f"variant={','.join(chosen)}", *options)

    ran = [
        *run(set(names) - {*CACHED, "profiled"}, "measure.trials=1"),
        *run(CACHED, "measure.trials=5"),
        *run(["profiled"], "measure.trials=1", "measure.profile_compile=true"),
    ]
    return {case.result.variant: case for case in ran}


@pytest.fixture(scope="module")
def cases(ran):
    return {name: codec.plain(case.result) for name, case in ran.items()}


def line_of(text):
    (number,) = [i for i, line in enumerate(SOURCE.splitlines(), 1) if text in line]
    return f"launchers.py:{number}: {SOURCE.splitlines()[number - 1].strip()}"


@pytest.mark.parametrize("name", HABITS)
def test_a_real_launcher_is_compiled_and_checked(cases, name):
    case = cases[name]
    assert (case["status"], findings(case)) == ("ok", {}), case["reason"]
    assert case["metrics"]["registers"] > 0
    assert case["metrics"]["spill_bytes"] == 0
    assert case["trials"][0]["details"]["checked"]


def test_compile_time_is_cold_and_cached_and_by_stage_and_there_is_no_latency(cases):
    metrics = cases["plain"]["metrics"]
    stages = {name: value for name, value in metrics.items() if name.startswith("compile.")}
    assert {f"compile.{stage}_s" for stage in ("ttir", "ttgir", "llir", "ptx", "cubin")} <= set(
        stages
    )
    assert sum(stages.values()) == pytest.approx(metrics["compile_s"])
    assert set(metrics) - set(stages) == {
        "compile_s",
        "compile_cached_s",
        "registers",
        "spill_bytes",
        "shared_memory_bytes",
    }


def test_a_compile_profile_has_tritons_own_stages(cases):
    stages = cases["profiled"]["details"]["compile_profile"]["stages"]
    assert {"Triton llir", "waiting for ptxas"} <= {stage["name"] for stage in stages}


def test_the_launcher_sees_the_target(cases):
    (kernel,) = cases["asks_about_the_device"]["trials"][0]["details"]["kernels"]
    assert kernel["num_warps"] == 2


def test_a_spill_is_found_by_cold_and_cached_trials_alike(cases):
    case = cases["spills"]
    cold, cached = (trial["metrics"]["spill_bytes"] for trial in case["trials"])
    assert case["status"] == "ok"
    assert cold == cached > 0
    assert f"hoard spills {cold:.0f} bytes" in findings(case)["register_spill"]["message"]


def test_autotune_configs_are_compiled_up_to_the_limit(cases):
    case = cases["autotuned"]
    assert findings(case).keys() == {"autotune_configs", "not_checked"}
    assert findings(case)["not_checked"]["message"].startswith("2 of its autotune configs")
    finding = findings(case)["autotune_configs"]
    assert "3 of fussy's 5 configs (1 unusable here)" in finding["message"]
    assert "max_autotune_configs (now 3)" in finding["next_step"]
    assert "BLOCK=2048," in finding["evidence"]["figures_for"]["registers"]
    cold, cached = (trial["details"]["kernels"] for trial in case["trials"])
    assert cold == cached
    assert case["metrics"]["registers"] == cold[1]["registers"] > cold[0]["registers"]


def test_atomics_into_zeros_are_right_after_tuning_too(cases):
    case = cases["accumulates"]
    assert (case["status"], list(findings(case))) == ("ok", ["autotune_configs"]), case["reason"]


def test_the_limit_does_not_fail_a_kernel_whose_later_configs_fit(cases):
    finding = findings(cases["fits_only_past_the_limit"])["autotune_configs"]
    assert "5 of fussy's 6 configs (4 unusable here)" in finding["message"]


@pytest.mark.parametrize("name", SKIPS)
def test_what_cannot_be_captured_is_skipped_with_the_reason(cases, name):
    assert cases[name]["status"] == "skipped", cases[name]["reason"]
    assert SKIPS[name] in cases[name]["reason"]
    assert not cases[name]["metrics"]


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_never_a_skip(cases, name):
    status, cause = FAULTS[name]
    assert cases[name]["status"] == status, cases[name]["reason"]
    assert cause in cases[name]["reason"]


@pytest.mark.parametrize("name", UNCHECKED)
def test_an_unchecked_output_is_said_to_be_so(cases, name):
    assert cases[name]["status"] == "ok", cases[name]["reason"]
    assert UNCHECKED[name] in findings(cases[name])["not_checked"]["message"]
    assert cases[name]["metrics"]["registers"] > 0


def test_a_stray_read_that_leaves_the_output_right_is_a_finding(cases):
    assert cases["reads_too_far"]["status"] == "ok"
    assert "24 elements" in findings(cases["reads_too_far"])["out_of_bounds_read"]["message"]


@pytest.mark.parametrize(
    ("name", "line", "cause"),
    [
        ("does_not_compile", "tl.arange(0, 100)", "power of 2"),
        ("bad_assembly", "tl.inline_asm_elementwise", "nonsense"),
    ],
)
def test_a_compile_error_shows_the_source_line(cases, name, line, cause):
    assert cases[name]["status"] == "compile_error"
    assert line_of(line) in cases[name]["reason"]
    assert cause in cases[name]["reason"]


@pytest.mark.parametrize(
    ("name", "shown"), [("does_not_compile", "must be a power of 2"), ("wrong", "WRONG: ")]
)
def test_a_bundles_script_shows_the_failure_without_a_gpu(ran, tmp_path, name, shown):
    assert shown in reproduce(ran[name], tmp_path)
