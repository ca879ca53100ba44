"""The vendors inside this package. Each is a folder whose vendor.py defines `VENDOR`."""

import functools
import importlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from ..protocol import Case, Status
from ..vendor import Devices, Vendor
from .launch import PACKAGE
from .profiles import ProfileReader
from .repro import Recipe

# The start of a file's path, a function in it or None for any, and the stage that it starts.
StageRule = tuple[str, str | None, str | None]


class BundledVendor(Vendor):
    """The driver imports these, so they can also tell it about their SDK and its files."""

    # Its devices' name in a backend's config, and in Ray.
    resource: ClassVar[str]
    # The value of PJRT_DEVICE under which torch-xla drives them.
    pjrt_device: ClassVar[str | None] = None
    # The SDK's top-level modules, and the distributions whose versions `doctor` shows.
    sdk_modules: ClassVar[tuple[str, ...]] = ()
    sdk_packages: ClassVar[tuple[str, ...]] = ()
    # The keys of a result's environment that `doctor` shows beside those.
    sdk_facts: ClassVar[tuple[str, ...]] = ()
    # The keys of a result's environment that a report shows beside the device.
    reported_versions: ClassVar[tuple[str, ...]] = ()
    compile_stages: ClassVar[tuple[StageRule, ...]] = ()

    def profile_readers(self) -> list[ProfileReader]:
        """Import them here: every trial loads this class, and none needs them."""
        return []

    def repro_recipe(
        self, case: Case, status: Status, phase: str | None, environment: Mapping[str, str]
    ) -> Recipe | None:
        """For a result of one of its own adapters; otherwise None."""
        return None

    def unusable_modules(self, required: Sequence[str]) -> dict[str, str]:
        """Those of `required`, and of what they import, that are installed but useless, and why."""
        return {}

    def ray_aliases(self, devices: Devices) -> dict[str, str | None]:
        """Our id for each of Ray's in its order, where they differ. None if not among `devices`."""
        return {}


@functools.cache
def bundled_vendors() -> tuple[BundledVendor, ...]:
    files = sorted(Path(__file__).parent.parent.glob("*/vendor.py"))
    return tuple(importlib.import_module(f"{PACKAGE}.{f.parent.name}.vendor").VENDOR for f in files)


def vendor_of(resource: str) -> BundledVendor | None:
    for vendor in bundled_vendors():
        if vendor.resource == resource:
            return vendor
    return None


def profile_readers() -> list[ProfileReader]:
    return [reader for vendor in bundled_vendors() for reader in vendor.profile_readers()]


def sdk_modules() -> list[str]:
    """The top-level modules of torch, the compilers that vendors share, and each vendor's SDK."""
    modules = ["torch", "numpy", "triton", "torch_xla"]
    for vendor in bundled_vendors():
        modules += vendor.sdk_modules
    return modules


def visibility_variables() -> dict[str, str]:
    """By resource."""
    return {v.resource: v.visibility_variable for v in bundled_vendors() if v.visibility_variable}
