"""The check step: runs the launcher in Triton's interpreter and holds it against the reference."""

import contextlib
import dataclasses
import re
import signal
import traceback
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from traceback import FrameSummary
from typing import Any, NoReturn

import triton
from triton.runtime.errors import InterpreterError

from ...adapter import (
    Adapter,
    check_against_reference,
    compute_reference,
    count_work,
    enter_phase,
    make_inputs,
    make_workload,
    use_cache,
)
from ...protocol import CaseError, Finding, StepResult
from ...worker import tensors
from .. import triton_internals
from ..targets import NotCapturable
from . import libdevice, narrow_floats, semantics
from .autotune import ChooseConfig, Fitting
from .memory import GuardedMemory, StrayWrite
from .tensors import CudaTensors, plainly

interpreter = triton_internals.require("triton.runtime.interpreter")

_ON_A_GPU = "Run it on the cuda backend, which checks every shape."
_RESTORE = (
    "Tuning runs the kernel many times on the same arguments: in @triton.autotune, list those that "
    "it updates under restore_value, or those that must start at zero under reset_to_zero"
)
_TRITON = f"{Path(triton.__file__).parent}/"
_OURS = str(Path(__file__).parents[1])


class _NotChecked(BaseException):
    """Its arguments are the reason and the next step."""


def check(
    adapter: Adapter, result: StepResult, cuda: CudaTensors, fitting: Fitting | None, left_out: int
) -> None:
    """Raises CaseError for a variant at fault. `fitting` is None if it was not captured.

    `left_out` counts the autotune configs that were not compiled.
    """
    job = adapter.job
    use_cache(adapter, Path(job.case_dir, "check-cache"))
    memory, tuner, passed = GuardedMemory(), ChooseConfig(fitting or {}), 0
    captured = fitting is not None and job.case.checked_shape == job.case.shape
    cuda.watchers.append(memory.watch)
    try:
        with _cpu_time_limit(adapter.options["check_timeout_s"]):
            _compute_reference_if_small(adapter, result)
            for number in range(tuner.rounds):
                tuner.start_round(number)
                _check_once(adapter, tuner, captured)
                passed += 1
            if tuner.resets_to_zero:
                tuner.is_tuned = True
                _check_once(adapter, tuner, captured)
            # Last, since what tuning leaves behind can also hide a fault of every later call.
            if tuner.has_tuned:
                tuner.is_tuned, tuner.runs_while_tuning = False, True
                for number in range(tuner.rounds):
                    tuner.start_round(number)
                    _check_once(adapter, tuner, captured)
    except _NotChecked as stop:
        if tuner.runs_while_tuning:
            what = "the call that tunes was not"
        elif tuner.is_tuned:
            what = "a call after tuning was not"
        elif passed:
            what = f"only {passed} of {tuner.rounds} configs were"
        else:
            what = "the output was not"
        reason, next_step = stop.args
        result.findings.append(Finding("not_checked", f"{what} checked: {reason}", next_step))
    else:
        if left_out:
            message = f"{left_out} of its autotune configs went uncompiled and unchecked"
            next_step = "A GPU may choose any of them. Raise backend.max_autotune_configs."
            result.findings.append(Finding("not_checked", message, next_step))
    result.details["checked"] = passed > 0
    if memory.stray_reads:
        message = f"it reads {memory.stray_reads} elements outside its tensors"
        result.findings.append(Finding("out_of_bounds_read", message, "Give that load a mask."))


def _compute_reference_if_small(adapter: Adapter, result: StepResult) -> None:
    case, shape = adapter.case, adapter.case.checked_shape
    enter_phase("inputs")
    # A backward pass whose work is not counted does at least that of its forward pass.
    flops = count_work(case.variant.flops, shape, case.mode) or count_work(
        case.variant.flops, shape
    )
    _require_small(adapter, "flops", flops)
    inputs = make_inputs(case, shape)
    given = tensors.tensors_in(inputs)
    _require_small(adapter, "elements", sum(tensor.numel() for tensor in given))
    try:
        compute_reference(adapter.job, inputs, "cpu", result)
    except (NotCapturable, NotImplementedError) as error:
        raise _NotChecked(f"the reference cannot run on the CPU ({error})", _ON_A_GPU) from None


def _require_small(adapter: Adapter, unit: str, amount: float) -> None:
    option = f"check_max_{unit}"
    limit = adapter.options[option]
    if amount > limit:
        raise _NotChecked(
            f"{amount:.3g} {unit} are too many for Triton's interpreter (the limit is {limit:.3g})",
            f"Add a small shape, raise backend.{option}, or run it on the cuda backend.",
        )


def _check_once(adapter: Adapter, tuner: ChooseConfig, captured: bool) -> None:
    case = adapter.case
    try:
        workload = make_workload(adapter, make_inputs(case, case.checked_shape))
        enter_phase("interpreter")
        workload.reset()
        workload.run()
    except NotCapturable as error:
        raise _NotChecked(str(error), _ON_A_GPU) from None
    except CaseError:
        raise
    except Exception as error:
        _assign_blame(error, captured, _with_configs(tuner))
    enter_phase("check")
    try:
        with plainly():
            check_against_reference(adapter.job, workload)
    except CaseError as error:
        reason = f"{error.failure.reason} (in Triton's interpreter{_with_configs(tuner)})"
        advice = _RESTORE if tuner.runs_while_tuning else error.failure.advice
        error.failure = replace(error.failure, reason=reason, advice=advice)
        raise


def _assign_blame(error: Exception, captured: bool, configs: str) -> NoReturn:
    """Tells a fault of the variant from something that the interpreter cannot do.

    `captured`: the compile step ran this very launch to its end, and Triton compiled it all.
    """
    cause: BaseException = error
    while isinstance(cause, InterpreterError) and cause.__cause__:
        cause = cause.__cause__
    frames = traceback.extract_tb(cause.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith((_TRITON, _OURS))]
    place = f" at {Path(own[-1].filename).name}:{own[-1].lineno}: {own[-1].line}" if own else ""
    where = f"{place} (in Triton's interpreter{configs})"
    summary = f"{type(cause).__name__}: {str(cause)[:300]}"
    if isinstance(cause, StrayWrite):
        raise CaseError("wrong", f"{cause}{where}") from error
    if frames[-1].name in ("create_assert", "create_assume"):
        raise CaseError("crashed", summary + where) from error
    if cause is error:
        if _is_the_launchers_fault(error, frames[-1], captured):
            raise error
    elif not captured and _would_not_compile(cause, frames[-1]):
        raise CaseError("compile_error", summary + where) from error
    traceback.print_exception(error)
    if isinstance(cause, NotImplementedError) and frames[-1].filename.startswith(_OURS):
        why = f"it uses {cause}"
    elif cause is error and _wants_a_kernel(error):
        why = "its launcher uses the compiled kernel, and the interpreter compiles none"
    else:
        why = f"it stops with {summary}"
    reason = f"Triton's interpreter cannot run it: {why}{',' if place else ''}{place}"
    raise _NotChecked(reason, _ON_A_GPU) from None


def _is_the_launchers_fault(error: Exception, frame: FrameSummary, captured: bool) -> bool:
    if captured:  # all that is new to it is the values that its kernels computed
        return re.search(r"out of (bounds|range)", str(error)) is not None
    return not _wants_a_kernel(error) and not frame.filename.startswith(_TRITON)


def _wants_a_kernel(error: Exception) -> bool:
    """A launch returns the compiled kernel on a GPU, and None in the interpreter."""
    return re.search("NoneType|InterpretedFunction", str(error)) is not None


def _would_not_compile(error: BaseException, frame: FrameSummary) -> bool:
    """The language's own checks are the same in the compiler and the interpreter."""
    by_language = frame.filename.startswith((f"{_TRITON}language/", f"{_TRITON}_utils"))
    if by_language or frame.name == "_new_static_assert":
        return isinstance(error, ValueError | AssertionError)
    return isinstance(error, NameError)


def _with_configs(tuner: ChooseConfig) -> str:
    configs = "".join(f", with {kernel} [{config}]" for kernel, config in tuner.chosen.items())
    if tuner.runs_while_tuning:
        return f"{configs}, in the call that tunes"
    later = ", on a later call; reset_to_zero acts only in the call that tunes"
    return configs + (later if tuner.is_tuned else "")


def adjust_interpreter() -> None:
    """Once, before any kernel is imported."""
    builder = interpreter.interpreter_builder
    # Its tests for overflow take most of the time, and report nothing outside debug mode.
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)
    narrow_floats.install()
    semantics.install()
    libdevice.install()
    builder.create_inline_asm = _refuse_assembly
    patch_tensor = interpreter._patch_lang_tensor

    def patch_with_index(tensor: Any, *rest: Any) -> None:
        patch_tensor(tensor, *rest)
        # Before Triton 3.7, a loop over a run-time bound fails with NumPy 2.4.
        tensor.__index__ = lambda self: int(self.handle.data.item())

    interpreter._patch_lang_tensor = patch_with_index


def _refuse_assembly(*_: Any) -> NoReturn:
    raise NotImplementedError("inline assembly (tl.inline_asm_elementwise)")


@contextlib.contextmanager
def _cpu_time_limit(seconds: float) -> Iterator[None]:
    """Programs run one after another here, so a kernel in which they wait for each other hangs."""

    def stop(*_: object) -> NoReturn:
        raise _NotChecked(
            f"Triton's interpreter did not finish in {seconds:g} s",
            "Add a smaller shape, raise backend.check_timeout_s, or run it on the cuda backend.",
        )

    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
