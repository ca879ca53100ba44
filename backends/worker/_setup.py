"""The first step of a case: whether it can run, what it runs on, and its truth.

It has a process of its own so that the reference leaves no trace in any trial's heap or caches.
"""

import os
import platform

import torch

from .._secrets import is_secret, recordable
from .._wire import CaseError, Job, Report
from ..adapter import Adapter
from . import _inputs, _phase, _user_code
from ._reference import compute_truth
from ._sources import loaded_sources


def set_up(adapter: Adapter, job: Job, report: Report) -> None:
    case, variant = job.case, job.case.variant
    report.environment |= _software(job)
    _phase.enter("import")
    if variant.supports:
        supports = _user_code.find(variant.supports)
        reason = _user_code.call_with_shape(supports, case.shape, backend=case.backend.name)
        if isinstance(reason, bool):
            raise TypeError(f"`supports` returned {reason}; return a reason to skip, or None")
        if reason:
            raise CaseError("skipped", str(reason))
    for name, reference in (("flops", variant.flops), ("bytes_moved", variant.bytes_moved)):
        if count := _user_code.usable_count_for(reference, case.shape):
            report.details[name] = count
    _phase.enter("device")
    adapter.open()
    report.environment |= {"timer": adapter.timer, "cache": "warm"} | adapter.describe()
    if reason := adapter.unsupported():
        raise CaseError("skipped", reason)
    _phase.enter("inputs")
    inputs = _inputs.make_inputs(case, case.shape)
    report.environment["inputs_version"] = _inputs.version(case, inputs)
    report.procedure = adapter._procedure()
    report.details |= loaded_sources(job)
    if adapter._needs_truth():
        if (checked := _inputs.checked_shape(case)) != case.shape:
            inputs = _inputs.make_inputs(case, checked)
        compute_truth(job, inputs, adapter._reference_device())


def _software(job: Job) -> dict[str, str]:
    backend = job.case.backend
    configured = {name: os.environ[name] for name in backend.env if not is_secret(name)}
    return {
        "python": platform.python_version(),
        "python_path": backend.python,
        "os": f"{platform.system()} {platform.release()}",
        "torch": str(torch.__version__),
        "threads": str(backend.threads),
        "sampling": "adaptive" if job.case.measure.samples is None else "fixed",
        **{f"env.{name}": value for name, value in (recordable(os.environ) | configured).items()},
    }
