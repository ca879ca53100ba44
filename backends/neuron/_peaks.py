"""Refuses a time that the hardware cannot have achieved."""

from .._wire import CaseError, Finding
from ..host._devices import neuron_family
from ._settings import Settings

# TFLOPS of one physical core's Tensor engine in its fastest dense type, and GB/s of a whole chip.
# The compiler may narrow a type, and a core's share of the memory is not documented for all chips.
_CEILINGS = {"trn1": (95, 820), "inf2": (95, 820), "trn2": (163, 2900), "trn3": (315, 4900)}
# Conventional counts include work that a kernel may skip, such as the masked half of attention.
_OVERCOUNT = 2


def check_against_peak(
    settings: Settings, latency_us: float, flops: float, bytes_moved: float
) -> list[Finding]:
    if not (ceilings := _CEILINGS.get(neuron_family(settings.target) or "")):
        return []
    rates = (
        ("flops", flops / latency_us / 1e6, ceilings[0] * (settings.lnc or 1), "TFLOPS"),
        ("bytes_moved", bytes_moved / latency_us / 1e3, ceilings[1], "GB/s"),
    )
    findings = []
    for count, rate, peak, unit in rates:
        claim = (
            f"{latency_us:.1f} us would be {rate:.0f} {unit}, "
            f"above the peak of {settings.device} ({peak} {unit})"
        )
        advice = f"Check that the variant's `{count}` counts only what it does."
        if rate > _OVERCOUNT * peak:
            raise CaseError("profiler_error", f"{claim}, so the time is refused. {advice}")
        if rate > peak:
            findings.append(Finding("above_peak", claim, advice, {"rate": rate, "peak": peak}))
    return findings
