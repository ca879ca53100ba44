"""Holds what a workload's last call left against the truth. A mismatch is `wrong`."""

import functools
from dataclasses import replace
from typing import TYPE_CHECKING

from ..protocol import CaseError, Finding, Job, Tolerances, Variant
from .answer import Answer, gradient_of
from .compare import Call, Truth, compare, require_finite
from .inputs import make_inputs
from .reference import load_truth, once_a_case
from .tensors import to_host
from .workload import Workload

if TYPE_CHECKING:
    from ..adapter import Adapter

_MOST_NAMED = 4
_RANDOM = (
    "The call draws random numbers. For dropout, make its rate a value of the shape and give the "
    "variant `check_with: {dropout: 0.0}`, or call `eval()` on the module"
)


class Diagnosed(CaseError):
    """An error whose advice holds whichever call it came from."""

    def __init__(self, error: CaseError, advice: str) -> None:
        super().__init__(error.status, error.failure.reason)
        self.failure = replace(error.failure, advice=advice)


def check_against_reference(job: Job, workload: Workload) -> None:
    """Raises CaseError if the last call was wrong. Its inputs are those of the checked shape."""
    truth = load_truth(job)
    if any(_judged_on_device(workload)):
        compute = functools.partial(_unwidened_on_device, job, workload.adapter, truth)
        on_device = functools.partial(once_a_case, job, "unwidened-on-device", compute)
        truth = replace(truth, unwidened=on_device)
    try:
        check_outputs(workload, truth, job.case.variant.tolerance)
    except CaseError as error:
        if error.failure.code != "values_differ" or not _has_overwritten_outputs(workload):
            raise
        check_outputs(workload, truth, job.case.variant.tolerance)
    if workload.backward:
        workload.backward.may_hide_outputs = False


def _judged_on_device(workload: Workload) -> tuple[set[int], set[int]]:
    """By index among the inputs: the buffers, and those with a gradient, that the adapter names."""
    differs, state = workload.adapter.differs_from_cpu, set(map(id, workload.state))
    buffers, gradients = set(), set()
    for index, tensor in enumerate(workload.inputs):
        if id(tensor) in state and differs("buffer", tensor.dtype):
            buffers.add(index)
        if workload.backward and tensor.requires_grad and differs("gradient", tensor.dtype):
            gradients.add(index)
    return buffers, gradients


def _unwidened_on_device(job: Job, adapter: "Adapter", truth: Truth) -> Answer | None:
    """With the buffers and the gradients that the reference leaves on the device."""
    case, plain = job.case, truth.unwidened()
    if plain is None:
        return None
    reference = Variant(case.variant.reference, case.variant.inputs, case.variant.reference)
    workload = Workload(adapter, reference, make_inputs(case, case.checked_shape))
    workload.reseed(case.measure.seed)
    buffers, with_gradients = _judged_on_device(workload)
    try:
        workload.wall_times(1)
    except Exception:  # it was never promised to run there
        return plain
    written, gradients = dict(plain.written), dict(plain.gradients)
    for index in buffers.intersection(written):
        written[index] = to_host(workload.inputs[index])
    for index in with_gradients.intersection(gradients):
        gradient = gradient_of(workload.inputs[index])
        if gradient is not None:
            gradients[index] = to_host(gradient)
    return replace(plain, written=written, gradients=gradients)


def _has_overwritten_outputs(workload: Workload) -> bool:
    """Makes another call, if the last one's backward pass may have done that unseen."""
    backward = workload.backward
    if not (backward and backward.may_hide_outputs):
        return False
    backward.copy_every_output()
    workload.wall_times(1)
    backward.as_returned(workload.outputs)
    return backward.overwrites_outputs


def check_outputs(workload: Workload, truth: Truth, tolerance: Tolerances) -> None:
    _check_inputs_unchanged(workload, truth)
    is_random = truth.answer.is_random or workload.has_drawn_numbers()
    try:
        compare(last_call(workload), truth, tolerance)
    except CaseError as error:
        reason, differs = error.failure.reason, error.failure.code == "values_differ"
        if differs and workload.input_checksums != truth.input_checksums:
            reason = (
                f"{reason}. `inputs` gave other values in this process than for the "
                "reference: draw them from the global generators of torch, NumPy or random, which "
                "are seeded"
            )
            error.failure = replace(error.failure, reason=reason, advice="")
        elif differs and is_random and not error.failure.advice:  # a tolerance suits slight noise
            raise Diagnosed(error, _RANDOM) from None
        raise


def check_sane(workload: Workload, truth: Truth) -> None:
    """For a call whose truth is for other inputs, such as one with dropout."""
    _check_inputs_unchanged(workload, truth)
    require_finite(last_call(workload), truth.answer)


def unchecked_gradients(job: Job, workload: Workload) -> list[Finding]:
    """A finding if the last call left no gradient where the reference leaves one."""
    inputs = enumerate(workload.inputs)
    without = {i for i, tensor in inputs if tensor.requires_grad and gradient_of(tensor) is None}
    if not without or job.case.mode != "forward":  # a backward pass that lacks one is `wrong`
        return []
    answer = load_truth(job).answer
    missing = sorted(without.intersection(answer.gradients))
    if not missing:
        return []
    message = (
        f"the reference leaves a gradient on `{answer.names[missing[0]]}` and it leaves none, so "
        "no backward pass was checked there"
    )
    next_step = "If it should compute that gradient, return it from both sides."
    return [Finding("unchecked_gradient", message, next_step, {"inputs": missing})]


def last_call(workload: Workload) -> Call:
    outputs = workload.outputs
    if workload.backward:
        outputs = workload.backward.as_returned(outputs)
    given = workload.inputs, workload.mutated, workload.arguments
    return Call(outputs, *given, workload.clobbered, workload.state)


def _check_inputs_unchanged(workload: Workload, truth: Truth) -> None:
    changed, answer = workload.changed_inputs(), truth.answer
    if not changed:
        return
    names = [answer.names[i] if i < len(answer.names) else f"input tensor {i}" for i in changed]
    arguments = {index: workload.argument_holding(workload.inputs[index]) for index in changed}
    results = {arguments[index]: None for index in changed if index in answer.written}
    scratch = {argument: None for argument in arguments.values() if argument not in results}
    written, clobbered = (", ".join(map(str, each)) for each in (results, scratch))
    if None in arguments.values():
        advice = "Let `prepare` pass it on, and list it under `mutates` or `clobbers`"
    elif results:
        advice = f"The reference writes it too, so give the variant `mutates: [{written}]`"
        advice += f", and `clobbers: [{clobbered}]` for its scratch" if scratch else ""
    else:
        advice = (
            f"If it uses that as scratch, give the variant `clobbers: [{clobbered}]`; if that is "
            "where it leaves a result, list it under `mutates`"
        )
    shown = ", ".join(f"`{name}`" for name in names[:_MOST_NAMED])
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    reason = f"it changed its input{'s' if len(names) > 1 else ''} {shown}{more}"
    raise Diagnosed(CaseError("wrong", reason), advice)
