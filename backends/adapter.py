"""All that a backend needs: the base class, and the helpers that its hooks may call.

docs/adapters.md shows how to write one. The bundled adapters use this same interface.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

import torch

from .common.torch_compile import compile_dummy, compile_with, explain, findings, watch
from .protocol import (
    Case,
    CaseError,
    Failure,
    Finding,
    Job,
    OperatorProfile,
    Procedure,
    Step,
    StepResult,
)
from .worker.check import check_against_reference
from .worker.inputs import make_inputs
from .worker.memory import heap_bytes, peak_host_bytes
from .worker.phases import enter as enter_phase
from .worker.rates import Ceiling, cpu_ceiling, refuse_impossible_rate
from .worker.reference import compute_truth as compute_reference
from .worker.start import make_workload, start_device, use_cache
from .worker.user_code import count_work, with_params
from .worker.user_code import find as find_function
from .worker.workload import Workload

__all__ = [
    "Adapter",
    "Case",
    "CaseError",
    "Ceiling",
    "Compilation",
    "Failure",
    "Finding",
    "Job",
    "OperatorProfile",
    "Procedure",
    "Step",
    "StepResult",
    "Workload",
    "check_against_reference",
    "compute_reference",
    "count_work",
    "cpu_ceiling",
    "enter_phase",
    "find_function",
    "make_inputs",
    "make_workload",
    "peak_host_bytes",
    "refuse_impossible_rate",
    "start_device",
    "use_cache",
    "with_params",
]


@dataclass
class Compilation:
    """What `Adapter.compiling` saw."""

    seconds: float = 0.0
    # Whether it came from the disk cache, if the compiler says.
    cache_hit: bool | None = None
    stages: dict[str, float] = field(default_factory=dict)
    # It compiled, but cannot say for how long: the first call's whole excess is then compile time.
    inseparable: bool = False

    def add(self, other: "Compilation") -> None:
        if not other.seconds:
            return
        if not self.seconds or other.cache_hit is False:
            self.cache_hit = other.cache_hit
        self.seconds += other.seconds
        for stage, seconds in other.stages.items():
            self.stages[stage] = self.stages.get(stage, 0.0) + seconds

    def metrics(self, cold: bool, cache_was_filled: bool) -> dict[str, float]:
        """The times, named as cold or cached. Empty where it cannot be known which they are."""
        if not self.seconds:
            return {}
        if cold or self.cache_hit is False:
            kind = "compile"
        elif self.cache_hit or cache_was_filled:
            kind = "compile_cached"
        else:
            return {}
        metrics = {f"{kind}_s": self.seconds}
        for stage, seconds in self.stages.items():
            if seconds > 0:
                metrics[f"{kind}.{stage}_s"] = seconds
        return metrics


class Adapter:
    """A device that torch can reach, timed by the host's clock.

    Each step of a case is a fresh process with an instance of its own, so steps share only files.
    Every method is a hook with a working default.
    """

    # Names the method behind `latency_us`. Results with different timers are never compared.
    timer: str = "wall"
    # False where a process that has imported the framework cannot be forked.
    forkable: ClassVar[bool] = True
    # Variables to point at private compile caches.
    cache_env: ClassVar[tuple[str, ...]] = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
    device: torch.device | str = "cpu"

    def __init__(self, job: Job) -> None:
        self.job = job
        self.case = job.case
        self.options: dict[str, Any] = job.case.backend.options
        # Files written here are stored with the case.
        self.artifacts_dir = Path(job.case_dir, "artifacts")

    # The device

    @classmethod
    def preload(cls, torch_compile: bool) -> None:
        """Imports what every trial needs. It runs before the fork, so it must touch no device."""

    @classmethod
    def preload_for(cls, target: str) -> None:
        """Runs before a kernel's own `preload`, whose libraries may ask about the device."""

    def open(self) -> None:
        """Takes the device."""

    def close(self) -> None:
        """Called last. The process then exits without running `atexit` handlers."""

    def describe(self) -> dict[str, str]:
        """The device's model under `device`, and any versions and flags worth recording."""
        return {"device": str(self.device)}

    def unsupported(self) -> str | None:
        """A reason to skip the case on this device."""
        return None

    @property
    def has_strides(self) -> bool:
        """If so, a view is moved by giving `to_device` its whole storage, as a tensor of bytes."""
        return str(self.device).startswith(("cuda", "xpu"))

    def differs_from_cpu(self, result: Literal["buffer", "gradient"], dtype: torch.dtype) -> bool:
        """If so, the error that such a result cannot avoid is measured here, not on the CPU."""
        return False

    def to_device(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach().to(self.device).requires_grad_(tensor.requires_grad)

    def snapshot(self, tensor: torch.Tensor) -> torch.Tensor:
        """A copy from which a written argument is restored."""
        return tensor.detach().clone()

    def synchronize(self, outputs: Any) -> None:
        """Returns when `outputs`, and all other work on the device, are done."""

    def memory_in_use(self) -> int:
        """Bytes held now, where tensors are kept. Only their growth from call to call is used."""
        return heap_bytes()

    def reference_device(self) -> str | None:
        """Where set-up runs the reference. None if a step calls `compute_reference` itself."""
        return "cpu"

    # Compiling

    def start_compiler(self) -> None:
        """Compiles something trivial, so that the compiler's own start is not billed to a case."""
        if self.case.variant.compile is True:
            compile_dummy(self.torch_compile, self.device)

    def torch_compile(self, function: Callable[..., Any], **keywords: Any) -> Callable[..., Any]:
        """`keywords` are those of the variant's `compile` key, if it has any."""
        return compile_with(function, keywords)

    @contextlib.contextmanager
    def compiling(self) -> Iterator[Compilation]:
        """Reports the compiling that happens inside the block."""
        compilation = Compilation()
        with watch(compilation):
            yield compilation

    def classify_error(self, error: BaseException) -> Failure | None:
        """The status and cause behind an exception that this backend recognises."""
        return explain(error)

    # The `measure` step, in order

    def time_first_call(self, workload: Workload) -> float:
        """Makes the first call, which may compile. Returns its seconds."""
        return workload.wall_times(1)[0] / 1e6

    def sample_warm_up(self, workload: Workload, count: int) -> dict[str, list[float]]:
        """As `sample`, but the times only decide when warm-up ends."""
        return self.sample(workload, count)

    def sample(self, workload: Workload, count: int) -> dict[str, list[float]]:
        """Times `count` calls: `latency_us`, and `wall_us` if the timer is not the host's clock."""
        return {"latency_us": workload.wall_times(count)}

    def finish_trial(self, workload: Workload, result: StepResult) -> None:
        """Adds the adapter's own metrics and findings. The default adds torch.compile's."""
        result.findings += findings(self.case.variant.compile is True)

    def profile_operators(self, workload: Workload, count: int) -> Iterable[OperatorProfile]:
        """In place of `sample`, for a slower case: where the time of `count` calls went.

        The result is iterated after the last turn, so that reading a trace delays no partner.
        """
        raise CaseError("skipped", "its backend has no profile by operator")

    # Steps of the adapter's own

    def procedure(self) -> Procedure:
        """The processes after set-up. Any step but `measure` goes to `run_step`."""
        on_host = not self.case.backend.resource  # a device may admit one process only
        return Procedure(each_trial=[Step("measure")], takes_turns=on_host)

    def run_step(self, name: str, result: StepResult) -> None:
        """Does a step that `procedure` names, and adds what it finds to `result`."""
        raise ValueError(f"{type(self).__name__} has no step '{name}'")
