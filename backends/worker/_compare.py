"""Whether an output is close enough to the truth. docs/kernels.md explains the limits."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch

from .._wire import Tolerance


@dataclass(frozen=True)
class _Limits:
    element: float
    norm: float


_LIMITS = {
    torch.float64: _Limits(element=1e-9, norm=1e-10),
    torch.float32: _Limits(element=2e-4, norm=1e-4),
    torch.float16: _Limits(element=1e-2, norm=3e-3),
    torch.bfloat16: _Limits(element=6e-2, norm=2e-2),
}
_FLOAT8_OUTPUT = _Limits(element=0.26, norm=0.1)


def mismatch(
    actual: torch.Tensor,
    expected: torch.Tensor,
    input_dtypes: Iterable[torch.dtype],
    tolerance: Tolerance | None,
) -> str | None:
    """What is wrong with `actual`, or None."""
    if actual.shape != expected.shape:
        return f"has shape {list(actual.shape)}, but the reference has {list(expected.shape)}"
    if not (_is_inexact(actual) or _is_inexact(expected) or tolerance):
        return _describe(actual.long() != expected.long(), actual, expected)
    got, want = _as_float64(actual), _as_float64(expected)
    if want.isnan().any():
        return "cannot be checked: the reference itself gives NaN for these inputs"
    if nans := int(got.isnan().sum()):
        return f"has NaN in {nans} of {got.numel()} elements"
    if (infinite := got.isinf() | want.isinf()).any():
        if problem := _describe(infinite & (got != want), got, want):
            return problem
        got, want = got.masked_fill(infinite, 0), want.masked_fill(infinite, 0)
    error = (got - want).abs()
    if tolerance:
        return _describe(error > tolerance.atol + tolerance.rtol * want.abs(), got, want)
    return _beyond_default(error, got, want, _limits(input_dtypes, expected, actual), actual.dtype)


def _beyond_default(
    error: torch.Tensor, got: torch.Tensor, want: torch.Tensor, limits: _Limits, dtype: torch.dtype
) -> str | None:
    if not want.numel():
        return None
    if dtype.is_floating_point:  # near zero a float's spacing stops shrinking
        error = (error - torch.finfo(dtype).tiny * torch.finfo(dtype).eps).clamp_(min=0)
    # A sum's error follows the size of its terms, which its neighbours show better than it does.
    squares = want.reshape(want.shape or 1).square()
    typical = squares.mean(dim=-1, keepdim=True).clamp_(min=float(squares.mean())).sqrt_()
    too_far = error > limits.element * (want.abs() + typical)
    if problem := _describe(too_far.reshape(want.shape), got, want):
        return problem
    # A few elements can all be small by cancellation, and then their norm means nothing.
    if want.numel() >= 16 and error.norm() > limits.norm * want.norm():
        share = float(error.norm() / want.norm())
        return f"is off by {share:.2%} of the reference's norm; the limit is {limits.norm:.2%}"
    return None


def _limits(
    input_dtypes: Iterable[torch.dtype], expected: torch.Tensor, actual: torch.Tensor
) -> _Limits:
    """From the inputs and the reference, so that a variant cannot gain room by narrowing."""
    if _is_float8(expected.dtype):
        return _FLOAT8_OUTPUT
    # float8 inputs are exact; the error comes from the bfloat16 or wider result.
    dtypes = [torch.bfloat16 if _is_float8(dtype) else dtype for dtype in input_dtypes]
    dtypes = [torch.float32 if dtype == torch.complex64 else dtype for dtype in dtypes]
    if not any(dtype in _LIMITS for dtype in dtypes):
        dtypes = [actual.dtype]
    known = [_LIMITS[dtype] for dtype in (*dtypes, expected.dtype) if dtype in _LIMITS]
    return max(known, key=lambda limits: limits.norm, default=_LIMITS[torch.float32])


def _describe(bad: torch.Tensor, got: torch.Tensor, want: torch.Tensor) -> str | None:
    count = int(bad.sum())
    if not count:
        return None
    distance = (got.double() - want.double()).abs().masked_fill(~bad, -1)
    worst = int(distance.flatten().argmax())
    index, rest = list[int](), worst
    for length in reversed(bad.shape):
        rest, position = divmod(rest, length)
        index.insert(0, position)
    return (
        f"differs from the reference in {count} of {bad.numel()} elements; the worst is at "
        f"{index}: {got.flatten()[worst].item():.6g} for {want.flatten()[worst].item():.6g}"
    )


def _as_float64(tensor: torch.Tensor) -> torch.Tensor:
    return (torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor).double()


def _is_inexact(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _is_float8(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize == 1
