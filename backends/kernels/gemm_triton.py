# mypy: disable-error-code="no-untyped-def, untyped-decorator"
"""A tiled A @ B.T in Triton. All groups share one launch."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ._triton_tiles import (
    Tiles,
    block_for,
    has_large_shared_memory,
    properties,
    tile_of,
    unsupported_dtype,
)
from .gemm import result_dtype


def supports(dtype: torch.dtype, **_: object) -> str | None:
    if dtype not in (torch.float8_e4m3fn, torch.float8_e5m2):
        return unsupported_dtype(dtype)
    major, minor = torch.cuda.get_device_capability()
    if (major, minor) < (8, 9):
        return f"float8 needs sm_89 or newer, not sm_{major}{minor}"
    return None


def launch(a: Tensor, b: Tensor) -> Tensor:
    a, b = a.contiguous(), b.contiguous()
    (m, k), n = a.shape[-2:], b.shape[-2]
    groups = a.shape[0] if a.dim() == 3 else 1
    out = a.new_empty((*a.shape[:-1], n), dtype=result_dtype(a.dtype))
    tiles = _tiles(a, groups, m, n)
    grid = (triton.cdiv(m, tiles.m) * triton.cdiv(n, tiles.n), groups)
    gemm[grid](a, b, out, m, n, k, EVEN_K=k % tiles.k == 0, **tiles.options())
    return out


def _tiles(a: Tensor, groups: int, m: int, n: int) -> Tiles:
    if a.dtype == torch.float32:  # no tensor cores, so operands pass through registers
        return Tiles(block_for(m, 64), 64, 32, warps=4, stages=3)
    depth = 128 // a.element_size()
    large_tiles = groups * triton.cdiv(m, 128) * triton.cdiv(n, 128)
    processors = properties(a.device).multi_processor_count
    if m <= 64 or large_tiles < processors:  # bound by reading B, so spread that widely
        return Tiles(block_for(m, 64), 32, 2 * depth, warps=4, stages=4)
    if has_large_shared_memory(a.device) and a.element_size() == 2 and large_tiles > 2 * processors:
        return Tiles(128, 256, depth, warps=8, stages=3)
    return Tiles(128, 128, depth, warps=8, stages=3)


@triton.jit
def gemm(
    a,
    b,
    out,
    m,
    n,
    k,
    EVEN_K: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    rows, columns = tile_of(tl.program_id(0), m, n, BLOCK_M, BLOCK_N)
    group = tl.program_id(1).to(tl.int64)
    depth = tl.arange(0, BLOCK_K)
    # Rows past the edge wrap round, which keeps masks out of the loop. They are never stored.
    a += (group * m + rows % m)[:, None] * k + depth[None, :]
    b += (group * n + columns % n)[None, :] * k + depth[:, None]
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, k, BLOCK_K):
        if EVEN_K:
            left, right = tl.load(a), tl.load(b)
        else:
            left = tl.load(a, depth[None, :] < k - start, other=0.0)
            right = tl.load(b, depth[:, None] < k - start, other=0.0)
        if left.dtype.is_fp8():
            # Hopper sums float8 products in few bits, so each block is added in float32.
            total = tl.dot(left, right, total, max_num_imprecise_acc=BLOCK_K)
        else:
            total = tl.dot(left, right, total, input_precision="ieee")
        a += BLOCK_K
        b += BLOCK_K
    out += (group * m + rows)[:, None] * n + columns[None, :]
    tl.store(out, total.to(out.dtype.element_ty), (rows < m)[:, None] & (columns < n)[None, :])
