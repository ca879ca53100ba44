# mypy: disable-error-code="no-untyped-def, untyped-decorator"
"""Unmerged LoRA in one Triton kernel: each tile of X is read once, for both W and A."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ._triton_tiles import Tiles, block_for, properties, tile_of, unsupported_dtype

_MAX_RANK = 128


def supports(r: int, dtype: torch.dtype, **_: object) -> str | None:
    if r > _MAX_RANK:
        return f"the Triton kernel holds A @ X on chip, so r ({r}) must be at most {_MAX_RANK}"
    return unsupported_dtype(dtype)


def launch(w: Tensor, a: Tensor, b: Tensor, x: Tensor, scale: float, _dropout: float) -> Tensor:
    """Without dropout, like `lora.unmerged`."""
    w, a, b, x = w.contiguous(), a.contiguous(), b.contiguous(), x.contiguous()
    (m, k), n, r = w.shape, x.shape[1], a.shape[0]
    out = x.new_empty((m, n))
    rank = block_for(r, _MAX_RANK)
    tiles = _tiles(x, m, n, rank)
    grid = (triton.cdiv(m, tiles.m) * triton.cdiv(n, tiles.n),)
    lora[grid](w, a, b, x, out, scale, m, n, k, r, k % tiles.k == 0, rank, **tiles.options())
    return out


def _tiles(x: Tensor, m: int, n: int, rank: int) -> Tiles:
    if x.dtype == torch.float32:  # no tensor cores, so operands pass through registers
        if rank > 32:
            return Tiles(16, 16, 16, warps=8, stages=3)
        return Tiles(64, block_for(n, 64), 32, warps=4, stages=3)
    large_tiles = triton.cdiv(m, 128) * triton.cdiv(n, 128)
    if n <= 64 or large_tiles < properties(x.device).multi_processor_count:
        # Bound by reading W, so spread that widely.
        return Tiles(32, block_for(n, 64), 128 if rank <= 32 else 64, warps=4, stages=3)
    return Tiles(128, 128, 64 if rank <= 32 else 32, warps=8, stages=3)


@triton.jit
def lora(
    w,
    a,
    b,
    x,
    out,
    scale,
    m,
    n,
    k,
    r,
    EVEN_K: tl.constexpr,
    BLOCK_R: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    rows, columns = tile_of(tl.program_id(0), m, n, BLOCK_M, BLOCK_N)
    in_rows, in_columns = (rows < m)[:, None], (columns < n)[None, :]
    rows = rows.to(tl.int64)[:, None]
    ranks, depth = tl.arange(0, BLOCK_R), tl.arange(0, BLOCK_K)
    # Rows past the edge wrap round, which keeps their masks out of the loop. The extra rows of
    # W @ X are never stored, and those of A @ X meet zeros in B.
    w += rows % m * k + depth[None, :]
    a += (ranks % r).to(tl.int64)[:, None] * k + depth[None, :]
    x += depth.to(tl.int64)[:, None] * n + columns[None, :]
    x_step = tl.cast(n, tl.int64) * BLOCK_K
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    low_rank = tl.zeros((BLOCK_R, BLOCK_N), tl.float32)
    for start in range(0, k, BLOCK_K):
        if EVEN_K:
            w_tile, a_tile, x_tile = tl.load(w), tl.load(a), tl.load(x, in_columns, other=0.0)
        else:
            in_depth = depth < k - start
            w_tile = tl.load(w, in_depth[None, :], other=0.0)
            a_tile = tl.load(a, in_depth[None, :], other=0.0)
            x_tile = tl.load(x, in_depth[:, None] & in_columns, other=0.0)
        total = tl.dot(w_tile, x_tile, total, input_precision="ieee")
        low_rank = tl.dot(a_tile, x_tile, low_rank, input_precision="ieee")
        w += BLOCK_K
        a += BLOCK_K
        x += x_step
    b_tile = tl.load(b + rows * r + ranks[None, :], in_rows & (ranks < r)[None, :], other=0.0)
    total = tl.dot(b_tile, (low_rank * scale).to(b_tile.dtype), total, input_precision="ieee")
    tl.store(
        out + rows * n + columns[None, :], total.to(out.dtype.element_ty), in_rows & in_columns
    )
