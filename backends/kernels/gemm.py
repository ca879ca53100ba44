"""A @ B.T, with A of m x k and B of n x k as a linear layer stores it.

With `groups`, both have a leading dimension of independent products, as in a mixture of experts.
float8 inputs give a bfloat16 result.
"""

import torch
from torch import Tensor


def inputs(m: int, n: int, k: int, dtype: torch.dtype, groups: int = 1) -> tuple[Tensor, Tensor]:
    leading = (groups,) if groups > 1 else ()
    return torch.randn(*leading, m, k).to(dtype), torch.randn(*leading, n, k).to(dtype)


def reference(a: Tensor, b: Tensor) -> Tensor:
    return a @ b.mT


def flops(m: int, n: int, k: int, groups: int = 1, **_: object) -> int:
    return 2 * groups * m * n * k


def bytes_moved(m: int, n: int, k: int, dtype: torch.dtype, groups: int = 1, **_: object) -> int:
    return groups * ((m + n) * k * dtype.itemsize + m * n * result_dtype(dtype).itemsize)


def result_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.bfloat16 if _is_float8(dtype) else dtype


def matmul_supports(n: int, k: int, dtype: torch.dtype, backend: str, **_: object) -> str | None:
    if not _is_float8(dtype):
        return None
    if backend != "cuda":
        return "PyTorch's float8 matmul is only used on the cuda backend"
    return "cuBLAS needs n and k to be multiples of 16 in float8" if n % 16 or k % 16 else None


def with_unit_scale(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
    return a, b, torch.ones((), device=a.device) if _is_float8(a.dtype) else None


def matmul(a: Tensor, b: Tensor, scale: Tensor | None) -> Tensor:
    """The vendor's library (cuBLAS on NVIDIA), called once for each group."""
    if a.dim() == 3:
        return torch.stack([matmul(*group, scale) for group in zip(a, b, strict=True)])
    if scale is None:
        return a @ b.T
    out = torch._scaled_mm(a, b.T, scale_a=scale, scale_b=scale, out_dtype=torch.bfloat16)
    return out[0] if isinstance(out, tuple) else out  # torch 2.4 and older add the maximum


def grouped_supports(dtype: torch.dtype, groups: int = 1, **_: object) -> str | None:
    if groups == 1:
        return "the shape has no groups"
    return "torch.bmm has no float8" if _is_float8(dtype) else None


def grouped(a: Tensor, b: Tensor) -> Tensor:
    return torch.bmm(a, b.mT)


def _is_float8(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize == 1
