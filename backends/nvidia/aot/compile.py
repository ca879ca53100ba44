"""The compile step: calls the launcher, and reports what Triton compiled for it."""

import contextlib
import dataclasses
import functools
import linecache
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from triton.runtime.errors import PTXASError

from ...adapter import Adapter, Compilation, enter_phase, make_workload, use_cache
from ...common import processes
from ...protocol import CaseError, Finding, StepResult
from .. import compiled_kernels, triton_compiler, triton_internals
from ..targets import NotCapturable
from .autotune import CompileConfigs, Tuning
from .driver import Driver, Launch
from .resources import keep_ptxas_logs
from .tensors import CudaTensors
from .unknown_values import UnknownValues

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
    adapter: Adapter, result: StepResult, driver: Driver, cuda: CudaTensors
) -> dict[str, Tuning]:
    job = adapter.job
    use_cache(adapter, Path(job.cache_dir))
    keep_ptxas_logs()
    limit = adapter.options["max_autotune_configs"]
    tuner, unknown, compilation = CompileConfigs(limit), UnknownValues(), Compilation()
    launched: dict[str, tuple[Launch, str | None]] = {}

    def record(launch: Launch) -> None:
        unknown.passed_to(launch.metadata.name, launch.tensors)
        launched.setdefault(
            launch.metadata.hash, (dataclasses.replace(launch, tensors=[]), tuner.current)
        )

    driver.on_launch = record
    cuda.watchers.append(unknown.refuse_reads)
    with unknown:
        workload = make_workload(adapter, build=False)
        # Writing any other input is `wrong`, so the launcher may read these at any time.
        unknown.never_written(workload.read_only_inputs())
        workload.build()
        enter_phase("launch")
        started, waited = time.perf_counter(), processes.seconds_kept_waiting()

        def launch() -> None:
            workload.get_ready()
            launched.clear()  # neither `prepare` nor an untimed forward pass is the variant
            workload.run()

        with triton_compiler.watch(compilation), naming_the_line(launch):
            launch()
    if job.cold:  # a cached compile is too short to say
        waited = processes.seconds_kept_waiting() - waited
        result.details["contended_share"] = round(waited / (time.perf_counter() - started), 4)
    if not launched:
        subject = "its backward pass" if job.case.mode == "backward" else "it"
        raise NotCapturable(f"{subject} launches no Triton kernel")
    compilation.seconds += workload.build_s
    result.metrics |= compilation.metrics(job.cold, cache_was_filled=not job.cold)
    _report(result, [_kernel(*each) for each in launched.values()], tuner.tunings, limit)
    compiled = [_compiled(*each) for each in launched.values()]
    compiled_kernels.report(result, compiled)
    if job.trial == 0:
        compiled_kernels.keep_code(compiled, adapter.artifacts_dir)
    return tuner.tunings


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


def _compiled(launch: Launch, config: str | None) -> compiled_kernels.Kernel:
    kernel = _kernel(launch, config)
    code = functools.partial(triton_internals.cached_code, launch.metadata)
    return compiled_kernels.Kernel(
        str(kernel), kernel.spill_bytes, kernel.registers, kernel.shared_memory_bytes, code
    )


def _report(
    result: StepResult, kernels: list[_Kernel], tunings: dict[str, Tuning], limit: int
) -> None:
    largest = {name: max(kernels, key=lambda kernel: getattr(kernel, name)) for name in _FIGURES}
    result.metrics |= {name: getattr(kernel, name) for name, kernel in largest.items()}
    sources = {name: str(kernel) for name, kernel in largest.items()}
    result.details |= {"kernels": list(map(dataclasses.asdict, kernels)), "figures_for": sources}
    if tunings:
        result.findings.append(_autotune_finding(tunings, sources, limit))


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


@contextlib.contextmanager
def naming_the_line(launch_again: Callable[[], Any]) -> Iterator[None]:
    try:
        yield
    except PTXASError as error:
        if reason := _from_ptx(str(error)):
            raise CaseError("compile_error", reason) from error
        raise
    except RuntimeError as error:
        # MLIR writes its diagnosis to stderr. Diverting that the first time would lose an abort's.
        if triton_compiler.explain(error):
            reason = from_diagnostics(_stderr_of(launch_again))
            if reason:
                raise CaseError("compile_error", reason) from error
        raise


def from_diagnostics(text: str) -> str | None:
    match = re.search(r"^(.+\.py):(\d+):\d+: error: (.*)", text, re.MULTILINE)
    return f"{_quote(match[1], int(match[2]))}\n{match[3][:1000]}" if match else None


def _from_ptx(message: str) -> str | None:
    """ptxas names a line of PTX, and the last `.loc` above it names a line of Python."""
    match = re.search(r"ptxas\S* (\S+\.ptx), line (\d+); (?:error|fatal)\s*: (.*)", message)
    if not match or not Path(match[1]).is_file():
        return None
    ptx = Path(match[1]).read_text()
    files = dict(re.findall(r'\.file\s+(\d+)\s+"(.+)"', ptx))
    above = "\n".join(ptx.splitlines()[: int(match[2])])
    places = re.findall(r"\.loc\s+(\d+)\s+([1-9]\d*)", above)
    if not places or places[-1][0] not in files:
        return None
    return f"{_quote(files[places[-1][0]], int(places[-1][1]))}\nptxas: {match[3]}"


def _quote(file: str, line: int) -> str:
    return f"{Path(file).name}:{line}: {linecache.getline(file, line).strip()}"


def _stderr_of(call: Callable[[], Any]) -> str:
    sys.stderr.flush()
    with tempfile.TemporaryFile() as file:
        stderr = os.dup(2)
        os.dup2(file.fileno(), 2)
        try:
            with contextlib.suppress(Exception):
                call()
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
        file.seek(0)
        return file.read().decode(errors="replace")
