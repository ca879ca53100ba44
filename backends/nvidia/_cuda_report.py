"""What a `cuda` trial reports besides its samples."""

import torch

from .._wire import Case, Report
from ..adapter import Workload
from ..worker import _tensors, _user_code
from . import _peaks, _triton
from ._attribution import Call
from ._jit import Launched


def add_kernels(report: Report, call: Call, launched: Launched) -> None:
    """The profiler knows every kernel's registers, but only Triton tells of spills."""
    report.metrics["kernel_count"] = len(call.kernels)
    registers = [kernel.registers_per_thread or 0 for kernel in call.kernels]
    registers += [resources.registers for _, resources in launched.resources]
    if any(registers):
        report.metrics["registers"] = max(registers)
    if launched.resources:
        name, worst = max(launched.resources, key=lambda item: item[1].spill_bytes)
        report.metrics["spill_bytes"] = worst.spill_bytes
        if worst.spill_bytes:
            report.findings.append(_triton.spill_finding(name, worst.spill_bytes, worst.registers))
    if launched.choices:
        report.details["autotune"] = launched.choices
    report.details["kernels"] = list(dict.fromkeys(k.name[:200] for k in call.kernels))[:50]


def work_of(
    case: Case, workload: Workload, allows_tf32: bool, cached_bytes: int | None
) -> _peaks.Work:
    leaves = _tensors.leaves(workload._arguments)
    tensors = sorted(_tensors.tensors(leaves), key=lambda tensor: -tensor.numel())
    formats = [_format(tensor) for tensor in tensors]
    # A module or another object can hold weights in any format.
    plain = torch.Tensor | torch.dtype | bool | int | float | str
    formats += ["other" for leaf in leaves if not isinstance(leaf, plain)]
    return _peaks.Work(
        _user_code.usable_count_for(case.variant.flops, case.shape),
        _user_code.usable_count_for(case.variant.bytes_moved, case.shape),
        formats,
        case.variant.devices,
        allows_tf32,
        case.variant.tolerance is not None,
        cached_bytes,
    )


def _format(tensor: torch.Tensor) -> str:
    is_dense = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return str(tensor.dtype).removeprefix("torch.") if is_dense else "other"
