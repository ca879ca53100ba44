"""An embedded Ray that stays on loopback and reports to nobody."""

import contextlib
import logging
import os
import secrets
import signal
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from orchestrator._paths import child_pythonpath
from orchestrator.plan._cases import PlannedCase
from orchestrator_backends._wire import Case, Outcome
from orchestrator_backends.host._case import run_case
from orchestrator_backends.host._devices import VISIBILITY_VARIABLES
from orchestrator_backends.host._room import Room

_SETTINGS = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, it means "loopback only"
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "off://",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_AUTH_MODE": "token",
    # The node watches each trial's memory. Ray would kill the worker that supervises it.
    "RAY_memory_monitor_refresh_ms": "0",
}
_OBJECT_STORE_BYTES = 256 * 2**20


@contextlib.contextmanager
def embedded_ray(
    room: Room, cpus: int, devices: dict[str, list[str]]
) -> Iterator[Callable[[PlannedCase], Future[Outcome]]]:
    # Under /tmp, since Ray's socket paths must be short.
    scratch = tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp", ignore_cleanup_errors=True)
    with scratch as folder, _environment(Path(folder), devices):
        import ray

        try:
            _start(folder, cpus, devices)
            task = ray.remote(max_retries=0)(_run_placed_case)

            def submit(planned: PlannedCase) -> Future[Outcome]:
                placed: Any = task.options(**_demands(planned.case))
                future: Future[Outcome] = placed.remote(
                    planned.case, room, planned.devices
                ).future()
                return future

            yield submit
        finally:
            ray.shutdown()


@contextlib.contextmanager
def _environment(folder: Path, devices: dict[str, list[str]]) -> Iterator[None]:
    # Unless its HOME has this file, Ray's head asks the cloud's metadata addresses who it is.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    original = dict(os.environ)
    os.environ.pop("RAY_AUTH_TOKEN_PATH", None)
    os.environ.update(
        _SETTINGS,
        HOME=str(folder),
        PYTHONUSERBASE=original.get("PYTHONUSERBASE", str(Path("~/.local").expanduser())),
        PYTHONPATH=child_pythonpath(),
        RAY_AUTH_TOKEN=secrets.token_hex(32),
    )
    for resource, variable in VISIBILITY_VARIABLES.items():
        if resource in devices:
            os.environ[variable] = ",".join(devices[resource])
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(original)


def _start(folder: str, cpus: int, devices: dict[str, list[str]]) -> None:
    import ray

    # Ray puts the working folder on its workers' path, and takes over SIGTERM.
    here, on_terminate = Path.cwd(), signal.getsignal(signal.SIGTERM)
    os.chdir(folder)
    try:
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
    finally:
        os.chdir(here)
        signal.signal(signal.SIGTERM, on_terminate)


def _demands(case: Case) -> dict[str, Any]:
    resource, count = case.backend.resource, case.variant.devices
    if resource is None:
        return {"num_cpus": case.backend.threads}
    if resource == "GPU":
        return {"num_cpus": 0, "num_gpus": count}
    return {"num_cpus": 0, "resources": {resource: count}}


def _run_placed_case(case: Case, room: Room, devices: list[str]) -> Outcome:
    import ray

    assigned = ray.get_runtime_context().get_accelerator_ids().get(case.backend.resource or "")
    return run_case(case, room, assigned or devices)
