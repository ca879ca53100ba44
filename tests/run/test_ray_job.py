"""Nights submitted by `ray job submit`, to a real Jobs server on loopback."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.store.folders import sweep_folders
from orchestrator.store.reading import read_sweep
from tests.ports import free_port
from tests.run.cluster import Node, ray_cluster
from tests.support import environment, write_kernel
from tests.workflows.repository import COARSE, commit

pytestmark = [pytest.mark.slow, pytest.mark.deployment]

SOURCE = """
    import json, os, time
    import torch

    def inputs(n):
        with open({seen!r}, "a") as seen:
            print(json.dumps(dict(os.environ)), file=seen)
        return (torch.zeros(n),)

    def reference(x):
        return x + 1

    def naps(x):
        time.sleep({seconds})
        return x + 1
"""
CONFIG = "variants: {naps: {fn: naps}}\nshapes: {default: {n: 4}}"
SWEEP = ("+kernel=k", "backend=cpu", "tracking=off", "bisect=false")
SWEEP += ("measure.trials=2", "measure.samples=6")
SECRETS = {"ALERTS": "https://hooks.example/T0/s3cr3t", "MLFLOW_TRACKING_TOKEN": "t0k3n-of-the-job"}
WITH_GIT = {"RAY_OVERRIDE_RUNTIME_ENV_DEFAULT_EXCLUDES": ".venv,venv,__pycache__"}


def test_a_slowdown_between_two_submitted_nightlies_exits_1(tmp_path):
    pytest.importorskip("aiohttp_cors", reason="the Jobs server needs ray[default]")
    project, seen, port = tmp_path / "project", tmp_path / "seen", free_port()
    # As Ray did by default before 2.56.
    env = {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1"}
    env["PYTHONPATH"] = environment(project).get("PYTHONPATH", "")
    env["ORCHESTRATOR_HOME"] = ""
    with ray_cluster({}, head=Node(cpus=1, neuron_cores=["7"], env=env, jobs_port=port)) as cluster:

        def submit(seconds, *words, is_nightly=True):
            write_kernel(project, "k", SOURCE.format(seen=str(seen), seconds=seconds), CONFIG)
            if is_nightly:
                commit(project)
            variables = json.dumps({"env_vars": SECRETS | {"TORCHINDUCTOR_MAX_AUTOTUNE": "0"}})
            done = subprocess.run(
                [
                    *(Path(sys.executable).with_name("ray"), "job", "submit"),
                    *(f"--address=http://127.0.0.1:{port}", "--working-dir=."),
                    *(f"--runtime-env-json={variables}", "--"),
                    *(sys.executable, "-m", "orchestrator", "sweep", *SWEEP, *COARSE, *words),
                ],
                cwd=project,
                env=environment(project, cluster.private | (WITH_GIT if is_nightly else {})),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                timeout=900,
            )
            shutil.rmtree(next(cluster.folder.glob("session_2*/*/working_dir_files/*/conf")).parent)
            assert seen.exists(), done.stdout
            kernels = [json.loads(line) for line in seen.read_text().splitlines()]
            seen.unlink()
            for secret in (*SECRETS.values(), cluster.env["RAY_AUTH_TOKEN"]):
                assert secret not in json.dumps(kernels)
            return done, kernels[0]

        first, kernels_env = submit(0.004)
        assert first.returncode == 0, first.stdout
        assert kernels_env["TORCHINDUCTOR_MAX_AUTOTUNE"] == "0"
        experiment, kernels_env = submit(0.001, "cluster=ray", is_nightly=False)
        assert experiment.returncode == 0, experiment.stdout
        assert "RAY_OVERRIDE_RUNTIME_ENV_DEFAULT_EXCLUDES=.venv" in experiment.stdout
        assert kernels_env["NEURON_RT_VISIBLE_CORES"] == "7"
        second, _ = submit(0.016)
        assert second.returncode == 1 and "with exit code 1," in second.stdout, second.stdout
        sweeps = [read_sweep(folder) for folder in sweep_folders(cluster.folder / ".orchestrator")]
    assert [sweep.environment["cluster"] for sweep in sweeps] == ["local", "ray", "local"]
    (row,) = [row for row in sweeps[2].judgement.comparisons if row.metric == "latency_us"]
    assert (row.verdict, row.method, row.base_sweep) == ("slower", "paired", sweeps[0].sweep_id)
    assert not (project / ".orchestrator").exists()
