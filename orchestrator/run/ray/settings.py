"""What an embedded Ray and a joined one share: settings, a quiet start, and requests."""

import contextlib
import os
import signal
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from orchestrator.plan.nodes import CORES, CPU, WORKERS
from orchestrator.run.ray import internals

QUIET_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "off://",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # Otherwise a call after a shutdown starts a new Ray, with none of our settings.
    "RAY_ENABLE_AUTO_CONNECT": "0",
    # Otherwise Ray ends this process, with a kernel's exit code, a minute after the head goes.
    "RAY_gcs_rpc_server_reconnect_timeout_s": "604800",
}
# Ray lowers its workers' priority, which trials would inherit and could not raise again.
USUAL_PRIORITY = {"RAY_worker_niceness": "0"}


@contextlib.contextmanager
def undisturbed_by_ray(empty_folder: str) -> Iterator[None]:
    """Starting Ray puts the working folder on its workers' path, and takes over SIGTERM."""
    internals.silence_notices()
    here, on_terminate = Path.cwd(), signal.getsignal(signal.SIGTERM)
    os.chdir(empty_folder)
    try:
        yield
    finally:
        os.chdir(here)
        signal.signal(signal.SIGTERM, on_terminate)


@contextlib.contextmanager
def variables(changes: Mapping[str, str | None]) -> Iterator[None]:
    """Inside, the environment has these values, and lacks those that are None."""
    before = {name: os.environ.get(name) for name in changes}
    _set_variables(changes)
    try:
        yield
    finally:
        _set_variables(before)


def _set_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def ray_options(amounts: Mapping[str, int]) -> dict[str, Any]:
    others = {name: n for name, n in amounts.items() if name not in (CPU, "GPU", CORES, WORKERS)}
    options = {"num_cpus": amounts.get(CPU, 0), "resources": others}
    return options | ({"num_gpus": amounts["GPU"]} if "GPU" in amounts else {})
