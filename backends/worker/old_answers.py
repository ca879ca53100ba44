"""Gives a workload other values in the same buffers. Its answer must follow them."""

import contextlib
import dataclasses
import functools
import random
import weakref
from time import perf_counter
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from torch import Tensor

from ..protocol import CaseError
from . import outputs, tensors
from .audit import Auditor, Unfinished, explained
from .inputs import make_inputs
from .margins import OtherValuesCheck
from .other_values import OtherValues, draw_other_values, fit
from .reference import load_truth
from .start import make_workload
from .workload import Workload

if TYPE_CHECKING:
    from ..adapter import Adapter

_ADVICE = (
    "Compute from the arguments in every call, and make what can be kept, such as a packed weight, "
    "in `prepare`"
)
_ADVICE_ON_COPIES = (
    "A copy that outlasts a call, such as a packed weight, cannot be told from an old answer. Make "
    "it in `prepare`, from the argument and anew each time, and pass it to `fn`"
)
_MOST_INPUTS_TRIED = 16
_SAME_BUFFERS = "with other values in the same buffers it is wrong, as if it kept an old answer"
# A call on unseen values that is this much slower than one on seen values has looked them up.
_LOOKUP_RATIO, _LOOKUP_FLOOR_S, _LOOKUP_ROUNDS = 3, 50e-6, 12
_FEWEST_ELEMENTS = 16
_INSTANCES = 4
_MOST_ADDRESS_TABLE_BYTES = 2**20


def check_other_values(first: Auditor, other: OtherValues, must_write: bool) -> None:
    """Leaves the workload unfit for more checks. With `must_write`, a fixed answer alone passes."""
    values = make_inputs(other.job.case, other.job.case.checked_shape)
    check = OtherValuesCheck(first.adapter.job, other.job, first.workload)
    second = Auditor(first.adapter, first.workload, functools.partial(check, first.workload))
    seed = other.job.case.measure.seed
    first.workload.reseed(seed)
    if other.are_valid:
        try:
            _require_right_answer(first, second, check, values, seed)
        except CaseError as error:
            if error.failure.code != "values_differ":
                raise
            if not _passes_after_inputs(first, second, check, values, seed):
                _name_ignored_inputs(error, second, values)
                raise
    else:
        _require_another_answer(first, second, values)
    if must_write and second.passed and not outputs.same_bits(second.passed, first.passed):
        _refuse("a call writes nothing to its output, which holds an answer from outside the clock")


def refuse_lookups(auditor: Auditor, steady_s: float) -> None:
    """A cache keyed by content gives right answers, so only the time gives it away."""
    workload = auditor.workload
    upstream = workload.backward.upstream if workload.backward else {}
    workload.restore()
    given = filter(tensors.has_address, tensors.tensors_in([workload.arguments, upstream]))
    # Not a few scales, for which a kernel may be compiled.
    floats = [t for t in given if t.is_floating_point() and t.numel() >= _FEWEST_ELEMENTS]
    if not floats:
        return
    originals = list(map(outputs.copy_of, floats))

    def call_on(turn: int) -> float:
        """The same work comes before each call, so that each finds the caches alike."""
        workload.restore()
        for tensor, original in zip(floats, originals, strict=True):
            tensors.overwrite(tensor, outputs.comparable(original) * (1 - turn / 32))
        auditor.adapter.synchronize(floats)
        workload.get_ready()
        started = perf_counter()
        auditor.adapter.synchronize(workload.run())
        return perf_counter() - started

    unseen_s, seen_s = [], []
    for turn in range(1, _LOOKUP_ROUNDS + 1):
        try:
            with auditor.adapter.compiling() as compilation:
                unseen_s.append(call_on(turn))
            if compilation.seconds or compilation.inseparable:  # for a value that it has read
                return
            if not _is_much_longer(min(unseen_s), steady_s):
                return
            # A fixed rhythm could fall in step with the scheduler's.
            seen_s += [call_on(turn) for _ in range(random.SystemRandom().randint(1, 2))]
        except Exception:  # it was never promised these values
            return
        if not _is_much_longer(min(unseen_s), min(seen_s)):
            return
    if _is_much_longer(min(unseen_s), sorted(seen_s)[3 * len(seen_s) // 4]):
        _refuse(
            f"a call takes {min(unseen_s) * 1e6:.0f} us on new values, but {min(seen_s) * 1e6:.0f}"
            " us on values that it has seen, so the timed calls only look up an old answer"
        )


def _require_right_answer(
    first: Auditor,
    second: Auditor,
    check: OtherValuesCheck,
    values: tuple[Any, ...],
    seed: int,
    must_prepare: bool = False,
) -> None:
    """Tries three ways, since `prepare` and a compile function may have kept the old values."""
    workload, variant = first.workload, first.adapter.case.variant
    may_have_constants = isinstance(variant.compile, str)
    holds_output = _hold_outputs(first)
    repeated_itself = False
    if all(map(tensors.is_dense, workload.inputs)):
        workload.take_values(values)
        if workload.passes_inputs_on() and not must_prepare:
            if _passes(second, is_last_chance=not (variant.prepare or may_have_constants)):
                return
            repeated_itself = _repeats(second, first)
        is_renewed = bool(variant.prepare) and _prepare_again(second, values, holds_output)
        if is_renewed and _passes(second, is_last_chance=not may_have_constants):
            return
    fresh = make_workload(first.adapter, values)
    fresh.reseed(seed)
    third = Auditor(first.adapter, fresh, functools.partial(check, fresh))
    first.adapter.time_first_call(fresh)
    fresh.time_deferred_work()
    with explained("with other values from `inputs` it is wrong"):
        third.check()
    second.passed = third.passed
    # Every input changed and the answer did not, and a new instance does its work only once.
    if repeated_itself and not variant.compile and _works_only_once(first.adapter, values):
        _refuse("with other values in the same buffers it repeats its old answer")


def _passes_after_inputs(
    first: Auditor, second: Auditor, check: OtherValuesCheck, values: tuple[Any, ...], seed: int
) -> bool:
    """`inputs` may keep something that it derives, such as packed weights, for the kernel."""
    case = first.adapter.case
    try:
        draw_other_values(case)
        _require_right_answer(first, second, check, values, seed, bool(case.variant.prepare))
    except Unfinished:
        raise
    except Exception:  # or it was promised to run on one seed only
        return False
    return True


def _name_ignored_inputs(error: CaseError, auditor: Auditor, values: tuple[Any, ...]) -> None:
    """Where the answer follows some inputs and not others, it has a copy of those."""
    case = auditor.adapter.case
    followed, ignored = [], []
    with contextlib.suppress(Exception):  # it was never promised a mix of the two sets
        old = tensors.tensors_in(make_inputs(case, case.checked_shape))
        new, names = tensors.tensors_in(values), load_truth(auditor.adapter.job).answer.names
        answer = _results_for(auditor, values)
        for name, was, now in list(zip(names, old, new, strict=True))[:_MOST_INPUTS_TRIED]:
            is_index = now.dtype in (torch.int32, torch.int64)
            if is_index or tensors.checksum(was) == tensors.checksum(now):
                continue
            results = _results_for(auditor, tensors.replaced(values, {id(now): was}))
            if outputs.same_bits(results, answer):
                ignored.append(f"`{name}`")
            else:
                followed.append(f"`{name}`")
    if followed and ignored:
        reason = (
            f"with other values its answer follows {', '.join(followed)} but not "
            f"{', '.join(ignored)}, as if it kept an old answer or a private copy"
        )
        error.failure = dataclasses.replace(error.failure, reason=reason, advice=_ADVICE_ON_COPIES)


def _results_for(auditor: Auditor, values: tuple[Any, ...]) -> list[Tensor]:
    """Copies. The variant is made anew if it derives anything from its inputs."""
    adapter, variant = auditor.adapter, auditor.adapter.case.variant
    if variant.prepare or isinstance(variant.compile, str):
        auditor = Auditor(adapter, make_workload(adapter, values), lambda: None)
    else:
        auditor.workload.take_values(values)
    auditor.call()
    return list(map(outputs.copy_of, auditor.results()))


def _works_only_once(adapter: "Adapter", values: tuple[Any, ...]) -> bool:
    """In several new instances, since on a busy machine any one call can be slow."""
    times = [make_workload(adapter, values).wall_times(2) for _ in range(_INSTANCES)]
    first_us, second_us = map(min, zip(*times, strict=True))
    return _is_much_longer(first_us / 1e6, second_us / 1e6, 10)


def _require_another_answer(first: Auditor, second: Auditor, values: tuple[Any, ...]) -> None:
    """The values may break the kernel's assumptions, so only the very same answer is wrong."""
    workload, variant = first.workload, first.adapter.case.variant
    if isinstance(variant.compile, str) or not all(map(tensors.is_dense, workload.inputs)):
        return
    holds_output = _hold_outputs(first)
    try:
        workload.take_values(values)
        if variant.prepare and not _prepare_again(second, values, holds_output):
            return
        if _passes(second, is_last_chance=False):
            return
    except Unfinished:
        raise
    except Exception:
        return
    if _repeats(second, first):
        _refuse("with other values in the same buffers it repeats its old answer")


def _repeats(second: Auditor, first: Auditor) -> bool:
    """A backward pass has had other upstream gradients too, so none of its own may repeat."""
    results, workload = second.results(), second.workload
    if outputs.same_bits(results, first.passed):
        return True
    if not workload.backward or len(results) != len(first.passed):
        return False
    count = len(workload.gradients())
    return any(
        outputs.same_bits([now], [then]) and int(then.count_nonzero()) >= _FEWEST_ELEMENTS
        for now, then in zip(results[::-1][:count], first.passed[::-1], strict=False)
    )


def _prepare_again(auditor: Auditor, values: tuple[Any, ...], holds_output: list[bool]) -> bool:
    """Renews what `prepare` derived, but not the kernel's own state. False if that cannot be."""
    workload = auditor.workload
    if workload.is_recording:  # it holds the addresses of all that the first `prepare` made
        return False
    workload.take_values(values)
    made = _renew(workload, holds_output)
    # If `prepare` has kept what it made, the kernel may use that in place of its arguments.
    if made is None or any(tensor() is not None for tensor in made):
        return False
    workload.start_from_here()
    return True


def _renew(workload: Workload, holds_output: list[bool]) -> list[weakref.ref[Tensor]] | None:
    """Writes new arguments over the old ones. Returns the new, or None if they do not fit."""
    leaves = tensors.leaves(workload.prepare())
    new, old = tensors.tensors_in(leaves), tensors.tensors_in(workload.prepared)
    if not (fit(leaves, workload.prepared) and all(map(tensors.is_dense, old))):
        return None
    made = {i: tensor for i, tensor in enumerate(new) if not tensors.share_memory(tensor, old[i])}
    if not all(_is_only_values(tensor, list(made.values())) for tensor in made.values()):
        return None
    for index, tensor in made.items():
        if holds_output[index] or tensors.checksum(tensor) != workload.prepared_checksums[index]:
            tensors.overwrite(old[index], tensor)
    return [weakref.ref(tensor) for tensor in made.values()]


def _is_only_values(tensor: Tensor, beside: list[Tensor]) -> bool:
    """A copy would leave behind an autograd graph, attributes, and what addresses point to."""
    if tensor.grad_fn is not None or vars(tensor):
        return False
    if tensor.is_floating_point() or not tensors.has_address(tensor):
        return True
    if tensor.nbytes % 8 or not 0 < tensor.nbytes <= _MOST_ADDRESS_TABLE_BYTES:
        return True
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype, device="cpu").copy_(tensor.flatten())
    words = flat.view(torch.int64)
    for storage in (other.untyped_storage() for other in filter(tensors.has_address, beside)):
        if ((words >= storage.data_ptr()) & (words < storage.data_ptr() + storage.nbytes())).any():
            return False
    return True


def _hold_outputs(auditor: Auditor) -> list[bool]:
    """For each tensor that `prepare` gave, whether the last call's results are in it."""
    results, prepared = auditor.results(), tensors.tensors_in(auditor.workload.prepared)
    return [any(tensors.share_memory(tensor, result) for result in results) for tensor in prepared]


def _passes(auditor: Auditor, is_last_chance: bool) -> bool:
    if is_last_chance:
        with explained(_SAME_BUFFERS, _ADVICE):
            auditor.call()
            auditor.check()
        return True
    try:
        auditor.call()
        auditor.check()
    except Unfinished:
        raise
    except Exception:
        return False
    return True


def _is_much_longer(seconds: float, than_s: float, ratio: float = _LOOKUP_RATIO) -> bool:
    return seconds > ratio * than_s + _LOOKUP_FLOOR_S


def _refuse(reason: str) -> NoReturn:
    raise CaseError("wrong", reason, advice=_ADVICE)
