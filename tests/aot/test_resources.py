"""Reading the output of cuobjdump, ptxas and MLIR."""

import pytest

from orchestrator_backends._wire import CaseError

pytest.importorskip("triton")

from orchestrator_backends.nvidia._aot_blame import from_diagnostics
from orchestrator_backends.nvidia._aot_resources import Resources, parse

USAGE = """Resource usage:
 Common:
  GLOBAL:0
 Function helper:
  REG:0 STACK:0 SHARED:0 LOCAL:0
 Function kernel:
  REG:255 STACK:312 SHARED:1024 LOCAL:0 CONSTANT[0]:568 TEXTURE:0 SURFACE:0 SAMPLER:0
"""


@pytest.mark.parametrize(
    ("log", "spill_bytes"),
    [
        ("312 bytes stack frame, 620 bytes spill stores, 620 bytes spill loads", 312),
        ("312 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads", 0),
        ("", 312),
    ],
)
def test_a_stack_frame_is_a_spill_unless_ptxas_says_otherwise(log, spill_bytes):
    assert parse("kernel", USAGE, log) == Resources(255, 312, spill_bytes)


def test_output_without_figures_is_an_error_and_not_zero():
    with pytest.raises(CaseError, match=r"no figures for kernel: .*Invalid fatbin") as error:
        parse("kernel", "cuobjdump fatal : Invalid fatbin header", "")
    assert error.value.status == "profiler_error"


def test_a_diagnostic_of_mlir_is_given_its_source_line(tmp_path):
    (tmp_path / "k.py").write_text("first\n    second = tl.dot(a, b)\n")
    text = f"noise\n{tmp_path}/k.py:2:13: error: failed to legalize operation\nmore"
    assert from_diagnostics(text) == "k.py:2: second = tl.dot(a, b)\nfailed to legalize operation"
    assert from_diagnostics("noise") is None
