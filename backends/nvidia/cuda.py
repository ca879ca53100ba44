"""NVIDIA GPUs: eager, `torch.compile` and Triton variants, timed by the profiler's records.

CUPTI stays attached after a capture and slows every later launch, so all that the host's clock
or CUDA events time comes before a process's first capture.
"""

import contextlib
import gzip
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

import torch

from ..adapter import Adapter, Compilation, Workload, enter_phase, make_workload, start_device
from ..protocol import (
    CaseError,
    Failure,
    Finding,
    Job,
    OperatorProfile,
    Procedure,
    Step,
    StepResult,
)
from . import compiled_kernels, triton_compiler
from .kineto.operators import by_kernel
from .kineto.trace import Trace
from .nvml import Gpu, Nvml, NvmlError
from .timing import attribution, health, jit, metrics, peaks
from .timing.card import identify, is_mig, settings, why_unsupported
from .timing.cuda_graphs import replay_as_graph
from .timing.device import Gpus, forbid_tf32, tf32_flags
from .timing.timer import EventTime, Profiler, Timer, disagreement

__all__ = ["CudaAdapter"]

# Each capture costs time and reliability, so a batch is filled up to one of these.
_BATCH_CALLS, _BATCH_US = 100, 500_000
_BURST_LEAD_IN_S = 0.02
_EVENT_CALLS = 20
_EAGER_CALLS = 5
_MACHINE_FAULTS = (
    "uncorrectable ECC error",
    "uncorrectable NVLink error",
    "busy or unavailable",
    "system not yet initialized",
)


class CudaAdapter(Adapter):
    _gpus_class = Gpus

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._cold = self.options.get("cache", "cold") == "cold"
        self._graphs = bool(self.options.get("graphs"))
        self.timer = "profiler_graph_span" if self._graphs else "profiler_busy"
        self._trace_file = Path(job.case_dir, "cuda-trace.json")
        self._jit_timer = jit.JitTimer()
        self._launched: jit.Launched | None = None
        self._metrics: dict[str, float] = {}
        self._warm_us = 0.0
        self._eager_us: float | None = None
        self._events: EventTime | None = None

    @classmethod
    def preload(cls, torch_compile: bool) -> None:
        # Not Inductor: asking whether CUDA is available starts the driver, which no fork survives.
        with contextlib.suppress(ImportError):
            import triton  # noqa: F401

    def open(self) -> None:
        torch.set_num_threads(self.case.backend.threads)
        self._gpus = self._gpus_class()
        self._cards = self._gpus.cards[: self.case.variant.devices]
        self.device = self._gpus.device
        self._visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
        self._nvml: Nvml | None = None
        self._monitored: list[Gpu] = []
        with contextlib.suppress(NvmlError):
            self._nvml = Nvml()
            self._monitored = identify(self._cards, self._visible, self._nvml.gpus())
        profiler = Profiler(self._record, self._gpus.mark)
        self._timer = Timer(self._gpus, profiler, self._read_health, self._cold)

    def describe(self) -> dict[str, str]:
        card = self._cards[0]
        described = {
            "device": card.name,
            "timer": self.timer,
            "cache": "cold" if self._cold else "warm",
            "arch": f"sm_{card.arch}",
            "cuda": self._gpus.cuda_version,
        }
        if self._nvml:
            with contextlib.suppress(NvmlError):
                described["driver"] = self._nvml.driver_version()
        described |= settings(self._monitored) | tf32_flags()
        return described | triton_compiler.versions(card.arch)

    def unsupported(self) -> str | None:
        return why_unsupported(self.case, self._cards, self._graphs, self._gpus.cuda_version)

    def synchronize(self, outputs: Any) -> None:
        self._gpus.synchronize()

    def memory_in_use(self) -> int:
        return self._gpus.allocated_bytes()

    def start_compiler(self) -> None:
        super().start_compiler()
        if "triton" in sys.modules:
            try:
                self._gpus.start_triton()
                triton_compiler.compile_dummy(self._cards[0].arch)
            except Exception:
                # A variant that needs Triton will fail with its own error. The others can run.
                print(f"Triton cannot start:\n{traceback.format_exc()}", file=sys.stderr)

    @contextlib.contextmanager
    def compiling(self) -> Iterator[Compilation]:
        self._jit_timer = jit.JitTimer()
        with super().compiling() as compilation, self._jit_timer.watch(compilation):
            yield compilation
        compilation.inseparable |= self._jit_timer.is_inseparable

    def sample(self, workload: Workload, count: int) -> dict[str, list[float]]:
        rules, lead_in_s = self.case.measure, 0.0
        if self.job.turns and self._timer.example:  # the other side has kept the clock up
            lead_in_s = _BURST_LEAD_IN_S
        elif rules.samples is None:
            count = max(count, min(_BATCH_CALLS, int(_BATCH_US / self._warm_us)))
            lead_in_s = rules.min_warmup_s
        samples, is_first = {}, self._timer.example is None
        if is_first:
            samples["wall_us"] = self._timer.wall_times(workload, count)
            if len(self._cards) == 1:  # events see one device
                self._events = self._timer.event_time(workload, min(count, _EVENT_CALLS))
        try:
            calls = list(map(self._timed_part, self._timer.profile(workload, count, lead_in_s)))
            samples |= attribution.named_kernel_times(calls, self.case.variant.device_kernels)
        except CaseError:
            self._keep_trace()
            raise
        if is_first and self.job.trial == 0:
            self._keep_trace()
        busy = [attribution.busy_us(call.events) for call in calls]
        if not self._graphs:
            return samples | {"latency_us": busy}
        spans = [attribution.span_us(call.events) for call in calls]
        return samples | {"busy_us": busy, "latency_us": spans}

    def profile_operators(self, workload: Workload, count: int) -> Iterable[OperatorProfile]:
        calls = map(self._timed_part, self._timer.profile(workload, count, _BURST_LEAD_IN_S))
        latency_us = attribution.span_us if self._graphs else attribution.busy_us
        return [by_kernel(call.events, latency_us(call.events)) for call in calls]

    def _timed_part(self, call: attribution.Call) -> attribution.Call:
        return attribution.graph_only(call) if self._graphs else call

    def time_first_call(self, workload: Workload) -> float:
        seconds = super().time_first_call(workload)
        if self._jit_timer.autotune_s > 0:
            self._metrics["autotune_s"] = self._jit_timer.autotune_s
        return seconds - self._jit_timer.autotune_s

    def sample_warm_up(self, workload: Workload, count: int) -> dict[str, list[float]]:
        if self._launched is None:
            self._inspect_call(workload)
            if self._graphs:
                self._eager_us = median(self._timer.warm(workload, _EAGER_CALLS))
                replay_as_graph(self._gpus, workload)
        times = self._timer.warm(workload, count)
        self._warm_us = median(times)
        return {"wall_us": times}

    def _inspect_call(self, workload: Workload) -> None:
        """One untimed call, made before the flush buffer or a graph takes any memory."""
        workload.reset()
        with jit.watch_launches() as self._launched:
            peak = self._gpus.peak_bytes(workload.run)
        peak -= sum(copy.nbytes for copy in workload.snapshots if copy.layout == torch.strided)
        if peak > 0:
            self._metrics["peak_memory_bytes"] = peak

    def finish_trial(self, workload: Workload, result: StepResult) -> None:
        super().finish_trial(workload, result)
        timer, latency_us = self._timer, median(result.samples["latency_us"])
        assert timer.example and self._launched
        result.environment |= tf32_flags()  # the variant may have changed them
        result.metrics |= self._metrics | health.clocks(timer.kept_readings)
        own_processes = 2 if self.job.turns else 1
        result.findings += health.findings(
            timer.kept_readings, timer.discarded_readings, own_processes
        )
        result.details["monitored"] = bool(timer.kept_readings)
        if not timer.kept_readings:
            result.findings.append(health.NOT_MONITORED)
        if limits := health.clock_limits(timer.kept_readings):
            result.details["clock_limits"] = limits
        if self._eager_us and "startup_us" in result.metrics:  # the first call was no replay
            result.metrics["startup_us"] = result.details["first_call_us"] - self._eager_us
        if self._events:
            result.details["event_us"] = self._events.us
            slowdown = health.slowdown(timer.kept_readings)
            finding = disagreement(latency_us, len(timer.example.events), self._events, slowdown)
            if finding:
                result.findings.append(finding)
        metrics.add_kernels(result, self._timed_part(timer.example), self._launched)
        if self.job.trial == 0:
            compiled_kernels.keep_code(self._launched.kernels(), self.artifacts_dir)
        self._hold_against_peak(workload, result, latency_us)

    def _hold_against_peak(self, workload: Workload, result: StepResult, latency_us: float) -> None:
        card = self._cards[0]
        peak = peaks.peak_of(card.name)
        if not peak or is_mig(self._cards, self._visible):
            return
        # From a cold start every read comes from memory, but writes may not have got there yet.
        cached_bytes = card.l2_bytes if self._cold else None
        allows_tf32 = result.environment["tf32_matmul"] == "true"
        work = metrics.work_of(self.case, workload, allows_tf32, cached_bytes)
        peaks.refuse_impossible(peak, work, latency_us)
        result.metrics |= peaks.shares(peak, work, latency_us)

    def procedure(self) -> Procedure:
        return Procedure(each_trial=[Step("measure"), Step("trace first call")], takes_turns=True)

    def run_step(self, name: str, result: StepResult) -> None:
        """The start-up gap needs a first call under the profiler, and `startup_us` one without."""
        if not self.job.cold or self.case.profiled_metric:
            return
        start_device(self)
        workload = make_workload(self)
        enter_phase("first call")
        workload.get_ready()
        try:
            gap_us = attribution.startup_gap_us(self._timer.profile_first_call(workload))
        except (attribution.BadTrace, CaseError) as error:
            message = f"the first call's trace gives no start-up gap: {error}"
            result.findings.append(Finding("no_startup_gap", message, "The other numbers stand."))
            return
        if gap_us:
            result.metrics["startup_gap_us"] = gap_us

    def reference_device(self) -> str:
        forbid_tf32()  # in the set-up process only, for a reference that runs in float32
        return self._gpus.device

    def classify_error(self, error: BaseException) -> Failure | None:
        first_line = str(error).strip().partition("\n")[0]
        if isinstance(error, torch.cuda.OutOfMemoryError):
            reason = f"out of memory on the GPU: {first_line[:400]}"
            return Failure("crashed", reason, code="out_of_memory")
        if isinstance(error, RuntimeError) and any(f in first_line for f in _MACHINE_FAULTS):
            return Failure("lost", f"the GPU failed: {first_line}", code="device_unavailable")
        return triton_compiler.explain(error) or super().classify_error(error)

    def _record(self, work: Callable[[], object]) -> Trace:
        # Recording operators slows the host, which would widen the start-up gap.
        return self._gpus.record(work, self._trace_file, operators=self.job.step == "measure")

    def _read_health(self) -> health.Readings:
        if self._nvml:
            with contextlib.suppress(NvmlError):
                return [(gpu, self._nvml.read(gpu)) for gpu in self._monitored]
        return []

    def _keep_trace(self) -> None:
        if self._trace_file.exists():
            kept = self.artifacts_dir / "cuda-trace.json.gz"
            kept.write_bytes(gzip.compress(self._trace_file.read_bytes(), compresslevel=3))
