"""Sweeps on a real Ray cluster of several nodes, whose devices are declared."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from orchestrator.store.folders import sweep_folders
from orchestrator.store.reading import read_sweep
from tests.processes import MARK, marked, wait_for
from tests.run.cluster import Node, ray_cluster
from tests.support import Result, command, environment, orchestrate, write_kernel
from tests.workflows.store import stored_runs

pytestmark = [pytest.mark.slow, pytest.mark.deployment]

NODES = {
    "h1": Node(gpus=["0", "1"], labels={"target": "h100"}),
    "h2": Node(cpus=1, gpus=["2"], labels={"target": "h100"}),
    "a1": Node(cpus=1, gpus=["3", "4"], labels={"target": "a100"}),
    "t1": Node(cpus=1, neuron_cores=["5"], labels={"target": "trn2"}),
}
# The nodes share this machine's disk only so that a test can watch and steer their kernels.
SOURCE = """
    import json, os, subprocess, time
    from pathlib import Path
    import torch

    WATCH, NODE = Path(os.environ["WATCH"]), os.environ["NODE"]

    def inputs(n):
        return torch.zeros(1), n

    def reference(x, n):
        return x

    def works(x, n):
        from edited import WORD
        (WATCH / "cores").write_text(str(len(os.sched_getaffinity(0))))
        (WATCH / f"nice {os.nice(0)}").touch()
        started = time.time()
        time.sleep(0.2)
        device = os.environ["CUDA_VISIBLE_DEVICES"] or os.environ["NEURON_RT_VISIBLE_CORES"]
        with (WATCH / "calls").open("a") as calls:
            print(json.dumps([n, NODE, device, started, time.time()]), file=calls)
        print(WORD, NODE, sorted(os.listdir()), "RAY_AUTH_TOKEN" in os.environ, Path.cwd())
        return x

    def hangs_once(x, n):
        if n == 1 and not (WATCH / "hanging").exists():
            subprocess.Popen(["sleep", "600"], start_new_session=True)
            (WATCH / "next").write_text(NODE)
            (WATCH / "next").rename(WATCH / "hanging")
            time.sleep(600)
        return works(x, n)

    def wrong_once(x, n):
        if not (WATCH / "erred").exists():
            (WATCH / "erred").touch()
            return x + 1
        return x
"""
CONFIG = """
    variants: {works: {fn: works}, hangs_once: {fn: hangs_once}, wrong_once: {fn: wrong_once}}
    shapes: {default: {n: [1, 2, 3, 4]}}
"""
ADAPTER = """
from pathlib import Path
from orchestrator_backends.cpu import CpuAdapter

class Declared(CpuAdapter):
    def finish_trial(self, workload, report):
        Path(self.artifacts_dir, "profile.bin").write_bytes(bytes(range(256)))
"""
# The command line, beside a thread that is inside Ray to the end, as one is for a dead node.
WITH_A_WAITING_THREAD = """
import atexit, sys, time
from orchestrator.__main__ import run
from orchestrator.run import threads

def wait_in_ray():
    while "orchestrator.run.ray.registry" not in sys.modules:  # imported once it has joined
        time.sleep(0.01)
    ray = sys.modules["ray"]
    never = ray.remote(resources={"absent": 1})(lambda: None).remote()
    ray.get(never)

atexit.register(time.sleep, 2)  # as slow an exit as on a busy machine
threads.in_thread(wait_in_ray)
run()
"""
BRIEF = ("+kernel=k", "measure.trials=1", "measure.samples=1", "--json")
# Any other node would start a Ray worker, only to say that it cannot serve.
ON_H100, ON_TRN2 = "cluster.labels.target=h100", "cluster.labels.target=trn2"


@pytest.fixture(scope="module")
def cluster():
    with ray_cluster(NODES) as started:
        yield started


class Project:
    def __init__(self, folder, cluster):
        self.folder, self.watch, self.cluster = folder / "pro ject", folder / "watch", cluster
        self.env = cluster.env | {MARK: str(folder)}
        self.watch.mkdir()
        write_kernel(self.folder, "k", SOURCE, CONFIG)
        (self.folder / "declared.py").write_text(ADAPTER)
        (self.folder / "edited.py").write_text("WORD = 'committed'")
        (self.folder / "conf" / "backend").mkdir()
        for name, resource in (("gpu", "GPU"), ("trn", "neuron_cores")):
            (self.folder / "conf" / "backend" / f"{name}.yaml").write_text(
                f"adapter: declared:Declared\nresource: {resource}\nenv: {{WATCH: {self.watch}}}"
            )

    def run(self, verb, *words, env=None):
        return orchestrate(self.folder, verb, *self.cluster.words, *words, env=env or self.env)

    def start(self, *words):
        return subprocess.Popen(
            command("sweep", *self.cluster.words, *BRIEF, *words),
            cwd=self.folder,
            env=environment(self.folder, self.env),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def calls(self):
        return [json.loads(line) for line in (self.watch / "calls").read_text().splitlines()]

    def journalled(self):
        """How often each finished case is in the journal."""
        folders = sweep_folders(self.folder / ".orchestrator")
        lines = [x for f in folders for x in (f / "journal.jsonl").read_text().split("\n")[1:-1]]
        return Counter(
            record["case"]["id"] for record in map(json.loads, lines) if "case" in record
        )

    def assert_stored_once(self, count):
        (folder,) = sweep_folders(self.folder / ".orchestrator")
        cases = read_sweep(folder).cases
        assert [case.status for case in cases] == ["ok"] * count
        assert self.journalled() == {case.id: 1 for case in cases}
        statuses = Counter(run.data.tags.get("status") for run in stored_runs(self.folder))
        assert statuses == {"ok": count, None: 1}

    def assert_nothing_is_left(self):
        wait_for(lambda: not self.cluster.leftovers() and not marked(self.env[MARK]), 120)


def finish(driver):
    out, err = driver.communicate(timeout=600)
    return Result(driver.returncode, out, err)


@pytest.fixture
def project(tmp_path, cluster):
    return Project(tmp_path, cluster)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory, cluster):
    project = Project(tmp_path_factory.mktemp("mixed"), cluster)
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@t"]
    for words in (["init"], ["add", "."], ["commit", "-m", "first"]):
        subprocess.run([*git, *words], cwd=project.folder, check=True, capture_output=True)
    (project.folder / "edited.py").write_text("WORD = 'uncommitted'")
    (project.folder / ".env").write_text("A=1")
    words = ("backend=gpu,trn", "backend.gpu.targets=h100,a100,b200", "variant=works")
    return project, project.run("sweep", *BRIEF, *words, "tracking=off")


def test_each_chip_is_a_target_with_its_own_series_on_the_right_nodes(mixed):
    project, sweep = mixed
    assert sweep.code == 0, sweep.err
    ran = [case for case in sweep.cases if case["status"] == "ok"]
    assert Counter(case["target"] for case in ran) == {"h100": 4, "a100": 4, "trn2": 4}
    assert len({case["series"] for case in ran}) == 12
    for case in ran:
        assert NODES[case["node"]].labels["target"] == case["target"]
        assert f" {case['node']} " in Path(case["log"]).read_text()
    for _, node, device, _, _ in project.calls():
        assert device in NODES[node].gpus + NODES[node].neuron_cores


def test_trials_do_not_get_the_low_priority_of_rays_workers(mixed):
    assert [file.name for file in mixed[0].watch.glob("nice *")] == [f"nice {os.nice(0)}"]


def test_no_two_cases_share_a_device_or_a_reserved_cpu(mixed):
    pairs = itertools.combinations(mixed[0].calls(), 2)
    overlapping = [(a, b) for a, b in pairs if a[3] < b[4] and b[3] < a[4]]
    assert not [(a, b) for a, b in overlapping if a[2] == b[2]]
    # It has two devices and one CPU.
    assert not [(a, b) for a, b in overlapping if a[1] == b[1] == "a1"]


def test_edits_go_out_and_logs_and_artifacts_come_back(mixed):
    project, sweep = mixed
    case = sweep.cases[0]
    log = Path(case["log"]).read_text()
    assert f"uncommitted {case['node']} [" in log and "] False " in log
    assert "'.env'" not in log and "'.git'" not in log and str(project.folder) not in log
    assert [Path(file).read_bytes() for file in case["artifacts"]] == [bytes(range(256))]
    project.assert_nothing_is_left()


def test_a_case_that_no_node_can_serve_says_what_it_wanted_and_what_there_is(mixed):
    unserved = [case for case in mixed[1].cases if case["target"] == "b200"]
    assert [case["status"] for case in unserved] == ["skipped"] * 4
    assert "wants 1 GPU (b200)" in unserved[0]["reason"]
    assert "h1: 2 GPU (h100), 2 CPU" in unserved[0]["reason"]


def test_plan_and_doctor_say_where_things_would_run(project):
    words = ("backend=gpu,trn", "backend.trn.python=/no/sdk")
    plan = project.run("plan", "+kernel=k", *words, "variant=works", "shape.n=1")
    assert "gpu@h100  on h1, h2" in plan.out and "gpu@a100  on a1" in plan.out
    assert "trn@trn2  to skip" in plan.out and "t1: there is no interpreter at /no/sdk" in plan.out
    doctor = project.run("doctor", *words, "cluster.labels.target=trn2", "--json")
    assert doctor.code == 3 and "without the label target=trn2" in doctor.json["nodes"]["h1"]
    checks = [(c["name"], c["ready"], c["nodes"]) for c in doctor.json["backends"]]
    assert checks == [("gpu", False, []), ("trn", False, ["t1"])]


def test_doctor_runs_a_case_on_each_node_with_its_targets_interpreter(project):
    own = ("backend.python=/no/sdk", f"backend.python_by_target.h100={sys.executable}")
    doctor = project.run("doctor", "backend=gpu", *own, "--json")
    checks = [(c["targets"], c["nodes"], c["reason"]) for c in doctor.json["backends"]]
    missing = "there is no interpreter at /no/sdk"
    assert checks == [(["a100"], ["a1"], missing), (["h100"], ["h1", "h2"], None)]


def test_a_thread_left_waiting_in_ray_does_not_change_the_exit_code(project):
    words = ("plan", *project.cluster.words, "+kernel=k", "backend=trn", ON_TRN2, "--json")
    plan = subprocess.run(
        [sys.executable, "-c", WITH_A_WAITING_THREAD, *words],
        cwd=project.folder,
        env=environment(project.folder, project.env),
        capture_output=True,
        text=True,
    )
    assert plan.returncode == 0 and json.loads(plan.stdout)["cases"], plan.stderr
    project.assert_nothing_is_left()


def test_a_wrong_token_is_refused_and_nothing_runs_here(project):
    token = "0123456789abcdef" * 4
    sweep = project.run("sweep", *BRIEF, "tracking=off", env={"RAY_AUTH_TOKEN": token})
    assert sweep.code == 2 and "RAY_AUTH_TOKEN" in sweep.err and token not in sweep.err
    assert not project.journalled()


def test_every_node_runs_each_case_and_a_kernels_fault_is_not_retried(project):
    words = ("backend=gpu", "backend.targets=h100", "variant=wrong_once", "shape.n=1")
    sweep = project.run("sweep", *BRIEF, *words, "cluster.every_node=true", "tracking=off")
    found = [(case["id"].rpartition("/")[2], case["node"], case["retries"]) for case in sweep.cases]
    assert found == [("gpu@h100.h1", "h1", []), ("gpu@h100.h2", "h2", [])]
    assert "wrong" in [case["status"] for case in sweep.cases] and sweep.code == 1


def test_both_sides_of_an_ab_are_sent_and_pinned_to_their_compile_cpus(project, tmp_path):
    old = shutil.copytree(project.folder, tmp_path / "old")
    (old / "edited.py").write_text("raise ValueError('only in the base')")
    words = ("backend=trn", "variant=works", "shape.n=1", f"base.dir={old}", "tracking=off")
    words += ("cluster.compile_cpus=1", ON_TRN2)
    ab = project.run("ab", "+kernel=k", "measure.samples=1", *words, "--json")
    assert [row["verdict"] for row in ab.json["comparisons"]] == ["fixed"], ab.err
    assert {(node, device) for _, node, device, _, _ in project.calls()} == {("t1", "5")}
    assert (project.watch / "cores").read_text() == "1"


def test_a_killed_driver_leaves_nothing_and_resume_runs_only_the_rest(project, give_store):
    give_store(project.folder)
    driver = project.start("backend=gpu", "backend.targets=h100", ON_H100, "variant=hangs_once")
    wait_for(lambda: len(project.journalled()) == 3 or driver.poll() is not None, 600)
    wait_for((project.watch / "hanging").exists)
    assert any("sleep 600" in process for process in project.cluster.leftovers())
    driver.send_signal(signal.SIGKILL)
    finish(driver)
    project.assert_nothing_is_left()
    before = len(project.calls())
    resumed = orchestrate(project.folder, "resume", "--json", env=project.env)
    assert resumed.code == 0, resumed.err
    assert {call[0] for call in project.calls()[before:]} == {1}
    project.assert_stored_once(4)
    project.assert_nothing_is_left()


def test_a_killed_nodes_case_runs_on_another_and_a_late_node_is_waited_for(project, give_store):
    give_store(project.folder)
    words = ("backend=gpu", "backend.targets=h100,b200", "variant=hangs_once", "shape.n=1,2")
    driver = project.start(*words, "cluster.wait=10m")
    wait_for(lambda: (project.watch / "hanging").exists() or driver.poll() is not None, 600)
    victim = (project.watch / "hanging").read_text()
    project.cluster.kill(victim)
    project.cluster.add({"b1": Node(cpus=1, gpus=["6"], labels={"target": "b200"})})
    sweep = finish(driver)
    assert sweep.code == 0, sweep.err
    (moved,) = [case for case in sweep.cases if case["id"] == "k/hangs_once/n=1/gpu@h100"]
    assert {moved["node"], victim} == {"h1", "h2"}
    assert [retry.partition(":")[0] for retry in moved["retries"]] == [f"on {victim}"]
    assert {case["node"] for case in sweep.cases if case["target"] == "b200"} == {"b1"}
    assert [(f["kind"], f["evidence"]) for f in sweep.json["findings"]] == [
        ("node_lost", {"node": victim})
    ]
    project.assert_stored_once(4)
    project.assert_nothing_is_left()


def test_the_cases_of_a_node_that_dies_while_the_sweep_is_planned_are_lost(project, tmp_path):
    python, asked = tmp_path / "python", project.watch / "asked"
    python.write_text(f"#!/bin/sh\ntouch {asked}\nexec sleep 600\n")
    python.chmod(0o755)
    with (project.folder / "conf" / "backend" / "trn.yaml").open("a") as config:
        config.write(f"\npython: {python}\nrequires: [torch]")
    driver = project.start("backend=trn", "variant=works", "shape.n=1", "tracking=off")
    wait_for(lambda: asked.exists() or driver.poll() is not None, 600)
    project.cluster.kill("t1")
    sweep = finish(driver)
    assert [(case["target"], case["status"]) for case in sweep.cases] == [("trn2", "lost")]
    assert sweep.code == 3 and "t1" in sweep.cases[0]["reason"]
