# mypy: disable-error-code="no-untyped-def, untyped-decorator"
"""A transpose in Triton. Square tiles make both the reads and the writes contiguous."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ._triton_tiles import block_for

# Only bits move, so one kernel serves dtypes that Triton or the GPU does not know.
_WORDS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def supports(dtype: torch.dtype, **_: object) -> str | None:
    if dtype.itemsize not in _WORDS:
        return f"the Triton kernel moves elements of up to 8 bytes, not {dtype.itemsize}"
    return None


def launch(x: Tensor) -> Tensor:
    rows, cols = x.shape
    words = x.contiguous().view(_WORDS[x.element_size()])
    out = words.new_empty((cols, rows))
    height, width = block_for(rows, 64), block_for(cols, 64)
    grid = (triton.cdiv(rows, height) * triton.cdiv(cols, width),)
    transpose[grid](words, out, rows, cols, HEIGHT=height, WIDTH=width, num_warps=8)
    return out.view(x.dtype)


@triton.jit
def transpose(x, out, rows, cols, HEIGHT: tl.constexpr, WIDTH: tl.constexpr):
    program, across = tl.program_id(0).to(tl.int64), tl.cdiv(cols, WIDTH)
    row = program // across * HEIGHT + tl.arange(0, HEIGHT)
    col = program % across * WIDTH + tl.arange(0, WIDTH)
    inside = (row < rows)[:, None] & (col < cols)[None, :]
    tile = tl.load(x + row[:, None] * cols + col[None, :], inside)
    tl.store(out + col[None, :] * rows + row[:, None], tile, inside)
