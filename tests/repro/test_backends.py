"""The script's other devices: real Inductor, Triton and XLA, and the stand-in Neuron SDKs."""

from pathlib import Path

import pytest

from orchestrator._inspection import inspect_file
from tests.neuron._sdk import add_sdk
from tests.repro.conftest import text_of
from tests.support import QUICK, orchestrate, write_kernel

pytestmark = pytest.mark.slow

SOURCE = """
    import torch, triton, triton.language as tl

    def inputs(n):
        return torch.randn(n)

    def reference(x):
        return 2 * x

    @triton.jit
    def scale(x, out, FACTOR: tl.constexpr, N: tl.constexpr):
        places = tl.arange(0, N)
        tl.store(out + places, tl.load(x + places) * FACTOR)

    def launch(x, factor=3, extra=0):
        assert x.is_cuda
        out = torch.empty(x.shape, device="cuda")
        scale[(1,)](x, out, factor, len(x) + extra)
        return out

    def odd_range(x):
        return launch(x, 2, 1)
"""
YAML = """
    variants:
      wrong: {fn: launch}
      odd_range: {fn: odd_range}
    shapes: {default: [{n: 64}]}
"""
LORA = "lora/unmerged/alpha=8,d=32,dropout=0.1,dtype=float32,n=16,r=8"


def bundle_of(folder, case, *words, env=None):
    done = orchestrate(folder, "repro", case, *QUICK, *words, "--json", env=env)
    assert done.code == 0, done.err + text_of(folder)[-3000:]
    assert done.json["reproduced"] is True
    return done.json, Path(done.json["bundle"], "logs", "repro.txt").read_text()


@pytest.mark.parametrize(
    ("variant", "status", "shown"),
    [("odd_range", "compile_error", "must be a power of 2"), ("wrong", "wrong", "WRONG: ")],
)
def test_a_triton_failure_shows_without_a_gpu(tmp_path, variant, status, shown):
    pytest.importorskip("triton")
    write_kernel(tmp_path, "scale", SOURCE, YAML)
    made, output = bundle_of(tmp_path, f"scale/{variant}/n=64/cuda_aot@sm_90")
    assert made["status"] == status
    assert shown in output


def test_a_bundled_kernel_on_xla_comes_with_its_profile_and_without_our_package(tmp_path):
    pytest.importorskip("torch_xla")
    made, output = bundle_of(tmp_path, f"{LORA}/xla")
    assert "steady call" in output
    assert {"project/bundled/kernels/lora.py", "artifacts/compile-profile.json"} <= {*made["files"]}
    assert "orchestrator" not in Path(made["bundle"], "repro.py").read_text()


def test_a_neuron_script_has_the_compilers_flags_and_its_profile_names_the_wait(tmp_path):
    pytest.importorskip("torch_xla")
    (tmp_path / "sdk").mkdir()
    (tmp_path / "project").mkdir()
    env = add_sdk(tmp_path / "sdk", "xla")
    words = ["backend.compiler_flags=-O2", "backend.env.PJRT_DEVICE=CPU"]
    made, _ = bundle_of(tmp_path / "project", f"{LORA}/neuron", *words, env=env)
    script = Path(made["bundle"], "repro.py").read_text()
    assert made["status"] == "ok"
    assert "--auto-cast=none -O2" in script
    assert "artifacts/log-neuron-cc.txt" in made["files"]
    profile = inspect_file(Path(made["bundle"], "artifacts", "compile-profile.json"))
    assert {"waiting for neuronx-cc", "XLA"} <= {
        row["name"] for row in profile.tables["stages"].rows
    }
