"""The truth for a case: computed once in higher precision, and read by every trial."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ..protocol import Case, Finding, Job, StepResult
from . import phases, user_code
from .answer import Answer, Reference, best_answer, run_reference
from .compare import OwnCheck, Truth, require_one_for_each
from .inputs import checksums, make_inputs
from .power import weaknesses
from .tensors import tensors_in


def compute_truth(
    job: Job, inputs: tuple[Any, ...], device: str, result: StepResult | None = None
) -> None:
    """`inputs` are those of the shape that is checked. `result` is told what the truth is worth."""
    variant, input_checksums = job.case.variant, checksums(inputs)
    phases.enter("reference")
    reference = _reference(job.case)
    answer, precision, place = best_answer(reference, inputs, device, bool(variant.check))
    require_one_for_each(answer, variant.tolerance)
    dtypes = [tensor.dtype for tensor in tensors_in(inputs)]
    stored = answer, dtypes, input_checksums, precision, place
    torch.save(stored, _path(job, "truth"))
    if result is None:
        return

    def with_other_seed(step: int) -> Answer | None:
        measure = replace(job.case.measure, seed=(job.case.measure.seed + step) % 2**32)
        other = make_inputs(replace(job.case, measure=measure), job.case.checked_shape)
        if checksums(other) == input_checksums:
            return None
        return run_reference(reference, other, precision, place)

    if answer.ran_in:
        result.details["reference_precision"] = str(answer.ran_in).removeprefix("torch.")
        # float32 rounds far below the limits of any kernel that is not float64 itself.
        if precision is None and torch.finfo(answer.ran_in).bits < 32:
            result.findings.append(_coarse_reference(answer.ran_in))
    result.findings += weaknesses(_truth(job, *stored), variant.tolerance, with_other_seed)


def _coarse_reference(dtype: torch.dtype) -> Finding:
    return Finding(
        "coarse_reference",
        f"the reference fails on wider inputs, so it ran in {dtype} and rounds as much as a kernel",
        "Let it take float64: pass its weights as inputs, and name no dtype in it.",
    )


def load_truth(job: Job) -> Truth:
    return _truth(job, *_load(job, "truth"))


def _reference(case: Case) -> Reference:
    upstream_seed = None if case.mode == "forward" else case.measure.seed
    return Reference(user_code.find(case.variant.reference), upstream_seed)


def _truth(
    job: Job,
    answer: Answer,
    dtypes: list[torch.dtype],
    input_checksums: list[int],
    precision: torch.dtype | None,
    device: str,
) -> Truth:
    case, check = job.case, None
    if case.variant.check:
        inputs = functools.cache(functools.partial(make_inputs, case, case.checked_shape))
        check = OwnCheck(user_code.find(case.variant.check), inputs)
    unwidened = functools.partial(_unwidened, job, device)
    return Truth(answer, dtypes, input_checksums, precision, unwidened, check)


def _unwidened(job: Job, device: str) -> Answer | None:
    """Computed only when a check fails: a large float16 product takes minutes on a CPU."""

    def compute() -> Answer | None:
        inputs = make_inputs(job.case, job.case.checked_shape)
        try:
            return run_reference(_reference(job.case), inputs, None, device)
        except Exception:  # it was never promised to run in these dtypes
            return None

    return once_a_case(job, "unwidened", compute)


def once_a_case(job: Job, name: str, compute: Callable[[], Answer | None]) -> Answer | None:
    """Later checks and later trials read it from a file."""
    if not _path(job, name).exists():
        torch.save(compute(), _path(job, name))
    stored: Answer | None = _load(job, name)
    return stored


def _load(job: Job, name: str) -> Any:
    return torch.load(_path(job, name), weights_only=False)


def _path(job: Job, name: str) -> Path:
    return Path(job.case_dir, f"{name}.pt")
