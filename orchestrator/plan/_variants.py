"""A variant's config, as a node is told it."""

from orchestrator.plan import _shapes
from orchestrator.plan._schema import KernelConfig, VariantConfig
from orchestrator_backends._wire import Tolerance, Variant


def wire_variant(kernel: KernelConfig, variant: VariantConfig) -> Variant:
    def qualified(name: str) -> str:
        return name if ":" in name else f"{kernel.module}:{name}"

    def optional(name: str | None) -> str | None:
        return name and qualified(name)

    tolerance = variant.tolerance or kernel.tolerance
    return Variant(
        fn=qualified(variant.fn),
        inputs=qualified("inputs"),
        reference=qualified(variant.reference or "reference"),
        flops=optional(variant.flops) or f"?{qualified('flops')}",
        bytes_moved=optional(variant.bytes_moved) or f"?{qualified('bytes_moved')}",
        prepare=optional(variant.prepare),
        supports=optional(variant.supports),
        compile=qualified(variant.compile) if isinstance(variant.compile, str) else variant.compile,
        cache_env=variant.cache_env,
        mutates=variant.mutates,
        tolerance=Tolerance(tolerance.rtol, tolerance.atol) if tolerance else None,
        check_with={key: _shapes.normalised(key, v) for key, v in variant.check_with.items()},
        devices=variant.devices,
        min_arch=variant.min_arch,
        device_kernels=variant.device_kernels,
    )
