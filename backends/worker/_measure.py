"""The one measuring loop: a trial, from a fresh process to its samples."""

import functools
import gc
import os
import time
from pathlib import Path
from statistics import median
from typing import Any

from .. import _processes
from .._wire import Finding, Job, Report
from ..adapter import Adapter, Compilation
from . import _inputs, _phase, _timing, _user_code
from ._check import check_outputs, check_sane
from ._reference import load_truth
from ._sources import loaded_sources
from ._turns import Partner
from ._workload import Workload


def measure(adapter: Adapter, job: Job, report: Report, server_start_s: float) -> None:
    case, variant = job.case, job.case.variant
    partner = Partner(job.turns, on_device=bool(case.backend.resource)) if job.turns else None
    cache_was_filled = any(path.is_file() for path in Path(job.cache_dir).rglob("*"))
    report.metrics["init_s"] = server_start_s + _start_device(adapter, job)
    _phase.enter("import")
    _user_code.find(variant.fn)
    _phase.enter("inputs")
    workload = Workload(adapter, variant, _inputs.make_inputs(case, case.shape))

    built_s = _build(adapter, job, workload)
    with adapter.compiling() as compilation:
        _phase.enter("first call")
        first_call_s = adapter._first_call(workload)
    _phase.enter("check")
    _check_first_call(adapter, job, workload)

    _sample_steady_calls(adapter, job, workload, report, partner)
    _phase.enter("check after timing")  # a kernel with state can be right only the first time
    _check_timed_call(job, workload)

    _record_first_call(report, first_call_s, compilation)
    if compile_s := built_s + compilation.seconds:
        record_compile(report, job, compile_s, compilation, cache_was_filled)
    _phase.enter("finish")
    adapter._finish(workload, report)
    report.details |= loaded_sources(job)


def record_compile(
    report: Report, job: Job, seconds: float, compilation: Compilation, cache_was_filled: bool
) -> None:
    """Files the time as cold or cached, or not at all where that cannot be known."""
    if job.cold or compilation.cache_hit is False:
        kind = "compile"
    elif compilation.cache_hit or cache_was_filled:
        kind = "compile_cached"
    else:
        return
    report.metrics[f"{kind}_s"] = seconds
    for stage, stage_s in compilation.stages.items():
        if stage_s > 0:
            report.metrics[f"{kind}.{stage}_s"] = stage_s


def _start_device(adapter: Adapter, job: Job) -> float:
    _phase.enter("device")
    started = time.perf_counter()
    adapter.open()
    adapter._use_cache(Path(job.case_dir, "dummy-cache"))
    adapter.start_compiler()
    elapsed = time.perf_counter() - started
    use_case_caches(adapter, job)
    return elapsed


def use_case_caches(adapter: Adapter, job: Job) -> None:
    adapter._use_cache(Path(job.cache_dir))
    for name in job.case.variant.cache_env:
        Path(job.cache_dir, name).mkdir(exist_ok=True)
        os.environ[name] = str(Path(job.cache_dir, name))


def _build(adapter: Adapter, job: Job, workload: Workload) -> float:
    """Gives the workload its compiled function. Returns the time that a compile function took."""
    compile_with = job.case.variant.compile
    if compile_with is True:
        workload._function = adapter.torch_compile(workload._function)
    elif compile_with:
        compile_function = _user_code.find(compile_with)
        _phase.enter("compile")
        started = time.perf_counter()
        workload._function = compile_function(*workload._arguments)
        elapsed = time.perf_counter() - started
        if not callable(workload._function):
            raise TypeError(f"{compile_with} must return the compiled function")
        workload.reset()  # it may have run the kernel
        return elapsed
    return 0.0


def _check_first_call(adapter: Adapter, job: Job, workload: Workload) -> None:
    _check_timed_call(job, workload)
    case = job.case
    if _inputs.checked_shape(case) != case.shape:
        checked = Workload(
            adapter, case.variant, _inputs.make_inputs(case, _inputs.checked_shape(case))
        )
        _build(adapter, job, checked)
        _phase.enter("check")
        adapter.synchronize(checked.run())
        check_outputs(checked, load_truth(job), case.variant.tolerance)


def _check_timed_call(job: Job, workload: Workload) -> None:
    if _inputs.checked_shape(job.case) == job.case.shape:
        check_outputs(workload, load_truth(job), job.case.variant.tolerance)
    else:
        check_sane(workload, load_truth(job))


def _sample_steady_calls(
    adapter: Adapter, job: Job, workload: Workload, report: Report, partner: Partner | None
) -> None:
    rules = job.case.measure
    _phase.enter("warm-up")
    gc.collect()
    contention = _processes.watch_contention()
    report.details |= _timing.warm_up(functools.partial(adapter._warm, workload), rules)
    _phase.enter("sampling")
    with adapter.compiling() as recompilation:
        sample = functools.partial(_sample_without_collector, adapter, workload)
        if partner:
            report.samples, bursts = partner.take_turns(sample, rules)
            report.details |= bursts
        if not report.samples:  # alone, or its partner failed
            report.samples, report.details["stopped"] = _timing.collect(sample, rules)
    if not job.case.backend.resource:
        report.details["contended_share"] = contention()
    if recompilation.seconds:
        report.findings.append(
            Finding(
                "recompile",
                "it compiled again while it was being timed, so the latency includes compilation",
                "Keep shapes and Python values the same from call to call.",
                {"compile_s": recompilation.seconds},
            )
        )


def _sample_without_collector(adapter: Adapter, workload: Workload, count: int) -> Any:
    gc.disable()
    try:
        return adapter.sample(workload, count)
    finally:
        gc.enable()


def _record_first_call(report: Report, first_call_s: float, compilation: Compilation) -> None:
    steady_us = median(report.samples.get("wall_us") or report.samples["latency_us"])
    if compilation.inseparable:
        compilation.seconds = max(first_call_s - steady_us / 1e6, 0.0)
        return
    report.details["first_call_us"] = (first_call_s - compilation.seconds) * 1e6
    # Kept when negative, so that the median over trials is not biased upwards.
    report.metrics["startup_us"] = report.details["first_call_us"] - steady_us
