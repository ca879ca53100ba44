"""The main job as a new user runs it: real Ray, real MLflow, and no overrides but its length."""

import importlib.util
import ipaddress
import json
import re
import shutil
import signal
import socket
import subprocess
import urllib.request
from pathlib import Path

import psutil
import pytest
from pydantic import TypeAdapter

from orchestrator.model.results import CaseResult
from orchestrator.store.samples import SampleFile
from tests.ports import free_port
from tests.processes import MARK, marked, wait_for
from tests.support import Result, command, environment, orchestrate
from tests.workflows.store import client_for, stored_runs

pytestmark = pytest.mark.slow

SECRET = "s3cr3t-0f-the-t3st"
STRACE = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=bind,connect,sendto", "-s", "0"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("default sweep é")
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.com"]
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    subprocess.run(
        ["git", *identity, "commit", "-qm", "t", "--allow-empty"], cwd=folder, check=True
    )
    return folder


@pytest.fixture(scope="module")
def trace_file(tmp_path_factory):
    return tmp_path_factory.mktemp("strace") / "sockets"


@pytest.fixture(scope="module")
def sweep(project, trace_file):
    secrets = {
        "HF_TOKEN": SECRET,
        "NEURON_REGISTRY_PASSWORD": SECRET,
        "NEURON_COMPILE_CACHE_URL": f"https://me:{SECRET}@cache.invalid/",
        "INNOCENT_NAME": SECRET,
    }
    shorter = ("shape.n=16", "measure.trials=2")
    words = ("+kernel=lora", *shorter, f"backend.env.MY_API_KEY={SECRET}-2", "--json")
    tracer = [*STRACE, "-o", trace_file] if shutil.which("strace") else []
    env = environment(project, secrets | {MARK: str(project), "NEURON_CC_FLAGS": "-O1"})
    for _ in range(3):
        shutil.rmtree(project / ".orchestrator", ignore_errors=True)
        done = subprocess.run(
            [*tracer, *command("sweep", *words)],
            cwd=project,
            env=env,
            capture_output=True,
            text=True,
        )
        # strace itself can lose a race with a process that is exiting, and then ends the sweep.
        if "strace: ptrace(" not in done.stderr:
            break
        wait_for(lambda: not marked(str(project)))
    assert done.returncode == 0, done.stderr
    return Result(done.returncode, done.stdout, done.stderr)


@pytest.fixture(scope="module")
def children(sweep, project):
    runs = stored_runs(project)
    return {run.data.tags["case_id"]: run for run in runs if run.data.tags["kind"] == "case"}


def test_every_case_is_ok(sweep, project):
    installed = {"cpu": "torch", "xla": "torch_xla", "cuda_aot": "triton"}
    expected = {name for name, module in installed.items() if importlib.util.find_spec(module)}
    assert {case["backend"] for case in sweep.cases if case["status"] == "ok"} >= expected
    assert {case["status"] for case in sweep.cases if case["backend"] in expected} == {"ok"}
    assert marked(str(project)) == []


def test_a_log_gets_plain_lines_a_table_and_the_next_step(sweep):
    total = len(sweep.cases)
    assert f"[{total}/{total}] lora/" in sweep.err and "\x1b" not in sweep.err
    assert re.search(r"cpu +unmerged +[\d.]+ (us|ms)", sweep.err)
    assert " orchestrator ui" in sweep.err


def test_mlflow_has_a_parent_and_a_child_for_each_case(sweep, project, children):
    (parent,) = [run for run in stored_runs(project) if run.data.tags["kind"] == "sweep"]
    assert parent.info.status == "FINISHED" and sweep.json["sweep_id"] in parent.info.run_name
    assert sorted(children) == sorted(case["id"] for case in sweep.cases)
    for case in sweep.cases:
        run = children[case["id"]]
        assert run.data.tags["mlflow.parentRunId"] == parent.info.run_id
        assert case["metrics"].items() <= run.data.metrics.items()
        assert run.data.params["shape.n"] == str(case["shape"]["n"])


def test_mlflow_has_the_environment(project, children):
    run = next(run for run in children.values() if run.data.params["backend"] == "cpu")
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=project, text=True).strip()
    tags = run.data.tags
    assert (tags["git_commit"], tags["git_dirty"]) == (head, "false")
    assert (tags["host"], tags["env.NEURON_CC_FLAGS"]) == (socket.gethostname(), "-O1")
    assert tags["device"] and tags["python"]
    packages = client_for(project).download_artifacts(run.info.run_id, "packages.txt")
    assert "\npytest==" in Path(packages).read_text()


def test_the_parents_summary_has_all_that_was_printed(sweep, project):
    (parent,) = [run for run in stored_runs(project) if run.data.tags["kind"] == "sweep"]
    folder = Path(client_for(project).download_artifacts(parent.info.run_id, ""))
    stored = json.loads((folder / "sweep.json").read_text())
    SampleFile((folder / "samples.bin").read_bytes).fill_sweep(stored)
    cases = TypeAdapter(list[CaseResult])
    assert cases.validate_python(stored["cases"]) == cases.validate_python(sweep.cases)


def test_no_secret_is_stored_or_shown(sweep, project):
    files = [path for path in (project / ".orchestrator").rglob("*") if path.is_file()]
    assert len(files) > len(sweep.cases)
    assert [path for path in files if SECRET.encode() in path.read_bytes()] == []
    assert SECRET not in sweep.out + sweep.err


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
def test_it_listens_on_and_connects_to_loopback_only(sweep, trace_file):
    pattern = r'(bind|connect|sendto)\(.*?(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"'
    calls = set(re.findall(pattern, trace_file.read_text()))
    assert {"bind", "connect"} <= {call for call, _ in calls}
    assert [(call, address) for call, address in calls if not is_loopback(address)] == []


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def test_uploading_again_adds_nothing(sweep, project):
    before = len(stored_runs(project))
    result = orchestrate(project, "sync")
    assert (result.code, len(stored_runs(project))) == (0, before)
    assert "Uploaded 0 runs" in result.out


def test_ui_serves_the_store_on_loopback_and_stops_cleanly(sweep, project, children):
    port = free_port()
    env = environment(project, {MARK: f"ui {project}"})
    ui = subprocess.Popen(
        command("ui", "--port", port), cwd=project, env=env, stdout=subprocess.PIPE
    )
    try:
        assert f"http://127.0.0.1:{port}/#/experiments/" in ui.stdout.readline().decode()
        run = next(iter(children.values()))
        url = f"http://127.0.0.1:{port}/get-artifact?path=result.json&run_uuid={run.info.run_id}"
        assert json.load(urllib.request.urlopen(url, timeout=120))["id"] == run.data.tags["case_id"]
        tree = psutil.Process(ui.pid).children(recursive=True)
        assert {c.laddr.ip for process in tree for c in process.net_connections()} == {"127.0.0.1"}
    finally:
        ui.send_signal(signal.SIGINT)
        ui.communicate(timeout=60)
    assert (ui.returncode, marked(f"ui {project}")) == (0, [])
