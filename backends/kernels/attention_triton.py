# mypy: disable-error-code="no-untyped-def, untyped-decorator"
"""Flash attention in Triton: an online softmax, so that no score matrix reaches memory.

With too few queries to fill the GPU, as in decoding, programs share out the keys and a second
kernel merges their results.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import attention
from ._triton_tiles import Tiles, block_for, has_large_shared_memory, properties, unsupported_dtype

_MAX_HEAD_DIM = 256
_MAX_SPLITS = 16
_MIN_KEYS_PER_SPLIT = 256


def supports(
    head_dim: int, q_len: int, kv_len: int, causal: bool, dtype: torch.dtype, **_: object
) -> str | None:
    if head_dim > _MAX_HEAD_DIM:
        return f"the Triton kernel needs head_dim ({head_dim}) to be at most {_MAX_HEAD_DIM}"
    return attention.supports(q_len, kv_len, causal) or unsupported_dtype(dtype)


def launch(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    (batch, q_len, heads, head_dim), kv_len = q.shape, k.shape[1]
    tiles = _tiles(q)
    programs = batch * heads * triton.cdiv(q_len, tiles.m)
    wanted = 2 * properties(q.device).multi_processor_count // programs
    splits = max(1, min(wanted, kv_len // _MIN_KEYS_PER_SPLIT, _MAX_SPLITS))
    span = triton.cdiv(kv_len, splits * tiles.n) * tiles.n
    out, queries = torch.empty_like(q), batch * q_len * heads
    # For each query and split: its output, and the logarithm of that output's weight.
    parts, weights = out, None
    if splits > 1:
        parts = q.new_empty((queries, splits, head_dim), dtype=torch.float32)
        weights = q.new_empty((queries, splits), dtype=torch.float32)
    scale = head_dim**-0.5 * math.log2(math.e)  # for exp2, which the hardware has
    flash_attention[programs, splits](
        q, k, v, parts, weights, scale, heads, q_len, kv_len, span,
        CAUSAL=causal, HEAD_DIM=head_dim, **tiles.options(),
    )  # fmt: skip
    if splits > 1:
        merge_splits[queries,](parts, weights, out, splits, head_dim, _MAX_SPLITS, tiles.k)
    return out


def _tiles(q: Tensor) -> Tiles:
    """Queries by keys by the padded head size."""
    q_len, depth = q.shape[1], block_for(q.shape[3], _MAX_HEAD_DIM)
    if q.dtype == torch.float32:  # no tensor cores, so operands pass through registers
        return Tiles(block_for(q_len, 32 if depth <= 64 else 16), 16, depth, warps=8, stages=2)
    if depth > 128:
        return Tiles(block_for(q_len, 32), 32, depth, warps=8, stages=2)
    # Before Hopper, 64 keys of this depth spill.
    keys = 64 if depth <= 64 or q_len <= 16 or has_large_shared_memory(q.device) else 32
    return Tiles(block_for(q_len, 128), keys, depth, warps=8 if q_len > 64 else 4, stages=3)


@triton.jit
def flash_attention(
    q,
    k,
    v,
    out,
    weights,
    scale,
    heads,
    q_len,
    kv_len,
    span,
    CAUSAL: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    blocks, split = tl.cdiv(q_len, BLOCK_M), tl.program_id(1)
    # Causal blocks at the end have the most keys, so they start first.
    first_row = (blocks - 1 - tl.program_id(0) % blocks) * BLOCK_M
    sequence = (tl.program_id(0) // blocks).to(tl.int64)
    batch, head = sequence // heads, sequence % heads
    rows, dims = first_row + tl.arange(0, BLOCK_M), tl.arange(0, BLOCK_K)[None, :]
    query_ids = (batch * q_len + rows) * heads + head
    inside = (rows < q_len)[:, None] & (dims < HEAD_DIM)
    queries = tl.load(q + query_ids[:, None] * HEAD_DIM + dims, inside, other=0.0)
    k += (batch * kv_len * heads + head) * HEAD_DIM
    v += (batch * kv_len * heads + head) * HEAD_DIM

    # Every row sees the keys before `shared`, which therefore need no mask.
    start = split * span
    end = tl.minimum(start + span, kv_len)
    shared = end
    if CAUSAL:
        end = tl.minimum(end, first_row + BLOCK_M + kv_len - q_len)
        shared = tl.minimum(end, first_row + 1 + kv_len - q_len)
    shared = tl.maximum(start, shared // BLOCK_N * BLOCK_N)

    # Finite, so that a row that sees no key of its split gives no NaN.
    peak = tl.full((BLOCK_M,), -1e30, tl.float32)
    mass = tl.zeros((BLOCK_M,), tl.float32)
    total = tl.zeros((BLOCK_M, BLOCK_K), tl.float32)
    last_keys = rows + kv_len - q_len
    for masked in tl.static_range(2):
        peak, mass, total = _attend(
            peak, mass, total, queries, k, v, scale, heads, last_keys,
            shared if masked else start, end if masked else shared,
            masked, CAUSAL, HEAD_DIM, BLOCK_N, BLOCK_K,
        )  # fmt: skip

    mass = tl.where(mass == 0, 1.0, mass)
    if weights is not None:
        query_ids = query_ids * tl.num_programs(1) + split
        tl.store(weights + query_ids, peak + tl.log2(mass), rows < q_len)
    result = (total / mass[:, None]).to(out.dtype.element_ty)
    tl.store(out + query_ids[:, None] * HEAD_DIM + dims, result, inside)


@triton.jit
def _attend(
    peak,
    mass,
    total,
    queries,
    k,
    v,
    scale,
    heads,
    last_keys,
    start,
    end,
    MASKED: tl.constexpr,
    CAUSAL: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    """Folds the keys from `start` to `end` into each row's running softmax."""
    lanes, dims = tl.arange(0, BLOCK_N), tl.arange(0, BLOCK_K)[None, :]
    within_block = lanes[:, None] * heads * HEAD_DIM + dims
    for first in range(start, end, BLOCK_N):
        block = tl.cast(first, tl.int64) * heads * HEAD_DIM
        keys, present = first + lanes, dims < HEAD_DIM
        if MASKED:
            present = present & (keys < end)[:, None]
        k_tile = tl.load(k + block + within_block, present, other=0.0)
        scores = tl.dot(queries, tl.trans(k_tile), input_precision="ieee") * scale
        if MASKED:
            visible = (keys < end)[None, :]
            if CAUSAL:
                visible = visible & (keys[None, :] <= last_keys[:, None])
            scores = tl.where(visible, scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        shares, decay = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
        v_tile = tl.load(v + block + within_block, present, other=0.0)
        total *= decay[:, None]
        total = tl.dot(shares.to(v_tile.dtype), v_tile, total, input_precision="ieee")
        mass = mass * decay + tl.sum(shares, 1)
        peak = new_peak
    return peak, mass, total


@triton.jit
def merge_splits(
    parts, weights, out, splits, HEAD_DIM: tl.constexpr, SPLITS: tl.constexpr, DIMS: tl.constexpr
):
    query = tl.program_id(0).to(tl.int64)
    split, dims = tl.arange(0, SPLITS), tl.arange(0, DIMS)
    ids = query * splits + split
    logs = tl.load(weights + ids, split < splits, other=float("-inf"))
    shares = tl.exp2(logs - tl.max(logs, 0))
    inside = (split < splits)[:, None] & (dims < HEAD_DIM)[None, :]
    outputs = tl.load(parts + ids[:, None] * HEAD_DIM + dims[None, :], inside, other=0.0)
    merged = tl.sum(outputs * shares[:, None], 0) / tl.sum(shares, 0)
    tl.store(out + query * HEAD_DIM + dims, merged.to(out.dtype.element_ty), dims < HEAD_DIM)
