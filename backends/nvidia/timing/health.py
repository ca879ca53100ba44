"""What NVML's readings say about a timing: throttling, and other users of the GPU."""

from statistics import median

from ...protocol import Finding
from ..nvml import Gpu, Reading

Readings = list[tuple[Gpu, Reading]]

# Idle, application clocks, sync boost and display clocks: settings, and no cause for alarm.
_HARMLESS = 0x1 | 0x2 | 0x10 | 0x100
_INVALIDATING = 0x8 | 0x20 | 0x40 | 0x80
_REASONS = {
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x20: "software thermal slowdown",
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
    0x200: "board limit",
    0x400: "reliability limit",
}
_FULL_SPEED_SHARE = 0.95
# A healthy card meets its power cap, or its board's limits, in any heavy GEMM.
_ORDINARY = 0x4 | 0x200 | 0x400
_LEAST_ORDINARY_SHARE = 2 / 3

NOT_MONITORED = Finding(
    "not_monitored",
    "NVML gave no readings, as under MIG, so throttling and other users of the GPU went unseen",
    "Confirm a slowdown with `ab`, whose two sides are throttled alike.",
)


def invalidating_reasons(readings: Readings) -> list[str]:
    """Why a batch taken under these readings must be thrown away."""
    return _names(_reasons(readings) & _INVALIDATING)


def clock_limits(readings: Readings) -> list[str]:
    """All that held the clock down, whether or not it deserves a finding."""
    return _names(_reasons(readings))


def slowdown(readings: Readings) -> float:
    """The share by which throttling may have lengthened a call."""
    shares = (_clock_share(*pair) for pair in readings if _reasons([pair]))
    return 1 / min(filter(None, shares), default=1) - 1


def clocks(readings: Readings) -> dict[str, float]:
    seen = {
        "sm_clock_mhz": [reading.sm_clock_mhz for _, reading in readings],
        "memory_clock_mhz": [reading.memory_clock_mhz for _, reading in readings],
    }
    return {name: median(filter(None, values)) for name, values in seen.items() if any(values)}


def findings(kept: Readings, discarded: Readings, ours: int = 1) -> list[Finding]:
    """`ours` counts the processes that are meant to have the GPU open."""
    return [finding for finding in (_throttled(kept, discarded), _shared(kept, ours)) if finding]


def _throttled(kept: Readings, discarded: Readings) -> Finding | None:
    slowed = [pair for pair in kept + discarded if _reasons([pair])]
    if not slowed or (not discarded and _is_ordinary(kept)):
        return None
    reasons = _names(_reasons(slowed))
    gpu, slowest = min(slowed, key=lambda pair: pair[1].sm_clock_mhz or float("inf"))
    message = f"the GPU was throttled ({', '.join(reasons)})"
    if slowest.sm_clock_mhz and gpu.max_sm_clock_mhz:
        message += f", to as little as {slowest.sm_clock_mhz} of {gpu.max_sm_clock_mhz} MHz"
    if discarded:
        message += "; the batches that heat or the hardware slowed were measured again"
    return Finding(
        "throttled",
        message,
        "Compare `sm_clock_mhz` before blaming the kernel. Locked clocks give steadier times.",
        {"reasons": reasons, "lowest_sm_clock_mhz": slowest.sm_clock_mhz},
    )


def _is_ordinary(readings: Readings) -> bool:
    if _reasons(readings) & ~_ORDINARY:
        return False
    shares: dict[Gpu, list[float]] = {}
    for gpu, reading in readings:
        share = (_clock_share(gpu, reading) or 0) if _reasons([(gpu, reading)]) else 1
        shares.setdefault(gpu, []).append(share)
    return min(map(median, shares.values())) >= _LEAST_ORDINARY_SHARE


def _clock_share(gpu: Gpu, reading: Reading) -> float | None:
    clock, top = reading.sm_clock_mhz, gpu.max_sm_clock_mhz
    return clock / top if clock and top else None


def _shared(readings: Readings, ours: int) -> Finding | None:
    # One of them is this process, though in a container not under the id that it knows.
    process_ids = max((set(r.process_ids or ()) for _, r in readings), key=len, default=set())
    if len(process_ids) <= ours:
        return None
    return Finding(
        "gpu_shared",
        f"{len(process_ids)} processes, this one included, had the GPU open while it was timed",
        "Their work lengthens these times. Find them with nvidia-smi, and measure again.",
        {"process_ids": sorted(process_ids)},
    )


def _reasons(readings: Readings) -> int:
    """A reason counts only while it holds the clock down."""
    mask = 0
    for gpu, reading in readings:
        if (_clock_share(gpu, reading) or 0) < _FULL_SPEED_SHARE:
            mask |= reading.clock_reasons or 0
    return mask & ~_HARMLESS


def _names(mask: int) -> list[str]:
    bits = (1 << place for place in range(mask.bit_length()))
    return [_REASONS.get(bit, f"reason {bit:#x}") for bit in bits if mask & bit]
