"""The script's other devices: real XLA and the stand-in Neuron SDK. tests/aot has Triton."""

from pathlib import Path

import pytest

from orchestrator._inspection import inspect_file
from tests.neuron._sdk import add_sdk
from tests.repro.conftest import text_of
from tests.support import QUICK, orchestrate

pytestmark = pytest.mark.slow

# No sweep has it, and no config lists its shape.
LORA = "lora/unmerged/alpha=8,d=32,dropout=0.1,dtype=float32,n=16,r=8"


def bundle_of(folder, case, *words, env=None):
    done = orchestrate(folder, "repro", case, *QUICK, *words, "--json", env=env)
    assert done.code == 0, done.err + text_of(folder)[-3000:]
    assert (done.json["id"].partition("@")[0], done.json["reproduced"]) == (case, True)
    return done.json, Path(done.json["bundle"], "logs", "repro.txt").read_text()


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
