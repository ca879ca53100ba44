"""The truth for a case: computed once in higher precision, and read by every trial."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from .._wire import CaseError, Job
from . import _inputs, _phase, _tensors, _user_code

_LAST_RESORT = (torch.float32, "cpu")


@dataclass(frozen=True)
class Truth:
    outputs: list[torch.Tensor]
    # What the reference wrote in place, by position among the inputs' tensors.
    written: dict[int, torch.Tensor]
    input_dtypes: list[torch.dtype]
    input_checksums: list[int]
    precision: torch.dtype


def compute_truth(job: Job, device: str) -> None:
    _phase.enter("inputs")
    inputs = _inputs.make_inputs(job.case, _inputs.checked_shape(job.case))
    checksums = _inputs.checksums(inputs)
    _phase.enter("reference")
    reference = _user_code.find(job.case.variant.reference)
    # A reference may make CPU tensors, mix in float32 constants, or not fit on the device.
    attempts = [*dict.fromkeys([(torch.float64, device), (torch.float64, "cpu")]), _LAST_RESORT]
    for precision, place in attempts:
        try:
            returned, written = _run(reference, inputs, precision, place)
            break
        except Exception:
            if (precision, place) == _LAST_RESORT:
                raise
    outputs = [_tensors.to_host(as_tensor(leaf)) for leaf in _tensors.leaves(returned)]
    if not outputs and not written:
        raise CaseError("crashed", "the reference returned nothing, so nothing can be checked")
    dtypes = [tensor.dtype for tensor in _tensors.tensors(inputs)]
    torch.save(vars(Truth(outputs, written, dtypes, checksums, precision)), _path(job))


def load_truth(job: Job) -> Truth:
    return Truth(**torch.load(_path(job), weights_only=False))


def as_tensor(value: Any) -> torch.Tensor:
    if isinstance(value, float):
        return torch.tensor(value, dtype=torch.float64)
    return torch.as_tensor(value)


def _run(
    reference: Any, inputs: tuple[Any, ...], precision: torch.dtype, device: str
) -> tuple[Any, dict[int, torch.Tensor]]:
    def widen(tensor: torch.Tensor) -> torch.Tensor:
        dtype = tensor.dtype
        if tensor.is_floating_point() and dtype != torch.float64:
            dtype = precision
        elif tensor.is_complex() and precision == torch.float64:
            dtype = torch.complex128
        return tensor.detach().to(device).to(dtype, copy=True).requires_grad_(tensor.requires_grad)

    widened = _tensors.map_tensors(widen, inputs)
    tensors = _tensors.tensors(widened)
    versions = [tensor._version for tensor in tensors]
    default = torch.get_default_dtype()
    torch.set_default_dtype(precision)
    try:
        returned = reference(*widened)
    finally:
        torch.set_default_dtype(default)
    written = {
        index: _tensors.to_host(tensor)
        for index, tensor in enumerate(tensors)
        if tensor._version != versions[index]
    }
    return returned, written


def _path(job: Job) -> Path:
    return Path(job.case_dir, "truth.pt")
