"""What the NKI matmuls share. A strip holds all of K for some columns, a tile of K at a step."""

from typing import Any

import nki.isa as nisa
import nki.language as nl


def load_strip(source: Any, first: int, width: int) -> Any:
    tile_k = nl.tile_size.pmax
    steps = source.shape[0] // tile_k
    strip = nl.ndarray((tile_k, steps, width), dtype=source.dtype, buffer=nl.sbuf)
    for step in range(steps):
        at = step * tile_k
        nisa.dma_copy(dst=strip[:, step, :], src=source[at : at + tile_k, first : first + width])
    return strip


def multiply(stationary: Any, row: int, tile_m: int, moving: Any) -> Any:
    """One tile of the product of two strips, in PSUM."""
    # The first matmul into a fresh PSUM tile overwrites it, and later ones add.
    total = nl.ndarray((tile_m, moving.shape[2]), dtype=nl.float32, buffer=nl.psum)
    for step in range(moving.shape[1]):
        nisa.nc_matmul(
            dst=total, stationary=stationary[:, step, row : row + tile_m], moving=moving[:, step, :]
        )
    return total


def store(total: Any, out: Any, row: int, col: int) -> None:
    tile_m, tile_n = total.shape
    result = nl.ndarray((tile_m, tile_n), dtype=out.dtype, buffer=nl.sbuf)
    nisa.tensor_copy(dst=result, src=total)
    nisa.dma_copy(dst=out[row : row + tile_m, col : col + tile_n], src=result)
