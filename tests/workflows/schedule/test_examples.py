"""The files in examples/, and the commands that docs/deployment.md gives for them."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from orchestrator.config.load import load_config
from tests.support import ROOT, command, environment, write_kernel
from tests.workflows.schedule.test_formats import needs_systemd, verify

EXAMPLES = ROOT / "examples"
CLUSTER = yaml.safe_load((EXAMPLES / "ray-cluster.yaml").read_text())
WORKFLOW = yaml.safe_load((EXAMPLES / "github-actions.yaml").read_text())
SCRIPTS = [step for step in WORKFLOW["jobs"]["ab"]["steps"] if "run" in step]
SERVICE = (EXAMPLES / "mlflow.service").read_text()


def fleet_overrides():
    return re.search(r"fleet=\((.*?)\)", (ROOT / "docs/deployment.md").read_text(), re.S)[1].split()


@pytest.mark.slow
def test_ray_accepts_the_cluster():
    from ray.autoscaler._private.util import validate_config

    # `ray up` first adds its provider's defaults. Doing that here would need boto3.
    defaults = Path(sys.modules["ray.autoscaler"].__file__).parent / "aws" / "defaults.yaml"
    validate_config(yaml.safe_load(defaults.read_text()) | CLUSTER)
    (pinned,) = re.findall(r"ray\[default\]==([\d.]+)", str(CLUSTER["setup_commands"]))
    assert f"ray=={pinned}" in (ROOT / "constraints.txt").read_text()


@pytest.mark.slow
def test_the_documented_sweep_asks_for_just_what_the_cluster_has(schedule):
    config = load_config(fleet_overrides(), None)
    wanted = {(b.resource, target) for b in config.backends.values() for target in b.targets}
    assert wanted == {
        (resource, group["labels"][config.sweep.cluster.target_label])
        for name, group in CLUSTER["available_node_types"].items()
        for resource in group["resources"]
        if name != CLUSTER["head_node_type"]
    }
    assert schedule(*fleet_overrides()).code == 0


@needs_systemd
def test_systemd_accepts_the_mlflow_service(tmp_path):
    unit = tmp_path / "mlflow.service"
    unit.write_text(SERVICE.replace("/opt/mlflow/bin/mlflow", "/bin/true"))
    done = verify([unit])
    assert done.returncode == 0 and "mlflow.service" not in done.stderr


@pytest.mark.slow
def test_mlflow_accepts_the_services_flags_and_variables(monkeypatch):
    from mlflow.cli import server

    for setting in " ".join(re.findall(r"^Environment=(.*)", SERVICE, re.M)).split():
        monkeypatch.setenv(*setting.split("=", 1))
    words = shlex.split(re.search(r"ExecStart=(.*)", SERVICE.replace("\\\n", ""))[1])
    parsed = server.make_context("server", words[2:]).params
    assert parsed["backend_store_uri"].startswith("postgresql+psycopg2://")
    assert parsed["allowed_hosts"].endswith(f":{parsed['port']}")


def test_no_text_of_a_pull_request_reaches_a_shell():
    assert WORKFLOW[True] == ["pull_request", "merge_group"]  # YAML reads the key `on` as a flag
    assert WORKFLOW["permissions"] == {"contents": "read"}
    assert not any("${{" in str(step) for step in SCRIPTS)


def test_a_fork_fails_the_check_before_any_of_it_is_fetched():
    job = WORKFLOW["jobs"]["ab"]
    assert "if" not in job  # GitHub counts a skipped job as passed
    assert "full_name != github.repository && 'ubuntu-latest' ||" in job["runs-on"]
    first = job["steps"][0]
    assert first["if"] == "runner.environment == 'github-hosted'"
    done = subprocess.run(["bash", "-ec", first["run"]], capture_output=True, text=True)
    assert done.returncode == 1 and done.stdout.startswith("::error::A fork")


def run_the_job(repository, temp):
    """The first step's exit code, and the summary."""
    (temp / "bin").mkdir(parents=True)
    program = temp / "bin" / "orchestrator"
    program.write_text(f'#!/bin/sh\nexec {shlex.join(command())} "$@"\n')
    program.chmod(0o755)
    env = {
        "PATH": f"{program.parent}:{os.environ['PATH']}",
        "RUNNER_TEMP": str(temp),
        "GITHUB_STEP_SUMMARY": str(temp / "summary"),
    }
    _, measure, post = SCRIPTS
    assert post["if"] == "always()"
    first, second = (
        subprocess.run(["bash", "-ec", step["run"]], cwd=repository, env=environment(temp, env))
        for step in (measure, post)
    )
    assert second.returncode == 0
    return first.returncode, (temp / "summary").read_text()


@pytest.mark.slow
def test_the_workflow_fails_a_wrong_kernel_and_always_leaves_a_summary(tmp_path):
    repository = tmp_path / "repository"
    source = """
        import torch
        def inputs(n): return (torch.randn(n),)
        def reference(x): return 2 * x
        def run(x): return x + x
    """
    settings = "{module: double, variants: {run: {fn: run}}, shapes: {default: [{n: 8}]}}"
    write_kernel(repository, "double", source, settings)
    suite = repository / "conf" / "suite" / "pr.yaml"
    suite.parent.mkdir()
    suite.write_text("{kernel: double, backend: cpu, cluster: inline, measure: {samples: 3}}")
    history = """
        git() { command git -c user.name=a -c user.email=a@example.com "$@"; }
        git init -qb main && git add . && git commit -qm base && git checkout -qb change
        sed -i 's/x + x/x - x/' double.py && git commit -qam wrong
        git commit -q --allow-empty -m later
        git checkout -q --detach main && git merge -q --no-ff --no-edit change
    """
    subprocess.run(["bash", "-ec", history], cwd=repository, check=True)

    code, summary = run_the_job(repository, tmp_path / "first")
    assert code == 1 and "1 broken" in summary
    assert ElementTree.parse(tmp_path / "first/kernels/junit.xml").find(".//failure") is not None

    suite.write_text("kernel: absent")
    code, summary = run_the_job(repository, tmp_path / "second")
    assert code == 2 and "No verdict" in summary
