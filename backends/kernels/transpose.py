"""A materialised matrix transpose: no arithmetic, so bandwidth is its only limit."""

import torch
from torch import Tensor


def inputs(rows: int, cols: int, dtype: torch.dtype) -> tuple[Tensor]:
    return (torch.randn(rows, cols).to(dtype),)


def reference(x: Tensor) -> Tensor:
    return x.T


def flops(**_: object) -> int:
    return 0


def bytes_moved(rows: int, cols: int, dtype: torch.dtype) -> int:
    return 2 * rows * cols * dtype.itemsize


def eager(x: Tensor) -> Tensor:
    # contiguous() would return a view of a single row or column, and move nothing.
    return x.T.clone(memory_format=torch.contiguous_format)
