# mypy: disable-error-code="no-untyped-def, untyped-decorator"
"""What the Triton kernels share.

They choose tiles by rule and do not autotune: a tuner that picks differently from one run to the
next looks like a regression.
"""

import functools
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

FLOATS = (torch.float32, torch.float16, torch.bfloat16)


class Tiles(NamedTuple):
    m: int
    n: int
    k: int
    warps: int
    stages: int

    def options(self) -> dict[str, int]:
        blocks = {"BLOCK_M": self.m, "BLOCK_N": self.n, "BLOCK_K": self.k}
        return blocks | {"num_warps": self.warps, "num_stages": self.stages}


@functools.cache
def properties(device: torch.device) -> Any:
    return torch.cuda.get_device_properties(device)


def has_large_shared_memory(device: torch.device) -> bool:
    """227 KiB a block on Hopper and data-centre Blackwell. Others have as little as 99 KiB."""
    return properties(device).major in (9, 10)


def block_for(length: int, largest: int) -> int:
    """A power of two that covers `length` if it can. Tensor cores need at least 16."""
    return max(16, min(1 << (length - 1).bit_length(), largest))


def unsupported_dtype(dtype: torch.dtype) -> str | None:
    if dtype in FLOATS:
        return None
    return f"the Triton kernel has no {str(dtype).removeprefix('torch.')} version"


@triton.jit
def tile_of(program, m, n, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr):
    """A program's rows and columns. Programs go down bands of 8 tiles, to share operands in L2."""
    per_band = 8 * tl.cdiv(n, BLOCK_N)
    top = program // per_band * 8
    height = tl.minimum(tl.cdiv(m, BLOCK_M) - top, 8)
    within = program % per_band
    rows = (top + within % height) * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = within // height * BLOCK_N + tl.arange(0, BLOCK_N)
    return rows, columns
