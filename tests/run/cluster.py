"""A real Ray cluster of several nodes on this machine, on loopback, that reports to nobody.

    with ray_cluster({"a": Node(gpus=["0", "1"], labels={"target": "h100"})}) as cluster:
        orchestrate(folder, "sweep", *cluster.words, ..., env=cluster.env)

Its nodes cannot import the product or the driver's libraries, as on a real fleet.
"""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from orchestrator.run.ray.embedded import private_settings
from tests.ports import free_port

_MARK = "NODE_UNDER_TEST"
_ABSENT = ("orchestrator", "orchestrator_backends", "hydra", "omegaconf", "pydantic", "mlflow")
_ABSENT += ("pyarrow", "starlette")  # each Ray worker would import them
_LIGHT = {
    "RAY_enable_worker_prestart": "0",
    "PYTHONDONTWRITEBYTECODE": "",  # or each process compiles what the driver has sent
    "RAY_enable_metrics_collection": "0",
    # A killed node refuses each check at once. A slow one still has Ray's usual time to answer.
    "RAY_health_check_period_ms": "500",
}
# Ray's own limits are too short for a busy machine.
_PATIENT = {
    "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "500",
    "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": "500",
}
# `ray start` would also run the autoscaler's monitor, and take a second longer for each node.
_START = """
import json, sys, time
from ray._private.node import Node
from ray._private.parameter import RayParams
settings = json.loads(sys.argv[1])
if not settings["include_dashboard"]:  # as in Ray's minimal install, whose agent is far lighter
    sys.modules["ray.dashboard.optional_deps"] = None
    Node.start_api_server = lambda *_, **__: None
node = Node(RayParams(**settings), head="gcs_address" not in settings)
# As `ray start` does. Without it a job would take any Ray on this machine for its cluster.
open("ray_current_cluster", "w").write(node.gcs_address)
open(sys.argv[2], "w").write(node.gcs_address)
sys.stdin.read()
"""


@dataclass
class Node:
    cpus: int = 2
    # Ids, distinct across the cluster, since its nodes share a machine.
    gpus: list[str] = field(default_factory=list)
    neuron_cores: list[str] = field(default_factory=list)
    resources: dict[str, int] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    # Kernels inherit it, with NODE set to the node's name.
    env: dict[str, str] = field(default_factory=dict)
    # For a head: where it takes `ray job submit`.
    jobs_port: int | None = None


class RayCluster:
    def __init__(self, folder):
        self.folder, self.address, self._starters = folder, None, {}
        self.private = private_settings(folder)
        self.env = {"RAY_AUTH_TOKEN": self.private["RAY_AUTH_TOKEN"]}
        (folder / "absent").mkdir()
        (folder / "tmp").mkdir()
        for name in _ABSENT:
            (folder / "absent" / f"{name}.py").write_text(f"raise ModuleNotFoundError({name!r})")

    @property
    def words(self):
        return ("cluster=ray", f"cluster.address={self.address}")

    def add(self, nodes):
        """Starts the nodes side by side, and returns when all have joined."""
        for name, node in nodes.items():
            self._start(name, node)
        for name in nodes:
            ready, deadline = self.folder / f"{name}.ready", time.monotonic() + 600
            while not (ready.exists() and ready.read_text()):
                log = (self.folder / f"{name}.log").read_text()
                assert time.monotonic() < deadline, log
                if self._starters[name].poll() is not None:
                    assert "timed out during startup" in log, log  # as on a loaded machine
                    self.kill(name)
                    self._start(name, nodes[name])
                time.sleep(0.1)
            self.address = ready.read_text()

    def kill(self, name):
        """As a power cut would: all its processes at once."""
        while doomed := self._processes(name):
            for process in doomed:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            time.sleep(0.05)
        self._starters.pop(name).communicate()

    def leftovers(self):
        """What sweeps have left on the nodes: processes that are not Ray's own, and folders."""
        found = []
        for name in self._starters:
            for process in self._processes(name):
                with contextlib.suppress(psutil.Error):
                    line = " ".join(process.cmdline())
                    if line.startswith("ray::"):
                        found += [] if line.startswith(("ray::IDLE", "ray::Runtime")) else [line]
                    elif "/ray/" not in line and "RayParams" not in line:
                        found.append(line)
            found += map(str, (self.folder / "tmp" / name).glob("orchestrator-*"))
        return [item for item in found if item and "Agent" not in item]

    def _start(self, name, node):
        settings = {
            "node_name": name,
            "num_cpus": node.cpus,
            "num_gpus": len(node.gpus),
            "resources": {"neuron_cores": len(node.neuron_cores)} | node.resources,
            "labels": node.labels,
            "object_store_memory": 100 * 2**20,
            "include_dashboard": False,
            "include_log_monitor": False,
            "no_monitor": True,
            "min_worker_port": 0,
            "max_worker_port": 0,
            "dashboard_agent_listen_port": 0,
            "temp_dir": str(self.folder),
            "raylet_socket_name": f"{self.folder}/{name}.{secrets.token_hex(2)}.raylet",
            "plasma_store_socket_name": f"{self.folder}/{name}.{secrets.token_hex(2)}.store",
        }
        if node.jobs_port:
            settings |= {"include_dashboard": True, "dashboard_port": node.jobs_port}
            settings |= {"dashboard_host": "127.0.0.1", "dashboard_agent_listen_port": free_port()}
        if self.address:
            settings["gcs_address"] = self.address
        else:
            settings["gcs_server_port"] = free_port()
        (self.folder / "tmp" / name).mkdir(exist_ok=True)
        (self.folder / f"{name}.ready").unlink(missing_ok=True)
        env = {k: v for k, v in os.environ.items() if not k.startswith("RAY_")} | {
            "TMPDIR": str(self.folder / "tmp" / name),
            "PYTHONPATH": str(self.folder / "absent"),
            "CUDA_VISIBLE_DEVICES": ",".join(node.gpus),
            "NEURON_RT_VISIBLE_CORES": ",".join(node.neuron_cores),
            "NODE": name,
            _MARK: f"{self.folder}/{name}",
            "SPT_NOENV": "1",  # or renaming a worker wipes the mark
        }
        with (self.folder / f"{name}.log").open("w") as log:
            self._starters[name] = subprocess.Popen(
                [sys.executable, "-c", _START, json.dumps(settings), f"{name}.ready"],
                cwd=self.folder,
                env=env | self.private | _LIGHT | _PATIENT | node.env,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _processes(self, name):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get(_MARK) == f"{self.folder}/{name}":
                    found.append(process)
        return found


@contextlib.contextmanager
def ray_cluster(nodes, head=None):
    """A head, by default with no resources, and `nodes` by name."""
    # Under /tmp, since Ray's socket paths must be short.
    cluster = RayCluster(Path(tempfile.mkdtemp(prefix="fleet-", dir="/tmp")))
    try:
        cluster.add({"head": head or Node(cpus=0)})
        cluster.add(nodes)
        yield cluster
    finally:
        for name in reversed(list(cluster._starters)):
            cluster.kill(name)
        shutil.rmtree(cluster.folder, ignore_errors=True)
