"""torch-xla's lazy tensors, on any PJRT device."""

import contextlib
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

import torch
import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as xla_metrics
import torch_xla.runtime as xr

from .adapter import (
    Adapter,
    Ceiling,
    Compilation,
    Finding,
    Job,
    OperatorProfile,
    StepResult,
    Workload,
    cpu_ceiling,
    refuse_impossible_rate,
)
from .common.torch_compile import compile_with
from .host.devices import cpu_model

__all__ = ["XlaAdapter"]

# torch-xla 2.8 deprecates the older names.
launch_pending = getattr(torch_xla, "sync", None) or xm.mark_step
_xla_device = getattr(torch_xla, "device", None) or xm.xla_device
_TO_HOST = "TransferFromDeviceTime"
# Several times today's largest, since torch-xla does not say what its device can do.
_ANY_ACCELERATOR = Ceiling("accelerator", 50_000, 500_000)
# In HLO: a graph's main computation, and an instruction's first shape and its opcode.
_ENTRY = re.compile(r"^ENTRY .*?^}", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(r"^ +(?:ROOT )?\S+ = \(*(\w+\[[^\]]*\]).*? ([a-z][\w-]*)\(", re.MULTILINE)
_NO_WORK = ("parameter", "constant", "tuple", "get-tuple-element", "broadcast", "reshape", "iota")
_COSTLY = ("sort", "dot", "convolution", "custom-call", "while", "scatter", "gather", "reduce")


class XlaAdapter(Adapter):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        # The operators that have left XLA and run on the host.
        self.fallbacks: set[str] = set()
        self._left_device = False
        self._graphs_file = Path(job.case_dir, f"graphs-{os.getpid()}.hlo")
        self._first_graphs: list[str] = []

    def open(self) -> None:
        if self.case.profiled_metric:
            os.environ["XLA_SAVE_TENSORS_FILE"] = str(self._graphs_file)
            os.environ["XLA_SAVE_TENSORS_FMT"] = "hlo"
        if xr.device_type() == "TPU":
            os.environ["ENABLE_RUNTIME_UPTIME_TELEMETRY"] = "0"  # torch-xla turns it on
            _multiply_float32_in_full()
        self.open_disk_cache()
        self.device = _xla_device()
        xm.set_rng_state(self.case.measure.seed)

    def describe(self) -> dict[str, str]:
        kind = xr.device_type()
        if kind == "CPU":
            kind = cpu_model()
        elif hasattr(xm, "xla_device_kind"):
            kind = xm.xla_device_kind()
        described = {"device": kind, "torch_xla": torch_xla.__version__}
        if xr.device_type() == "TPU":
            described["matmul_precision"] = "highest"
        return described

    def differs_from_cpu(self, result: Literal["buffer", "gradient"], dtype: torch.dtype) -> bool:
        # Its batch norm keeps the biased variance. The CPU plugin sums 16-bit floats in 16 bits.
        return result == "buffer" or (dtype.itemsize == 2 and xr.device_type() == "CPU")

    def synchronize(self, outputs: Any) -> None:
        # `outputs` is alive here. XLA leaves out of the graph any result that nobody holds.
        launch_pending()
        xm.wait_device_ops()

    def start_compiler(self) -> None:
        super().start_compiler()
        x = torch.ones(67, 67).to(self.device)
        # The CPU plugin takes 100 ms to start its matrix library, which no one kernel should pay.
        self.synchronize((x @ x if xr.device_type() == "CPU" else x) * 7 + 11)

    def torch_compile(self, function: Callable[..., Any], **keywords: Any) -> Callable[..., Any]:
        return compile_with(function, keywords, backend="openxla")

    @contextlib.contextmanager
    def compiling(self) -> Iterator[Compilation]:
        compiled, loaded = _seconds_in("CompileTime"), _seconds_in("PersistentCacheLoad")
        hits, fallbacks = _count("PersistentCacheHit"), _fallback_counts()
        copying, executing = _seconds_in(_TO_HOST), _seconds_in("ExecuteTime")
        with super().compiling() as compilation:
            yield compilation
        compiled = _seconds_in("CompileTime") - compiled
        loaded = _seconds_in("PersistentCacheLoad") - loaded
        hit = _count("PersistentCacheHit") > hits
        if not compilation.seconds and (compiled or hit):
            compilation.cache_hit = hit
        # Under torch.compile too: XLA compiles a graph when it first runs, after Dynamo is done.
        compilation.seconds += compiled + (loaded if hit else 0.0)
        self._left_device = (
            _seconds_in(_TO_HOST) > copying or _seconds_in("ExecuteTime") == executing
        )
        after = _fallback_counts()
        self.fallbacks |= {name for name in after if after[name] > fallbacks.get(name, 0)}

    def time_first_call(self, workload: Workload) -> float:
        self._take_graphs()
        seconds = super().time_first_call(workload)
        self._first_graphs = self._take_graphs()
        return seconds

    def profile_operators(self, workload: Workload, count: int) -> Iterable[OperatorProfile]:
        workload.reset()
        self._take_graphs()
        fallbacks = _fallback_counts()
        self.synchronize(workload.run())
        # torch.compile builds its graphs in the first call, and later ones only run them.
        graphs = self._take_graphs() or self._first_graphs
        nodes: Counter[str] = Counter()
        for name, calls in _fallback_counts().items():
            nodes[f"{name} on the host"] = calls - fallbacks.get(name, 0)
        nodes["launch"] = len(graphs)
        instructions = _INSTRUCTION.findall("\n".join(graphs))
        for shape, opcode in sorted(instructions, key=lambda found: found[1] not in _COSTLY):
            if opcode not in _NO_WORK:
                nodes[f"{opcode} {shape}"] += 1
        return [OperatorProfile("graph", counts=dict(nodes))] if graphs else []

    def _take_graphs(self) -> list[str]:
        """Those that were built since it was last called. Only a profiled case saves any."""
        graphs = []
        # torch-xla adds the device's number to the name.
        for file in self._graphs_file.parent.glob(f"{self._graphs_file.name}*"):
            graphs += _ENTRY.findall(file.read_text(errors="replace"))
            file.unlink()
        return graphs

    def open_disk_cache(self) -> None:
        # The CPU plugin cannot read its executables back, so there every compile is cold.
        if os.environ.get("PJRT_DEVICE") != "CPU" and hasattr(xr, "initialize_cache"):
            folder = self.job.cache_dir if self.job.step == "measure" else self.job.case_dir
            xr.initialize_cache(str(Path(folder, "xla")))

    def snapshot(self, tensor: torch.Tensor) -> torch.Tensor:
        # A lazy copy shares its buffer, which an in-place operator then donates.
        return tensor.detach().cpu()

    def finish_trial(self, workload: Workload, result: StepResult) -> None:
        super().finish_trial(workload, result)
        ceiling = cpu_ceiling() if xr.device_type() == "CPU" else _ANY_ACCELERATOR
        refuse_impossible_rate(self.case, result, ceiling)
        if self.fallbacks:
            operators = sorted(self.fallbacks)
            result.findings.append(
                Finding(
                    "eager_fallback",
                    f"{', '.join(operators)} left XLA and ran eagerly on the host",
                    "Use operators that XLA lowers, and keep tensors' values out of Python.",
                    {"operators": operators},
                )
            )
        elif self._left_device:
            message = (
                "it copies tensors to the host or runs nothing on XLA, so this is not XLA's time"
            )
            result.findings.append(
                Finding("eager_fallback", message, "Keep the work on the device.")
            )


def _multiply_float32_in_full() -> None:
    """A TPU otherwise rounds the operands to bfloat16, which fails the output check."""
    if hasattr(torch_xla._XLAC, "_xla_set_mat_mul_precision"):
        torch_xla._XLAC._xla_set_mat_mul_precision("highest")
    else:  # in older releases
        torch_xla._XLAC._xla_set_use_full_mat_mul_precision(True)


def _seconds_in(metric: str) -> float:
    data = xla_metrics.metric_data(metric)
    return data[1] / 1e9 if data else 0.0


def _count(counter: str) -> int:
    return xla_metrics.counter_value(counter) or 0


def _fallback_counts() -> dict[str, int]:
    names = xla_metrics.counter_names()
    return {name: _count(name) for name in names if name.startswith("aten::")}
