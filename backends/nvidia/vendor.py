"""NVIDIA's GPUs, as the driver and a node see them."""

from collections.abc import Mapping

from ..common.profiles import ProfileReader
from ..common.repro import Recipe
from ..common.vendors import BundledVendor
from ..protocol import Case, Status
from ..vendor import Devices
from . import repro


class Nvidia(BundledVendor):
    resource = "GPU"
    visibility_variable = "CUDA_VISIBLE_DEVICES"
    pjrt_device = "CUDA"
    recorded_prefixes = ("CUBLAS_", "CUDA_", "CUDNN_", "NCCL_", "NVIDIA_TF32_")
    reported_versions = ("cuda",)
    compile_stages = (
        ("triton/backends/", "make_ptx", "Triton ptx"),
        ("triton/backends/", "make_cubin", "Triton cubin"),
    )

    def find_devices(self) -> Devices:
        from .devices import find_gpus

        return find_gpus()

    def profile_readers(self) -> list[ProfileReader]:
        from .readers import KinetoReader

        return [KinetoReader()]

    def repro_recipe(
        self, case: Case, status: Status, phase: str | None, environment: Mapping[str, str]
    ) -> Recipe | None:
        return repro.recipe(case, status, phase)

    def ray_aliases(self, devices: Devices) -> dict[str, str | None]:
        from .devices import ray_aliases

        return ray_aliases(devices)


VENDOR = Nvidia()
