"""A tiled GEMM in NKI."""

from typing import Any

import nki
import nki.isa as nisa
import nki.language as nl
from torch import Tensor

from ..neuron._nki import for_torch, physical_cores
from .nki_tiling import matmul_tiles

__all__ = ["launch", "prepare"]


def _gemm(a_t: Any, b_t: Any, tile_m: int, block_m: int, tile_n: int, cores: int) -> Any:
    k, m = a_t.shape
    n = b_t.shape[1]
    tile_k = nl.tile_size.pmax
    steps = k // tile_k
    out = nl.ndarray((m, n), dtype=a_t.dtype, buffer=nl.shared_hbm)
    own_rows = m // cores
    first_row = 0
    if cores > 1:
        first_row = nl.program_id(0) * own_rows

    for column_tile in range(n // tile_n):
        col = column_tile * tile_n
        b_strip = nl.ndarray((tile_k, steps, tile_n), dtype=b_t.dtype, buffer=nl.sbuf)
        for step in range(steps):
            at = step * tile_k
            nisa.dma_copy(dst=b_strip[:, step, :], src=b_t[at : at + tile_k, col : col + tile_n])

        for block in range(own_rows // block_m):
            top = first_row + block * block_m
            a_strip = nl.ndarray((tile_k, steps, block_m), dtype=a_t.dtype, buffer=nl.sbuf)
            for step in range(steps):
                at = step * tile_k
                nisa.dma_copy(
                    dst=a_strip[:, step, :], src=a_t[at : at + tile_k, top : top + block_m]
                )

            for row_tile in range(block_m // tile_m):
                row = row_tile * tile_m
                # The first matmul into a fresh PSUM tile overwrites it, and later ones add.
                total = nl.ndarray((tile_m, tile_n), dtype=nl.float32, buffer=nl.psum)
                for step in range(steps):
                    nisa.nc_matmul(
                        dst=total,
                        stationary=a_strip[:, step, row : row + tile_m],
                        moving=b_strip[:, step, :],
                    )
                result = nl.ndarray((tile_m, tile_n), dtype=out.dtype, buffer=nl.sbuf)
                nisa.tensor_copy(dst=result, src=total)
                nisa.dma_copy(
                    dst=out[top + row : top + row + tile_m, col : col + tile_n], src=result
                )
    return out


_kernel = for_torch(nki.jit(_gemm))


def prepare(a: Tensor, b: Tensor) -> tuple[Any, ...]:
    """The Tensor engine wants K along the partitions of both operands."""
    (m, k), n = a.shape, b.shape[0]
    tiles = matmul_tiles(m, n, k, a.dtype, physical_cores())
    assert tiles, "`supports` lets through only what can be tiled"
    return a.T.contiguous(), b.T.contiguous(), *tiles


def launch(a_t: Tensor, b_t: Tensor, *tiles: int) -> Any:
    return _kernel(a_t, b_t, *tiles)
