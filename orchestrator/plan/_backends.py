"""What each configured backend finds on this machine."""

import functools
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from orchestrator._errors import UsageError
from orchestrator.plan._schema import BackendConfig
from orchestrator_backends._wire import Backend
from orchestrator_backends.host._devices import find_devices
from orchestrator_backends.host._probe import NotAnInterpreter, missing_modules

_PJRT_RESOURCES = {"CUDA": "GPU", "NEURON": "neuron_cores"}
_find_devices = functools.cache(find_devices)


@dataclass(frozen=True)
class Placement:
    backend: Backend
    targets: list[str | None]
    devices: list[str]
    # Why it cannot run here, with the next step.
    obstacle: str | None


def place(name: str, config: BackendConfig) -> Placement:
    python = _interpreter(config.python)
    resource, targets = config.resource, list[str | None](config.targets)
    # Which device XLA drives is only settled by this variable.
    if not resource and (pjrt := config.env.get("PJRT_DEVICE", "CPU").upper()) != "CPU":
        resource = _PJRT_RESOURCES.get(pjrt, pjrt)
    obstacles, devices = [], []
    if resource:
        found = _find_devices(resource)
        devices = found.ids
        targets = targets or [found.target or (None if config.resource else resource.lower())]
        if found.absent_because:
            obstacles.append(found.absent_because)
    if python is None:
        obstacles.append(f"there is no interpreter at {config.python}. Correct backend.python")
    else:
        try:
            if missing := missing_modules(python, tuple(config.requires)):
                obstacles.append(f"{'; '.join(missing)} (in {python}). {config.install}")
        except NotAnInterpreter as error:
            raise UsageError(f"backend {name}: {error}. Correct backend.python.") from None
    backend = Backend(
        name, config.adapter, python or "", resource, config.threads, config.env, config.options
    )
    return Placement(backend, targets or [None], devices, "; ".join(obstacles) or None)


def _interpreter(configured: str | None) -> str | None:
    if not configured:
        return sys.executable
    path = Path(configured).expanduser()
    if path.is_dir():
        path = path / "bin" / "python"
    # Not resolved: a virtual environment's python is a link, and its place is what matters.
    found = str(path.absolute()) if path.is_file() else shutil.which(configured)
    return found and str(Path(found).absolute())
