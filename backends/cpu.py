"""PyTorch on the CPU: eager, and `torch.compile` through Inductor."""

import functools
import os
import platform
import tempfile
from pathlib import Path

import torch

from . import _torch_compile
from .adapter import Adapter

__all__ = ["CpuAdapter"]


class CpuAdapter(Adapter):
    @classmethod
    def preload(cls, torch_compile: bool) -> None:
        if not torch_compile:
            return
        # The CPU is no device to touch, so the server starts the compiler once for all its forks.
        # OpenMP's threads do not survive a fork, so none may start here.
        torch.set_num_threads(1)
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp(dir=Path.cwd())
        _torch_compile.compile_dummy(functools.partial(torch.compile, dynamic=False), "cpu")
        del os.environ["TORCHINDUCTOR_CACHE_DIR"]

    def open(self) -> None:
        torch.set_num_threads(self._job.case.backend.threads)

    def describe(self) -> dict[str, str]:
        return {"device": _cpu_model(), "cpu_capability": torch.backends.cpu.get_cpu_capability()}

    def start_compiler(self) -> None:
        """Done in `preload`."""


def _cpu_model() -> str:
    lines = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    fields = {name.strip(): value.strip() for name, _, value in (x.partition(":") for x in lines)}
    if "model name" in fields:
        # Clouds give several generations one name.
        return f"{fields['model name']} (model {fields.get('model', 'unknown')})"
    return f"{platform.machine()} (part {fields.get('CPU part', 'unknown')})"
