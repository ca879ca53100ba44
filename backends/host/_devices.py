"""The accelerators of this node, found without opening any."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass

VISIBILITY_VARIABLES = {"GPU": "CUDA_VISIBLE_DEVICES", "neuron_cores": "NEURON_RT_VISIBLE_CORES"}
_NEURON_TOOLS = "/opt/aws/neuron/bin"


@dataclass(frozen=True)
class Devices:
    """Interchangeable devices of one model; or none, and why."""

    ids: list[str]
    target: str | None = None
    absent_because: str | None = None


def find_devices(resource: str) -> Devices:
    if resource == "GPU":
        return _gpus()
    if resource == "neuron_cores":
        return _neuron_cores()
    return Devices(["0"])  # nothing counts these, so cases take turns on one


def neuron_tool(name: str) -> str | None:
    return shutil.which(name) or shutil.which(name, path=_NEURON_TOOLS)


def gpu_target(name: str) -> str:
    """`NVIDIA H100 80GB HBM3` is `h100`."""
    model = re.search(r"\b(RTX (PRO )?A?\d{4}\w*( Ti| Ada)?|[A-Z]{1,2}\d{1,3}[A-Z]?)\b", name)
    return re.sub(r"\W+", "_", model[0] if model else name.removeprefix("NVIDIA ")).lower()


def _gpus() -> Devices:
    from ..nvidia._nvml import Nvml, NvmlError

    try:
        gpus = Nvml().gpus()
    except NvmlError as error:
        return Devices([], absent_because=f"no NVIDIA GPU: {error}")
    visible = os.environ.get(VISIBILITY_VARIABLES["GPU"])
    if visible is not None:
        wanted = [part.strip() for part in visible.split(",") if part.strip()]
        if gpus and wanted and all(part.startswith("MIG-") for part in wanted):
            return Devices(wanted, f"{gpu_target(gpus[0].name)}_mig")
        gpus = [
            gpu
            for part in wanted
            for gpu in gpus
            if part == str(gpu.index) or gpu.uuid.startswith(part)
        ]
    if not gpus:
        hidden = "" if visible is None else f" under CUDA_VISIBLE_DEVICES={visible!r}"
        return Devices([], absent_because=f"no NVIDIA GPU{hidden}")
    # By UUID, because CUDA and NVML number the cards differently.
    return Devices([gpu.uuid for gpu in gpus if gpu.name == gpus[0].name], gpu_target(gpus[0].name))


def _neuron_cores() -> Devices:
    tool = neuron_tool("neuron-ls")
    if not tool:
        return Devices([], absent_because="no Trainium device: neuron-ls is not installed")
    try:
        listed = subprocess.run([tool, "--json-output"], capture_output=True, timeout=60, check=True)
        chips = json.loads(listed.stdout)
        ids = [str(core) for core in range(sum(chip["nc_count"] for chip in chips))]
        target = chips[0].get("instance_type", "").partition(".")[0] or None
    except (OSError, subprocess.SubprocessError, ValueError, LookupError, TypeError):
        return Devices([], absent_because="no Trainium device: neuron-ls lists none")
    if visible := os.environ.get(VISIBILITY_VARIABLES["neuron_cores"]):
        ranges = re.findall(r"(\d+)(?:-(\d+))?", visible)
        ids = [core for core in ids if any(int(a) <= int(core) <= int(b or a) for a, b in ranges)]
    return Devices(ids, target, None if ids else "NEURON_RT_VISIBLE_CORES names no core")
