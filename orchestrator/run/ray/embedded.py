"""An embedded Ray that stays on loopback and reports to nobody."""

import contextlib
import logging
import os
import secrets
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

from orchestrator import ray_job
from orchestrator.errors import NoAnswer
from orchestrator.paths import child_pythonpath
from orchestrator.plan.nodes import CPU
from orchestrator.run.ray import internals
from orchestrator.run.ray.settings import (
    QUIET_SETTINGS,
    USUAL_PRIORITY,
    ray_options,
    undisturbed_by_ray,
    variables,
)
from orchestrator.run.ray.task import run_placed_case
from orchestrator.run.threads import in_thread
from orchestrator_backends.common import processes
from orchestrator_backends.common.vendors import visibility_variables
from orchestrator_backends.host.janitor import owning, watched_processes
from orchestrator_backends.host.server_pool import ServerPool
from orchestrator_backends.protocol import Case, Outcome

_SETTINGS = QUIET_SETTINGS | {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, it means "loopback only"
    "RAY_AUTH_MODE": "token",
    # The node watches each trial's memory. Ray would kill the worker that supervises it.
    "RAY_memory_monitor_refresh_ms": "0",
}
_OF_ANOTHER_CLUSTER = ("RAY_ADDRESS", "RAY_AUTH_TOKEN_PATH", ray_job.CONFIG)
_OBJECT_STORE_BYTES = 256 * 2**20
_STARTS = 3
_POLL_S = 0.5
_SHUTDOWN_S = 20
# A new worker may have to start first.
_START_PATIENCES = 3


class EmbeddedRay:
    def __init__(self) -> None:
        import ray

        self._task = ray.remote(max_retries=0)(run_placed_case)
        self._has_frozen = False

    def submit(self, case: Case, pool: ServerPool, ids: list[str]) -> Future[Outcome]:
        backend = case.backend
        count = max(side.variant.devices for side in (case, case.base) if side)
        amounts = {backend.resource: count} if backend.resource else {CPU: backend.threads}
        placed: Any = self._task.options(**ray_options(amounts))
        return in_thread(self._outcome, placed.remote(case, pool, ids).future(), pool)

    def death(self) -> str | None:
        """Why it can run nothing more. Ray itself would wait for ever."""
        if self._has_frozen:
            return "the embedded Ray stopped starting cases. Run `resume`"
        dead = internals.dead_vital_process()
        if not dead:
            return None
        name, exit_code = dead
        return (
            f"the embedded Ray's {name} died (exit code {exit_code}). "
            "Check that the machine has memory to spare, then run `resume`"
        )

    def _outcome(self, placed: Future[Outcome], pool: ServerPool) -> Outcome:
        idle_s = 0.0
        while not wait([placed], _POLL_S).done:
            # A worker that freezes in a case is killed. One that freezes before it is not known.
            idle_s = 0.0 if watched_processes(pool.folder) else idle_s + _POLL_S
            if idle_s > _START_PATIENCES * pool.patience_s:
                self._has_frozen = True
            if death := self.death():
                raise RuntimeError(death)
        return placed.result()


@contextlib.contextmanager
def embedded_ray(cpus: int, devices: dict[str, list[str]]) -> Iterator[EmbeddedRay]:
    # Under /tmp, since Ray's socket paths must be short.
    folder = tempfile.mkdtemp(prefix="ray-", dir="/tmp")
    settings = private_settings(Path(folder)) | USUAL_PRIORITY | {"PYTHONPATH": child_pythonpath()}
    for resource, variable in visibility_variables().items():
        if resource in devices:
            settings[variable] = ",".join(devices[resource])
    rays_own = {name: value for name, value in settings.items() if name.startswith("RAY_")}
    with owning(folder), variables(rays_own | dict.fromkeys(_OF_ANOTHER_CLUSTER)):
        import ray

        try:
            # Only for the start: git and `~` need the user's own HOME while cases run.
            with variables(settings):
                _start_patiently(folder, cpus, devices)
            yield EmbeddedRay()
        finally:
            # It waits for Ray's processes to answer, or to die.
            last_resort = threading.Timer(_SHUTDOWN_S, internals.kill_vital_processes)
            last_resort.start()
            try:
                ray.shutdown()
            finally:
                last_resort.cancel()


def private_settings(home: Path) -> dict[str, str]:
    """The variables under which a new Ray stays on loopback and reports to nobody."""
    # Unless its HOME has this file, Ray's head asks the cloud's metadata addresses who it is.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return _SETTINGS | {
        "HOME": str(home),
        "PYTHONUSERBASE": os.environ.get("PYTHONUSERBASE", str(Path("~/.local").expanduser())),
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }


def _start_patiently(folder: str, cpus: int, devices: dict[str, list[str]]) -> None:
    """Ray allows its node a fixed time to start, which a busy machine can miss."""
    import ray

    others = processes.children()
    for starts_left in reversed(range(_STARTS)):
        try:
            return _start(folder, cpus, devices)
        except Exception as error:
            if not starts_left or not internals.is_slow_start(error):
                raise NoAnswer(_why_no_start(error)) from error
        ray.shutdown()
        processes.end_descendants(spare=others)
    return None


def _why_no_start(error: Exception) -> str:
    if internals.is_slow_start(error):
        cause = f"did not start in time, in {_STARTS} tries"
    else:
        cause = f"did not start ({type(error).__name__}: {' '.join(str(error).split())})"
    return (
        f"the embedded Ray {cause}. Check that the machine has idle cores, free memory and room in "
        "/tmp, then run the command again. Or add cluster=inline, which needs no Ray."
    )


def _start(folder: str, cpus: int, devices: dict[str, list[str]]) -> None:
    import ray

    with undisturbed_by_ray(folder), internals.without_helpers():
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
