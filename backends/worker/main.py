"""The life of one fresh process: read the job, do its step, write the report, exit."""

import contextlib
import faulthandler
import importlib
import json
import math
import os
import resource
import signal
import sys
import time
import traceback
from dataclasses import dataclass, is_dataclass, replace
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from .. import protocol
from ..common import codec, processes
from ..common.channels import JOB_FILE, PHASE_FILE, RESULT_FILE, SIGNAL_FILE
from ..common.vendors import bundled_vendors
from ..protocol import CaseError, Failure, Job, Status, StepResult
from . import dependencies, own_signals, phases, sampling, user_code
from .control import time_controls
from .redirect import redirect_imports

if TYPE_CHECKING:
    from ..adapter import Adapter

_MAX_REASON_CHARACTERS = 2000
_NO_TRIAL = ("setup", "save inputs", "profile compile", "cached compile")
_IMPORTED_ON_FIRST_USE = (("numpy", "random"), ("torch", "utils.serialization"))


@dataclass(frozen=True)
class Loaded:
    adapter: "type[Adapter]"
    start_s: float


def load_adapter(name: str, project_dir: str, torch_compile: bool, launched_at: float) -> Loaded:
    # Imported here, where a broken torch is reported as that.
    from ..adapter import Adapter

    _write_no_bytecode_in_projects()
    with user_code.importable(project_dir):
        adapter = user_code.find(name)
    if not (isinstance(adapter, type) and issubclass(adapter, Adapter)):
        raise TypeError("it is not a subclass of orchestrator_backends.adapter.Adapter")
    adapter.preload(torch_compile)
    # Servers start beside Ray and each other, and that wait is not the framework's cost.
    return Loaded(adapter, time.monotonic() - launched_at - processes.seconds_kept_waiting())


def load_what_every_step_would() -> None:
    """The harness only. An operator run here would take its cost out of every first call."""
    for step in ("measure", "set_up"):
        importlib.import_module(f".{step}", __package__)
    for package, module in _IMPORTED_ON_FIRST_USE:
        if package in sys.modules:
            with contextlib.suppress(ImportError):  # not every version has it
                importlib.import_module(f"{package}.{module}")
    bundled_vendors()
    kinds: list[Any] = [each for each in vars(protocol).values() if is_dataclass(each)]
    for kind in kinds:
        codec.field_types(kind)
    user_code.code_structure(main)  # the standard library compiles its patterns on first use


def main(folder: str, launched_at: str) -> NoReturn:
    """The entry point for adapters that cannot be forked."""
    case = _read_job(Path(folder)).case
    torch_compile = case.variant.compile is True
    loaded = load_adapter(case.backend.adapter, case.project_dir, torch_compile, float(launched_at))
    run(loaded, Path(folder))


def run(loaded: Loaded, folder: Path) -> NoReturn:
    _prepare_for_crashes()
    phases.record_in(folder / PHASE_FILE)
    own_signals.record_in(folder / SIGNAL_FILE)
    job, result = _read_job(folder), StepResult()
    adapter, own_pid = None, os.getpid()
    try:
        os.chdir(job.case.project_dir)
        redirect_imports(job.case)
        dependencies.watch()
        with user_code.importable(job.case.project_dir):
            adapter = loaded.adapter(job)
            _run_step(adapter, job, result, loaded.start_s)
    except BaseException as error:
        result.failure = _failure(error, adapter)
    if job.step not in _NO_TRIAL and not job.failure and not job.case.profiled_metric:
        _describe_conditions(job, result)
    _refuse_unreal_metrics(result)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):  # the kernel may have closed or replaced it
            stream.flush()
    if os.getpid() == own_pid:  # and not a fork that the kernel made
        (folder / "partial").write_text(codec.dumps(result))
        (folder / "partial").rename(folder / RESULT_FILE)
    if adapter:
        adapter.close()
    os._exit(0)


def _describe_conditions(job: Job, result: StepResult) -> None:
    if not job.turns:  # a partner is the better control
        result.controls = time_controls()
    if job.trial == 0:
        result.dependencies = dependencies.collect(job)


def _read_job(folder: Path) -> Job:
    return codec.build(Job, json.loads((folder / JOB_FILE).read_text()))


def _write_no_bytecode_in_projects() -> None:
    """The user's tree is not ours to write in. An SDK installed without bytecode still needs it."""
    write = SourceFileLoader.set_data

    def set_data(loader: SourceFileLoader, path: str, *data: Any, **options: Any) -> None:
        if {"site-packages", "dist-packages"}.intersection(Path(path).parts):
            write(loader, path, *data, **options)

    SourceFileLoader.set_data = set_data  # type: ignore[method-assign, assignment]


def _prepare_for_crashes() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)  # sent before a time-out's kill, to log where it hung
    # By the line, so that what was printed before a crash is in the log.
    sys.stdout = os.fdopen(1, "w", 1, "utf-8", "backslashreplace", closefd=False)


def _run_step(adapter: "Adapter", job: Job, result: StepResult, start_s: float) -> None:
    from .inputs import save_inputs
    from .measure import measure, time_cached_compile
    from .set_up import set_up

    if job.step == "setup":
        set_up(adapter, job, result)
    elif job.step == "save inputs":
        save_inputs(job.case, job.case_dir)
    elif job.step == "measure" and job.case.profiled_metric:
        from .operators import profile_operators

        profile_operators(adapter, job, result)
    elif job.step == "measure":
        measure(adapter, job, result, start_s)
    elif job.step == "cached compile":
        time_cached_compile(adapter, result)
    elif job.step == "profile compile":
        from .profile_compile import profile_compile

        profile_compile(adapter, job, result)
    else:
        adapter.run_step(job.step, result)
        _refuse_unreal_samples(result)
        if latencies := result.samples.get("latency_us"):
            result.metrics.setdefault("mean_us", sum(latencies) / len(latencies))


def _refuse_unreal_samples(result: StepResult) -> None:
    """A step's samples are held to the rules of those that the measuring loop takes."""
    samples, result.samples = result.samples, {}  # a NaN could not be written as JSON
    for name, values in samples.items():
        if not values:
            raise CaseError("profiler_error", f"the timer gave no samples for {name}")
    sampling.refuse_unreal_times(samples)
    result.samples = samples


def _refuse_unreal_metrics(result: StepResult) -> None:
    for name, value in list(result.metrics.items()):
        if isinstance(value, bool) or not (isinstance(value, int | float) and math.isfinite(value)):
            del result.metrics[name]
            reason = f"the backend gave {value!r} for {name}, which is no finite number"
            result.failure = result.failure or Failure("profiler_error", reason, phases.current())


def _failure(error: BaseException, adapter: "Adapter | None") -> Failure:
    phase = phases.current()
    if isinstance(error, CaseError):
        if error.__cause__:
            traceback.print_exception(error.__cause__)
        return error.in_phase(phase)
    traceback.print_exception(error)
    if isinstance(error, SystemExit):
        reason = f"it called exit({error.code!r}){_place(error)}"
        if isinstance(error.code, int):
            return Failure("crashed", reason, phase, "exit", error.code)
        return Failure("crashed", reason, phase)
    classified = adapter.classify_error(error) if adapter else None
    if classified:
        return replace(classified, phase=classified.phase or phase)
    status: Status = "compile_error" if phase == "compile" else "crashed"
    message = str(error).strip()[:_MAX_REASON_CHARACTERS]
    # Users know the standard name, not that of our subclass.
    name = "LookupError" if isinstance(error, user_code.NotFound) else type(error).__name__
    cause = f"{name}{': ' if message else ''}{message}{_place(error)}"
    # torch's allocator for the CPU raises a plain RuntimeError.
    if isinstance(error, MemoryError) or "can't allocate memory" in message:
        return Failure(status, f"out of memory: {cause}", phase, "out_of_memory")
    if isinstance(error, user_code.NotFound | ImportError | FileNotFoundError):
        return Failure(status, cause, phase, "not_found")
    return Failure(status, cause, phase)


def _place(error: BaseException) -> str:
    """The innermost line of the kernel's own code."""
    ours = str(Path(__file__).parent.parent)
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        name = frame.filename
        library = name.startswith(("<", sys.prefix, sys.base_prefix, ours))
        if not library or name.startswith(f"{ours}/kernels"):
            return f" (at {Path(name).name}:{frame.lineno})"
    return ""
