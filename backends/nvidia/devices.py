"""Which GPUs a sweep may use, and their names. No CUDA context is opened."""

import ctypes
import os
import re
import subprocess
import sys
import uuid

from ..common.launch import boot_command
from ..vendor import Devices
from .nvml import Gpu, Nvml, NvmlError

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_ORDER_LIMIT_S = 60


def find_gpus() -> Devices:
    """Those of the first visible model. A partitioned card counts as its MIG instances."""
    try:
        gpus = [gpu for parts in _visible(Nvml()).values() for gpu in parts]
    except NvmlError as error:
        return Devices([], absent_because=f"no NVIDIA GPU: {error}")
    visible = os.environ.get(_VISIBLE)
    if not gpus:
        hidden = "" if visible is None else f" under {_VISIBLE}={visible!r}"
        return Devices([], absent_because=f"no NVIDIA GPU or MIG instance{hidden}")
    first = next((gpu for gpu in gpus if not gpu.is_partitioned), gpus[0])
    kind = first.name, first.is_partitioned
    # By UUID, because CUDA and NVML number the cards differently.
    ids = dict.fromkeys(gpu.uuid for gpu in gpus if (gpu.name, gpu.is_partitioned) == kind)
    target = _target(first.name) + ("_mig" if first.is_partitioned else "")
    model = _word(first.name)
    if first.is_partitioned and "_mig" not in model:
        model += "_mig"
    return Devices(list(ids), target, model=model)


def ray_aliases(devices: Devices) -> dict[str, str | None]:
    """Ray's ids are those of the visibility variable. It counts a partitioned card as one GPU."""
    aliases = {}
    if devices.ids:
        for name, parts in _visible(Nvml()).items():
            aliases[name] = next((gpu.uuid for gpu in parts if gpu.uuid in devices.ids), None)
    return aliases


def _visible(nvml: Nvml) -> dict[str, list[Gpu]]:
    """What each entry of the visibility variable stands for. With none set, each index."""
    cards = _in_cudas_order(nvml.gpus())
    parts = {card: nvml.instances(card) if card.is_partitioned else [card] for card in cards}
    by_index = {str(index): parts[card] for index, card in enumerate(cards)}
    if _VISIBLE not in os.environ or not cards:
        return by_index
    found = {}
    for name in map(str.strip, os.environ[_VISIBLE].split(",")):
        named = [card for card in cards if name.startswith("GPU-") and card.uuid.startswith(name)]
        if name.startswith("MIG-"):
            listed = [gpu for each in parts.values() for gpu in each if gpu.uuid.startswith(name)]
            # NVML lists none under the older spelling, MIG-GPU-UUID/1/0.
            found[name] = listed[:1] or [Gpu(0, cards[0].name, name, is_partitioned=True)]
        elif name in by_index:
            found[name] = by_index[name]
        elif named:
            found[name] = parts[named[0]]
        else:
            break  # as CUDA does: `0,-1,1` is one card
    return found


def _in_cudas_order(cards: list[Gpu]) -> list[Gpu]:
    """NVML goes by slot. CUDA puts the fastest first, by a rule that only it knows."""
    if len({card.name for card in cards}) < 2:
        return cards
    environ = {name: value for name, value in os.environ.items() if name != _VISIBLE}
    try:
        # In a child, since CUDA reads the environment once and does not survive a fork.
        command = boot_command(sys.executable, "nvidia.devices")
        done = subprocess.run(
            command, env=environ, capture_output=True, text=True, timeout=_ORDER_LIMIT_S
        )
    except subprocess.TimeoutExpired:
        raise NvmlError(f"CUDA did not list its cards in {_ORDER_LIMIT_S} s") from None
    places = {name: place for place, name in enumerate(done.stdout.split())}
    return sorted(cards, key=lambda card: places.get(card.uuid, len(places)))


def main() -> None:
    """Prints the cards' UUIDs in CUDA's order."""
    cuda, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return
    for index in range(count.value):
        device, raw = ctypes.c_int(), ctypes.create_string_buffer(16)
        if not (cuda.cuDeviceGet(ctypes.byref(device), index) or cuda.cuDeviceGetUuid(raw, device)):
            print(f"GPU-{uuid.UUID(bytes=raw.raw)}")


def _target(name: str) -> str:
    """`NVIDIA H100 80GB HBM3` is `h100`."""
    chip = re.search(r"\b(RTX (PRO )?A?\d{4}\w*( Ti| Ada)?|[A-Z]{1,2}\d{1,3}[A-Z]?)\b", name)
    return _word(chip[0] if chip else name)


def _word(name: str) -> str:
    return re.sub(r"\W+", "_", name.removeprefix("NVIDIA ")).lower()
