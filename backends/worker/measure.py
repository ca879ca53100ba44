"""The one measuring loop: a trial, from a fresh process to its samples."""

import functools
import gc
import time
from pathlib import Path
from statistics import median
from typing import Any

from ..adapter import Adapter, Compilation
from ..common import processes
from ..common.picks import compile_time_picks
from ..protocol import Finding, Job, StepResult
from . import phases, sampling
from .check import unchecked_gradients
from .clock import ClockGuard
from .common_pages import use_common_pages
from .interleave import Partner
from .memory import find_leak
from .sources import loaded_sources
from .start import make_workload, start_device
from .steady import steady_calls
from .trial_checks import TrialChecks
from .workload import Workload

_UNKNOWN_CACHE = Finding(
    "unknown_cache",
    "its compile function used no private cache. If it has another, `compile_s` is not cold",
    "Name the variable that places its cache under `cache_env`. If it keeps none, all is well.",
)


def measure(adapter: Adapter, job: Job, result: StepResult, server_start_s: float) -> None:
    partner = Partner(job.turns, on_device=bool(job.case.backend.resource)) if job.turns else None
    cache_was_filled = _is_cache_filled(job)
    result.metrics["init_s"] = server_start_s + start_device(adapter)
    clock = ClockGuard(Workload, type(adapter))
    workload = make_workload(adapter)
    checks = TrialChecks(adapter, workload)

    clock.check()
    first_call_s, compilation = first_call(adapter, workload)
    phases.enter("check")
    clock.check()
    if kind := workload.time_deferred_work():
        result.findings.append(_deferred_output(kind))
    checks.after_first_call()
    result.findings += unchecked_gradients(job, workload)

    grown = _sample_steady_calls(adapter, workload, checks, result, partner)
    phases.enter("check after timing")  # a kernel with state can be right only the first time
    clock.check()
    call_s = _steady_us(result.samples) / 1e6
    checks.after_timing(call_s)
    calls = len(sampling.primary(result.samples))
    if leak := find_leak(workload, adapter.memory_in_use, grown, calls):
        result.findings.append(leak)
    checks.with_other_values(call_s)
    result.details |= checks.counts()

    _record_first_call(result, first_call_s, compilation)
    compilation.seconds += workload.build_s
    result.metrics |= compilation.metrics(job.cold, cache_was_filled)
    if job.cold and workload.build_s and not (job.case.variant.cache_env or _is_cache_filled(job)):
        result.findings.append(_UNKNOWN_CACHE)
    phases.enter("finish")
    adapter.finish_trial(workload, result)
    result.details |= loaded_sources(job)
    if picks := compile_time_picks(Path(job.cache_dir)):
        result.details["autotune"] = picks | result.details.get("autotune", {})


def _is_cache_filled(job: Job) -> bool:
    return any(path.is_file() for path in Path(job.cache_dir).rglob("*"))


def time_cached_compile(adapter: Adapter, result: StepResult) -> None:
    """A first call on a cache that holds the autotuner's picks too, as a user's would."""
    start_device(adapter)
    workload = make_workload(adapter)
    first_call_s, compilation = first_call(adapter, workload)
    if compilation.inseparable:
        compilation.seconds = max(first_call_s - adapter.time_first_call(workload), 0.0)
    compilation.seconds += workload.build_s
    result.metrics |= compilation.metrics(cold=False, cache_was_filled=True)


def first_call(adapter: Adapter, workload: Workload) -> tuple[float, Compilation]:
    """Its seconds, and the compiling that was part of them."""
    phases.enter("first call")
    forward = Compilation()
    if adapter.case.mode == "backward":
        started = time.perf_counter()
        with adapter.compiling() as forward:
            workload.reset()
        if forward.inseparable:
            forward.seconds = time.perf_counter() - started
    backward = workload.backward
    prepared_s = backward.preparing_s if backward else 0.0
    with adapter.compiling() as compilation:
        seconds = adapter.time_first_call(workload)
    if backward:
        seconds -= backward.preparing_s - prepared_s
    compilation.add(forward)
    return seconds + forward.seconds, compilation


def _deferred_output(kind: type) -> Finding:
    return Finding(
        "deferred_output",
        f"it returns a {kind.__name__}, which can compute when it is read, so reading it is timed",
        "Return plain tensors.",
    )


def _sample_steady_calls(
    adapter: Adapter,
    workload: Workload,
    checks: TrialChecks,
    result: StepResult,
    partner: Partner | None,
) -> int:
    """Returns the bytes by which the timed calls raised the memory in use."""
    job, rules = adapter.job, adapter.case.measure
    phases.enter("warm-up")
    if job.turns and not job.case.backend.resource:
        use_common_pages(workload.read_only_inputs(), Path(job.turns.mine).parent)
    gc.collect()
    contention = processes.watch_contention()
    warm_us: list[float] = []
    in_use = 0

    def warm(count: int) -> sampling.Samples:
        nonlocal in_use
        in_use = adapter.memory_in_use()  # not after warm-up, since it cools the caches
        times = adapter.sample_warm_up(workload, count)
        warm_us.extend(sampling.primary(times))
        return times

    before_turns = bool(partner) and not job.case.backend.resource
    with checks.during_warm_up():
        result.details |= sampling.warm_up(warm, rules, before_turns=before_turns)
    phases.enter("sampling")
    watching = checks.during_sampling(min(warm_us, default=0) / 1e6)
    with watching, adapter.compiling() as recompilation:
        sample = functools.partial(_sample_without_collector, adapter, workload)
        with steady_calls(sample, on_host_clock=adapter.timer == "wall") as steady:
            if partner:
                result.samples, result.pair = partner.take_turns(steady, rules)
            if not result.samples:  # alone, or its partner failed
                result.samples, result.details["stopped"] = sampling.collect(steady, rules)
    if "latency_us" in result.samples:
        result.metrics["mean_us"] = steady.mean_us()
    if not job.case.backend.resource:
        result.details["contended_share"] = contention()
    if recompilation.seconds:
        result.findings.append(
            Finding(
                "recompile",
                "it compiled again while it was being timed, so the latency includes compilation",
                "Keep shapes and Python values the same from call to call.",
                {"compile_s": recompilation.seconds},
            )
        )
        return 0  # each compile keeps memory
    return adapter.memory_in_use() - in_use


def _sample_without_collector(adapter: Adapter, workload: Workload, count: int) -> Any:
    gc.disable()
    try:
        return adapter.sample(workload, count)
    finally:
        gc.enable()


def _steady_us(samples: sampling.Samples) -> float:
    return median(samples.get("wall_us") or samples["latency_us"])


def _record_first_call(result: StepResult, first_call_s: float, compilation: Compilation) -> None:
    steady_us = _steady_us(result.samples)
    if compilation.inseparable:
        compilation.seconds = max(first_call_s - steady_us / 1e6, 0.0)
        return
    result.details["first_call_us"] = (first_call_s - compilation.seconds) * 1e6
    # Kept when negative, so that the median over trials is not biased upwards.
    result.metrics["startup_us"] = result.details["first_call_us"] - steady_us
