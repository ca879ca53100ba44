"""The compile step: calls the launcher, and reports what Triton compiled for it."""

import dataclasses
import time
from dataclasses import dataclass
from typing import Any

from .. import _processes
from .._wire import Finding, Job, Report
from ..adapter import Adapter, Compilation, Workload
from ..worker import _inputs, _measure, _phase, _tensors, _user_code
from . import _aot_blame, _triton
from ._aot_autotune import CompileConfigs, Fitting, Tuning
from ._aot_driver import Driver, Launch
from ._aot_resources import keep_ptxas_logs
from ._aot_targets import NotCapturable
from ._aot_tensors import CudaTensors
from ._aot_unknown import UnknownValues

_FIGURES = ("registers", "spill_bytes", "shared_memory_bytes")


@dataclass(frozen=True)
class _Kernel:
    name: str
    config: str | None
    registers: int
    spill_bytes: int
    shared_memory_bytes: int
    num_warps: int
    num_stages: int

    def __str__(self) -> str:
        return f"{self.name} [{self.config}]" if self.config else self.name


def compile_kernels(
    adapter: Adapter, job: Job, report: Report, driver: Driver, cuda: CudaTensors
) -> Fitting:
    _measure.use_case_caches(adapter, job)
    keep_ptxas_logs()
    limit = adapter.options["max_autotune_configs"]
    tuner, unknown, compilation = CompileConfigs(limit), UnknownValues(), Compilation()
    launched: dict[str, _Kernel] = {}

    def record(launch: Launch) -> None:
        unknown.passed_to(launch.metadata.name, launch.tensors)
        launched.setdefault(launch.metadata.hash, _kernel(launch, tuner.current))

    driver.on_launch = record
    cuda.watchers.append(unknown.refuse_reads)
    with unknown:
        workload, built_s = _prepare(adapter, job, unknown)
        launched.clear()  # what `prepare` launches is not the variant
        _phase.enter("launch")
        started, waited = time.perf_counter(), _processes.seconds_kept_waiting()
        with _triton.watch(compilation), _aot_blame.naming_the_line(workload.run):
            workload.run()
    if job.cold:  # a cached compile is too short to say
        waited = _processes.seconds_kept_waiting() - waited
        report.details["contended_share"] = round(waited / (time.perf_counter() - started), 4)
    if not launched:
        raise NotCapturable("it launches no Triton kernel")
    if seconds := built_s + compilation.seconds:
        _measure.record_compile(report, job, seconds, compilation, cache_was_filled=not job.cold)
    _report(report, list(launched.values()), tuner.tunings, limit)
    return {name: tuning.fitting for name, tuning in tuner.tunings.items()}


def _prepare(adapter: Adapter, job: Job, unknown: UnknownValues) -> tuple[Workload, float]:
    case = job.case
    _phase.enter("import")
    _user_code.find(case.variant.fn)
    _phase.enter("inputs")
    workload = Workload(adapter, case.variant, _inputs.make_inputs(case, case.shape))
    # Writing any other input is `wrong`, so the launcher may read these at any time.
    unknown.never_written(_tensors.tensors([workload._inputs[i] for i in workload._guarded]))
    return workload, _measure._build(adapter, job, workload)


def _kernel(launch: Launch, config: str | None) -> _Kernel:
    metadata, resources = launch.metadata, launch.resources
    return _Kernel(
        name=metadata.name,
        config=config,
        registers=resources.registers,
        spill_bytes=resources.spill_bytes,
        shared_memory_bytes=metadata.shared,
        num_warps=metadata.num_warps,
        num_stages=metadata.num_stages,
    )


def _report(report: Report, kernels: list[_Kernel], tunings: dict[str, Tuning], limit: int) -> None:
    largest = {name: max(kernels, key=lambda kernel: getattr(kernel, name)) for name in _FIGURES}
    report.metrics |= {name: getattr(kernel, name) for name, kernel in largest.items()}
    sources = {name: str(kernel) for name, kernel in largest.items()}
    report.details |= {"kernels": list(map(dataclasses.asdict, kernels)), "figures_for": sources}
    if (worst := largest["spill_bytes"]).spill_bytes:
        finding = _triton.spill_finding(str(worst), worst.spill_bytes, worst.registers)
        if len(kernels) > 1:
            spilling = sum(kernel.spill_bytes > 0 for kernel in kernels)
            message = f"{finding.message}; {spilling} of {len(kernels)} compiled kernels spill"
            finding = dataclasses.replace(finding, message=message)
        report.findings.append(finding)
    if tunings:
        report.findings.append(_autotune_finding(tunings, sources, limit))


def _autotune_finding(tunings: dict[str, Tuning], sources: dict[str, str], limit: int) -> Finding:
    counts, figures = [], dict[str, list[str]]()
    for name, tuning in tunings.items():
        tried = len(tuning.fitting) + len(tuning.rejected)
        rejected = f" ({len(tuning.rejected)} unusable here)" if tuning.rejected else ""
        counts.append(f"{tried} of {name}'s {tried + len(tuning.left_out)} configs{rejected}")
    for figure, kernel in sources.items():
        figures.setdefault(kernel, []).append(figure)
    origins = "; ".join(f"{', '.join(names)} for {kernel}" for kernel, names in figures.items())
    evidence: dict[str, Any] = {name: vars(tuning) for name, tuning in tunings.items()}
    limited = any(tuning.left_out for tuning in tunings.values())
    return Finding(
        "autotune_configs",
        f"compiled {' and '.join(counts)}. Each figure is the largest among them: {origins}",
        f"Raise backend.max_autotune_configs (now {limit}) to compile the rest." if limited else "",
        {"configs": evidence, "limit": limit, "figures_for": sources},
    )
