"""Compiles a variant's Triton kernels for a GPU that need not be there. It times nothing else."""

import importlib
import json
import os
import re
import tempfile
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
import triton

from ...adapter import Adapter
from ...host.devices import cpu_model
from ...protocol import CaseError, Failure, Job, Procedure, Step, StepResult
from .. import triton_compiler, triton_internals
from ..targets import GPUS, Gpu, NotCapturable
from . import fake_cuda
from .tensors import CudaTensors

if TYPE_CHECKING:
    from .driver import Driver

_NEEDS_A_DEVICE = re.compile(
    r"not compiled with CUDA|Found no NVIDIA driver|No CUDA GPUs|CUDA driver version|libcuda\.so"
    r"|Cannot get CUDA generator|without ATen_cuda|with arguments from the 'CPU' backend"
    r"|Tried to instantiate dummy base class|CUDA error: no CUDA-capable"
)


class CudaAotAdapter(Adapter):
    timer = "none"
    device = "cuda"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._gpu = _gpu_of(job.case.target)
        # Before any of the user's code: a module may ask about the device as it is imported.
        self._driver = _stand_in_for(self._gpu, job.case.variant.devices)
        self._tensors = CudaTensors()
        self._tensors.install()

    @classmethod
    def preload(cls, torch_compile: bool) -> None:
        triton_internals.require_supported_release()
        os.environ.pop("TRITON_OVERRIDE_ARCH", None)  # it would replace every case's target
        importlib.import_module(".driver", __package__)
        if triton.knobs.runtime.interpret:
            importlib.import_module(".check", __package__).adjust_interpreter()
            return
        importlib.import_module(".compile", __package__)
        # No device is touched, so the server starts the compiler once for all its forks.
        with tempfile.TemporaryDirectory() as cache, triton.knobs.cache.scope():
            triton.knobs.cache.dir = cache
            for arch in (80, 100):  # they may have a ptxas each
                triton_compiler.compile_dummy(arch)

    @classmethod
    def preload_for(cls, target: str) -> None:
        _stand_in_for(_gpu_of(target), count=1)

    def describe(self) -> dict[str, str]:
        # The host does the compiling, so times from different hosts are different series.
        device = f"sm_{self._gpu.arch}, compiled on {cpu_model()}"
        return {"device": device, "cache": "none"} | triton_compiler.versions(self._gpu.arch)

    def unsupported(self) -> str | None:
        variant, arch = self.case.variant, self._gpu.arch
        if variant.min_arch and arch < variant.min_arch:
            return f"it needs sm_{variant.min_arch} or newer, not sm_{arch}"
        if variant.compile is True:
            return "torch.compile needs a GPU to generate Triton kernels"
        return None

    def to_device(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach().cuda().requires_grad_(tensor.requires_grad)

    def classify_error(self, error: BaseException) -> Failure | None:
        if reason := _why_not_captured(error):
            return Failure("skipped", reason)
        return triton_compiler.explain(error)

    def reference_device(self) -> None:
        """The check step runs the reference, for a shape that is small enough."""

    def procedure(self) -> Procedure:
        return Procedure(
            each_trial=[Step("compile"), Step("check", {"TRITON_INTERPRET": "1"})],
            max_trials=self.case.measure.cold_compiles + 1,
        )

    def run_step(self, name: str, result: StepResult) -> None:
        note = Path(self.job.case_dir, "capture.json")
        if name == "compile":
            note.write_text(json.dumps(self._compile(result)))
            return
        capture = json.loads(note.read_text())
        if self.job.trial == 0:
            from .check import check

            check(self, result, self._tensors, capture.get("fitting"), capture.get("left_out", 0))
        # Only now, so that a wrong or broken variant does not pass for one that was not captured.
        if "skipped" in capture:
            raise CaseError("skipped", capture["skipped"])

    def _compile(self, result: StepResult) -> dict[str, Any]:
        from .compile import compile_kernels

        try:
            tunings = compile_kernels(self, result, self._driver, self._tensors)
        except (NotCapturable, Exception) as error:
            if reason := _why_not_captured(error):
                return {"skipped": reason}
            raise
        return {
            "fitting": {name: tuning.fitting for name, tuning in tunings.items()},
            "left_out": sum(len(tuning.left_out) for tuning in tunings.values()),
        }


def _gpu_of(target: str | None) -> Gpu:
    if target not in GPUS:
        reason = f"'{target}' is not a target. Choose from {', '.join(GPUS)}"
        raise CaseError("profiler_error", reason)
    return GPUS[target]


def _stand_in_for(gpu: Gpu, count: int) -> "Driver":
    from .driver import Driver

    driver = Driver(gpu)
    triton.runtime.driver.set_active(driver)
    fake_cuda.answer_for(gpu, count)
    return driver


def _why_not_captured(error: BaseException) -> str | None:
    if isinstance(error, NotCapturable):
        cause = str(error)
    elif _NEEDS_A_DEVICE.search(str(error)):
        cause = f"it needs a real device ({str(error).strip().splitlines()[0][:200]})"
    else:
        return None
    ours = (str(Path(__file__).parents[2]), *torch.__path__, *triton.__path__, "<")
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith(ours)]
    place = f" (at {Path(theirs[-1].filename).name}:{theirs[-1].lineno})" if theirs else ""
    return f"its launcher cannot be captured: {cause}{place}. Run it on the cuda backend"
