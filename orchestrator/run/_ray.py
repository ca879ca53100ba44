"""An embedded Ray that stays on loopback and reports to nobody."""

import contextlib
import logging
import os
import secrets
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from orchestrator._paths import child_pythonpath
from orchestrator.plan._nodes import CORES, CPU, WORKERS
from orchestrator.run._placed_case import run_placed_case
from orchestrator_backends import _processes
from orchestrator_backends._wire import Case, Outcome
from orchestrator_backends.host._devices import VISIBILITY_VARIABLES
from orchestrator_backends.host._janitor import owning
from orchestrator_backends.host._room import Room

QUIET_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "off://",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
_SETTINGS = QUIET_SETTINGS | {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, it means "loopback only"
    "RAY_AUTH_MODE": "token",
    # The node watches each trial's memory. Ray would kill the worker that supervises it.
    "RAY_memory_monitor_refresh_ms": "0",
}
_OBJECT_STORE_BYTES = 256 * 2**20
_STARTS = 3
# The autoscaler, the forwarding of logs, and the head of the dashboard.
_HELPERS = ("start_monitor", "start_log_monitor", "start_api_server")
_DASHBOARD_EXTRAS = "ray.dashboard.optional_deps"


@contextlib.contextmanager
def embedded_ray(
    cpus: int, devices: dict[str, list[str]]
) -> Iterator[Callable[[Case, Room, list[str]], Future[Outcome]]]:
    # Under /tmp, since Ray's socket paths must be short.
    folder = tempfile.mkdtemp(prefix="ray-", dir="/tmp")
    with owning(folder), _environment(Path(folder), devices):
        import ray

        try:
            _start_patiently(folder, cpus, devices)
            task = ray.remote(max_retries=0)(run_placed_case)

            def submit(case: Case, room: Room, ids: list[str]) -> Future[Outcome]:
                backend = case.backend
                count = max(side.variant.devices for side in (case, case.base) if side)
                amounts = {backend.resource: count} if backend.resource else {CPU: backend.threads}
                placed: Any = task.options(**ray_options(amounts))
                future: Future[Outcome] = placed.remote(case, room, ids).future()
                return future

            yield submit
        finally:
            ray.shutdown()


def private_settings(home: Path) -> dict[str, str]:
    """The variables under which a new Ray stays on loopback and reports to nobody."""
    # Unless its HOME has this file, Ray's head asks the cloud's metadata addresses who it is.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return _SETTINGS | {
        "HOME": str(home),
        "PYTHONUSERBASE": os.environ.get("PYTHONUSERBASE", str(Path("~/.local").expanduser())),
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }


@contextlib.contextmanager
def _environment(folder: Path, devices: dict[str, list[str]]) -> Iterator[None]:
    original = dict(os.environ)
    os.environ.pop("RAY_AUTH_TOKEN_PATH", None)
    os.environ.update(private_settings(folder), PYTHONPATH=child_pythonpath())
    for resource, variable in VISIBILITY_VARIABLES.items():
        if resource in devices:
            os.environ[variable] = ",".join(devices[resource])
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(original)


def _start_patiently(folder: str, cpus: int, devices: dict[str, list[str]]) -> None:
    """Ray allows its node a fixed time to start, which a busy machine can miss."""
    import ray

    others = _processes.children()
    for starts_left in reversed(range(_STARTS)):
        try:
            return _start(folder, cpus, devices)
        except Exception as error:
            if not starts_left or "timed out during startup" not in str(error):
                raise
        ray.shutdown()
        _processes.end_descendants(spare=others)
    return None


def _start(folder: str, cpus: int, devices: dict[str, list[str]]) -> None:
    import ray

    with undisturbed_by_ray(folder), _without_helpers():
        ray.init(
            address="local",
            num_cpus=cpus,
            num_gpus=len(devices.get("GPU", [])),
            resources={name: len(ids) for name, ids in devices.items() if name != "GPU"},
            object_store_memory=_OBJECT_STORE_BYTES,
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
            _temp_dir=folder,
        )


@contextlib.contextmanager
def _without_helpers() -> Iterator[None]:
    """Each is an interpreter that imports Ray, a third of its start, and none has a switch."""
    from ray._private.node import Node

    starters = {name: getattr(Node, name) for name in _HELPERS if hasattr(Node, name)}
    try:
        for name in starters:
            setattr(Node, name, lambda *_, **__: None)
        # As in Ray's minimal install, whose agent gathers no metrics beside the timings.
        sys.modules[_DASHBOARD_EXTRAS] = None  # type: ignore[assignment]
        yield
    finally:
        sys.modules.pop(_DASHBOARD_EXTRAS, None)
        for name, starter in starters.items():
            setattr(Node, name, starter)


@contextlib.contextmanager
def undisturbed_by_ray(empty_folder: str) -> Iterator[None]:
    """Starting Ray puts the working folder on its workers' path, and takes over SIGTERM."""
    import ray

    # No setting keeps its news of dead nodes and workers out of our stdout. Results tell of them.
    vars(ray._private.worker)["print_to_stdstream"] = lambda *_, **__: None
    here, on_terminate = Path.cwd(), signal.getsignal(signal.SIGTERM)
    os.chdir(empty_folder)
    try:
        yield
    finally:
        os.chdir(here)
        signal.signal(signal.SIGTERM, on_terminate)


def ray_options(amounts: Mapping[str, int]) -> dict[str, Any]:
    others = {name: n for name, n in amounts.items() if name not in (CPU, "GPU", CORES, WORKERS)}
    options = {"num_cpus": amounts.get(CPU, 0), "resources": others}
    return options | ({"num_gpus": amounts["GPU"]} if "GPU" in amounts else {})
