"""Real sweeps on a Ray cluster, stored through a server on PostgreSQL, while each part fails."""

import json
import subprocess

import pytest

from orchestrator.store.folders import sweep_folders
from orchestrator.store.reading import read_sweep
from orchestrator.tracking.location import Tracking
from orchestrator.tracking.mlflow_store import MlflowStore
from orchestrator_backends.host.leases import timing_cores
from tests.processes import MARK, marked, wait_for
from tests.run.cluster import Node, ray_cluster
from tests.support import Result, command, environment, orchestrate, write_kernel
from tests.tracking import stored

pytestmark = [
    pytest.mark.slow,
    pytest.mark.deployment,
    pytest.mark.skipif(len(timing_cores()) < 2, reason="a held case would keep the only core"),
]

# The nodes share this machine's disk only so that a test can hold their kernels.
SOURCE = """
    import os, time
    from pathlib import Path
    import torch

    def inputs(n):
        return torch.zeros(n)

    def reference(x):
        return x + 1

    def held(x):
        gate = Path(os.environ["GATE"])
        while not (gate / "open").exists():
            (gate / f"held-on-{os.environ['NODE']}").touch()
            time.sleep(0.1)
        return x + 1
"""
CONFIG = "variants: {free: {fn: reference}, held: {fn: held}}\nshapes: {default: {n: 8}}"


class Fleet:
    def __init__(self, folder, cluster, server):
        self.project, self.gate, self.cluster = folder / "project", folder / "gate", cluster
        self.tracking = Tracking.locate(server.uri, "kernels", self.project)
        self.env = cluster.env | {MARK: str(folder), "MLFLOW_TRACKING_URI": server.uri}
        self.driver = None
        self.gate.mkdir()
        write_kernel(self.project, "k", SOURCE, CONFIG)

    def run(self, *words):
        return orchestrate(self.project, *words, env=self.env)

    def start(self):
        """Returns once one case is held, the other has finished, and the server has the sweep."""
        for file in self.gate.iterdir():
            file.unlink()
        words = ["+kernel=k", "backend=cpu", f"backend.env.GATE={self.gate}", "--json"]
        # As experiments they are not judged against each other, so noise raises no alarm.
        words += ["measure.trials=2", "measure.samples=3", "experiment=true", "cluster.workers=1"]
        self.driver = subprocess.Popen(
            command("sweep", *self.cluster.words, *words),
            cwd=self.project,
            env=environment(self.project, self.env),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        wait_for(self._is_midway, 600)
        assert stored.parent(self.tracking, self.sweep.sweep_id).info.status == "RUNNING"

    def _is_midway(self):
        assert self.driver.poll() is None, self.driver.communicate()
        held = any(self.gate.iterdir()) and self.sweep.cases[0].status == "ok"
        return held and stored.runs(self.tracking, "sweep", sweep_id=self.sweep.sweep_id)

    @property
    def sweep(self):
        return read_sweep(sweep_folders(self.project / ".orchestrator")[-1])

    def finish(self):
        (self.gate / "open").touch()
        out, err = self.driver.communicate(timeout=600)
        return Result(self.driver.returncode, out, err)

    def assert_whole(self):
        sweep = self.sweep
        runs = stored.cases_once(self.tracking, sweep.sweep_id)
        latencies = {case.id: case.metrics["latency_us"] for case in sweep.cases}
        assert {name: run.data.metrics["latency_us"] for name, run in runs.items()} == latencies
        assert stored.parent(self.tracking, sweep.sweep_id).info.status == "FINISHED"
        self.assert_nothing_is_left()

    def assert_nothing_is_left(self):
        wait_for(lambda: not self.cluster.leftovers() and not marked(self.env[MARK]), 120)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, server):
    with ray_cluster({"a": Node(cpus=1), "b": Node(cpus=1)}) as cluster:
        started = Fleet(tmp_path_factory.mktemp("faults"), cluster, server)
        yield started
        if started.driver:
            started.driver.kill()


@pytest.fixture(scope="module")
def after_a_resume(fleet):
    fleet.start()
    fleet.driver.kill()
    fleet.finish()
    fleet.assert_nothing_is_left()
    MlflowStore(fleet.tracking).upload(sweep_folders(fleet.project / ".orchestrator")[-1])
    assert stored.parent(fleet.tracking, fleet.sweep.sweep_id).info.status == "KILLED"
    result = fleet.run("resume")
    assert result.code == 0 and "1 of 2 cases" in result.err, result.err
    fleet.assert_whole()
    return fleet.sweep.sweep_id


@pytest.fixture(scope="module")
def after_outages(fleet, server, after_a_resume):
    """One sweep loses its node and, for a while, the server. It is last: the node stays dead."""
    fleet.start()
    victim = next(fleet.gate.iterdir()).name.removeprefix("held-on-")
    server.stop()
    fleet.cluster.kill(victim)
    server.start()
    result = fleet.finish()
    assert result.code == 0, result.err
    fleet.assert_whole()
    return result, victim


def test_the_driver_is_killed_and_the_sweep_resumed(fleet, after_a_resume):
    metrics = stored.parent(fleet.tracking, after_a_resume).data.metrics
    assert (metrics["cases.ok"], metrics["cases.planned"]) == (2, 0)


def test_the_server_is_stopped_and_restarted(fleet, server, after_outages):
    result, _ = after_outages
    assert f"MLflow: {server.uri}/#/" in result.err
    assert stored.parent(fleet.tracking, result.json["sweep_id"]).data.metrics["cases.ok"] == 2


def test_a_node_is_killed(after_outages):
    result, victim = after_outages
    assert result.cases[1]["node"] != victim and result.cases[1]["retries"]


def test_an_empty_home_can_compare(fleet, after_a_resume, after_outages, tmp_path):
    result, _ = after_outages
    words = ("compare", after_a_resume, result.json["sweep_id"], "--json")
    there = orchestrate(tmp_path, *words, f"tracking.uri={fleet.tracking.uri}")
    rows = there.json["comparisons"]
    assert sum(row["metric"] == "latency_us" and row["change"] is not None for row in rows) == 2
    assert rows == json.loads(fleet.run(*words, "tracking=off").out)["comparisons"]
