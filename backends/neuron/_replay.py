"""The NEFFs that one steady call runs, and their inputs, saved for the profiler to replay."""

import contextlib
import json
import shutil
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NoReturn

import numpy
import torch

from .._wire import CaseError
from ._neff import declared_inputs
from ._workspace import Workspace

_MANIFEST = "manifest.json"
_BITS = {1: (torch.uint8, "u1"), 2: (torch.int16, "u2")}


@dataclass(frozen=True)
class Replay:
    neff: str
    # The NEFF's name for an input -> its .npy file.
    inputs: dict[str, str]
    # How often one call runs it.
    runs: int
    # Whether the NEFF's own list of inputs was read, and each of them found.
    inputs_checked: bool


def saved_replays(folder: Path) -> list[Replay]:
    manifest = folder / _MANIFEST
    return [Replay(**row) for row in json.loads(manifest.read_text())] if manifest.exists() else []


def ran_on_host(what: str) -> NoReturn:
    raise CaseError("crashed", f"CPU fallback: {what}, so the device's time would leave work out")


class Recorder:
    """Learns which NEFF each graph became, and then which graphs a call launches."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._known: set[Path] = set()
        self._neffs: dict[Hashable, list[Path]] = {}
        self._inputs: dict[Hashable, list[torch.Tensor]] = {}
        self.launches: list[Hashable] = []
        self.is_recording = False

    def ignore_earlier_neffs(self) -> None:
        self._known = self._workspace.neffs()

    def new_neffs(self) -> list[Path]:
        """Those that appeared since the last look."""
        before, self._known = self._known, self._workspace.neffs()
        return sorted(self._known - before)

    def note_compiled(self, graph: Hashable) -> None:
        self._neffs.setdefault(graph, []).extend(self.new_neffs())

    def note_launch(self, graph: Hashable, inputs: Sequence[torch.Tensor]) -> None:
        """Call it before the launch, which may overwrite the inputs."""
        if self.is_recording:
            self.launches.append(graph)
            if graph not in self._inputs:
                self._inputs[graph] = [tensor.detach().to("cpu", copy=True) for tensor in inputs]

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        self.is_recording = True
        try:
            yield
        finally:
            self.is_recording = False

    def save(self, folder: Path) -> None:
        if not self.launches:
            ran_on_host("the call launched nothing on the device")
        if not any(self._neffs.values()):
            ran_on_host("neuronx-cc made no NEFF for the call (is PJRT_DEVICE set to NEURON?)")
        replays = [
            self._save_graph(graph, folder / str(index)) for index, graph in enumerate(self._inputs)
        ]
        (folder / _MANIFEST).write_text(json.dumps([asdict(replay) for replay in replays]))

    def _save_graph(self, graph: Hashable, folder: Path) -> Replay:
        neffs = self._neffs.get(graph, [])
        if len(neffs) != 1:
            refuse(f"{len(neffs)} NEFFs appeared while one of its graphs compiled")
        folder.mkdir(parents=True, exist_ok=True)
        neff = shutil.copyfile(neffs[0], folder / "kernel.neff")
        # The compiler names a graph's parameters by position.
        tensors = {f"input{index}": tensor for index, tensor in enumerate(self._inputs[graph])}
        declared = declared_inputs(neff)
        files = {}
        for name in tensors if declared is None else declared:
            if name not in tensors:
                refuse(f"its NEFF takes an input '{name}' that the call did not pass")
            if declared and not _fits(tensors[name], declared[name]):
                given = tensors[name].numel()
                refuse(f"its NEFF's {name} has {declared[name]} elements, but the call's {given}")
            files[name] = str(folder / f"{name}.npy")
            numpy.save(files[name], _as_array(tensors[name]))
        return Replay(str(neff), files, self.launches.count(graph), declared is not None)


def refuse(why: str) -> NoReturn:
    raise CaseError(
        "profiler_error",
        f"the call cannot be replayed on its real inputs: {why}. Make the variant one graph of "
        "tensor operations, and move anything else into `prepare`",
    )


def _fits(tensor: torch.Tensor, elements: int) -> bool:
    # The device holds a 64-bit integer as two 32-bit ones.
    return elements == tensor.numel() or (
        tensor.dtype == torch.int64 and elements == 2 * tensor.numel()
    )


def _as_array(tensor: torch.Tensor) -> "numpy.typing.NDArray[numpy.generic]":
    tensor = tensor.reshape(tensor.shape or (1,)).contiguous()
    if tensor.dtype == torch.float64:  # the device computes it as float32
        return tensor.float().numpy()
    if tensor.is_floating_point() and tensor.dtype not in (torch.float16, torch.float32):
        # NumPy has no bfloat16 or float8, so their bits go as unsigned integers.
        carrier, unsigned = _BITS[tensor.element_size()]
        return tensor.view(carrier).numpy().view(unsigned)
    return tensor.numpy()
