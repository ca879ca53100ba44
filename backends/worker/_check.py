"""Holds what a workload's last call left against the truth. A mismatch is `wrong`."""

from typing import NoReturn

import torch

from .._wire import CaseError, Tolerance
from . import _tensors
from ._compare import mismatch
from ._reference import Truth, as_tensor
from ._workload import Workload


def check_outputs(workload: Workload, truth: Truth, tolerance: Tolerance | None) -> None:
    if workload._given_checksums != truth.input_checksums:
        raise CaseError(
            "crashed",
            "`inputs` gave other values in this process than for the reference. Draw them from "
            "the global generators of torch, NumPy or random, which are seeded",
        )
    _check_inputs_unchanged(workload)
    # A float32 reference cannot vouch for more digits than it has.
    dtypes = [*truth.input_dtypes, *([torch.float32] if truth.precision == torch.float32 else [])]
    for name, actual, expected in _pairs(workload, truth):
        if problem := mismatch(_tensors.to_host(actual), expected, dtypes, tolerance):
            _wrong(f"{name} {problem}")


def check_sane(workload: Workload) -> None:
    """For a call that has no truth, such as one with dropout."""
    _check_inputs_unchanged(workload)
    for tensor in _tensors.tensors([workload._outputs, workload._mutated]):
        if tensor.is_floating_point() and _tensors.to_host(tensor).float().isnan().any():
            _wrong("the output has NaN")


def _check_inputs_unchanged(workload: Workload) -> None:
    for index, checksum in workload._guarded.items():
        if _tensors.checksum(workload._inputs[index]) != checksum:
            _wrong(f"it changed input tensor {index}. If it should, list that under `mutates`")


def _pairs(workload: Workload, truth: Truth) -> list[tuple[str, torch.Tensor, torch.Tensor]]:
    """The variant's outputs are what it returns, then what it writes and does not return."""
    try:
        returned = [as_tensor(leaf) for leaf in _tensors.leaves(workload._outputs)]
    except (TypeError, RuntimeError, ValueError):
        _wrong(f"it returned a {type(workload._outputs).__name__}, not tensors or numbers")
    in_place, outputs = [], list(returned)
    for tensor in workload._mutated:
        written = _written_by_reference(tensor, workload, truth)
        if written is not None:
            in_place.append(("the argument that it writes", tensor, written))
        is_returned = any(_tensors.share_memory(tensor, other) for other in returned)
        if not is_returned and (written is None or len(outputs) < len(truth.outputs)):
            outputs.append(tensor)
    if in_place and not truth.outputs:
        outputs = [
            tensor
            for tensor in outputs
            if not any(_tensors.share_memory(tensor, other) for _, other, _ in in_place)
        ]
    if len(outputs) != len(truth.outputs):
        _wrong(
            f"it gives {len(outputs)} outputs ({len(returned)} returned, and then the arguments "
            f"under `mutates`), but the reference gives {len(truth.outputs)}"
        )
    names = [f"output {i}" for i in range(len(outputs))] if len(outputs) != 1 else ["the output"]
    return [*zip(names, outputs, truth.outputs, strict=True), *in_place]


def _written_by_reference(
    tensor: torch.Tensor, workload: Workload, truth: Truth
) -> torch.Tensor | None:
    matches = (value for index, value in truth.written.items() if workload._inputs[index] is tensor)
    return next(matches, None)


def _wrong(reason: str) -> NoReturn:
    raise CaseError("wrong", reason)
