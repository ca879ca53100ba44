"""Tells whether a call gave an answer that has passed, at so little cost that timed calls can.

A comparison would bring a second copy of the results into the caches, and torch's operators their
own code. A fingerprint reads only memory that the call has just written, and only so much of it.
"""

import zlib
from typing import Any

import torch
from torch import Tensor

from . import tensors

# By an element's size: its bits as an integer, for `memoryview` and for torch.
_BITS = {1: ("b", torch.int8), 2: ("h", torch.int16), 4: ("i", torch.int32), 8: ("q", torch.int64)}
# Reading one element by itself takes as long as reading this many bytes in a row.
_BYTES_AN_ELEMENT = 512
# Of a result whose bits vary: how many times as far as two that passed it may stray.
_SLACK = 8


def can_be_read(tensor: Tensor) -> bool:
    is_plain = tensors.has_address(tensor) and not (tensor.is_conj() or tensor.is_neg())
    return is_plain and tensor.is_cpu


class Fingerprints:
    def __init__(self, passed: list[Tensor], earlier: list[Tensor], most_bytes: int) -> None:
        """`earlier` passed too, with other bits, or is empty. `most_bytes` are read of a call."""
        self._passed, self._most_bytes = passed, most_bytes // max(len(passed), 1)
        self._earlier = earlier if _kinds(earlier) == _kinds(passed) else passed
        self._kinds = _kinds(passed)
        self._each: dict[tuple[int, tuple[int, ...]], _Whole | _Sample] = {}

    def match(self, results: list[Tensor]) -> bool:
        if _kinds(results) != self._kinds or not all(map(can_be_read, results)):
            return False
        for index, result in enumerate(results):
            key = index, result.stride()
            if key not in self._each:
                self._each[key] = self._make(index, result)
            if not self._each[key].matches(result):
                return False
        return True

    def _make(self, index: int, result: Tensor) -> "_Whole | _Sample":
        passed, earlier = self._passed[index], self._earlier[index]
        # A copy has no gaps, so neither has a tensor with the same strides.
        fits = result.stride() == passed.stride() and passed.nbytes <= self._most_bytes
        if (fits and earlier is passed) or not passed.numel():
            return _Whole(passed)
        return _Sample(passed, earlier, result, self._most_bytes // _BYTES_AN_ELEMENT)


class _Whole:
    def __init__(self, passed: Tensor) -> None:
        self._bytes = passed.nbytes
        self._expected = zlib.crc32(tensors.memory_at(passed, self._bytes))

    def matches(self, result: Tensor) -> bool:
        return zlib.crc32(tensors.memory_at(result, self._bytes)) == self._expected


class _Sample:
    """Elements that are spread evenly. Of a complex one, the real part."""

    def __init__(self, passed: Tensor, earlier: Tensor, result: Tensor, count: int) -> None:
        passed, earlier, result = (
            t.real if t.is_complex() else t for t in (passed, earlier, result)
        )
        self._dtype, size = passed.dtype, passed.element_size()
        self._format, self._integer = _BITS[size]
        places = _places(passed.numel(), count)
        offsets, rest = torch.zeros_like(places), places
        for length, stride in zip(result.shape[::-1], result.stride()[::-1], strict=True):
            offsets, rest = offsets + rest % length * stride, rest // length
        self._offsets, self._bytes = offsets.tolist(), (int(offsets.max()) + 1) * size
        self._expected, other = (
            tensor.view(self._integer).take(places).tolist() for tensor in (passed, earlier)
        )
        apart = self._values(self._expected) - self._values(other)
        self._slack = _SLACK * float(apart.abs().nan_to_num(0.0, 0.0).max())

    def matches(self, result: Tensor) -> bool:
        memory: Any = tensors.memory_at(result, self._bytes)
        bits = list(map(memory.cast(self._format).__getitem__, self._offsets))
        if bits == self._expected or not self._slack:
            return bits == self._expected
        return torch.allclose(self._values(bits), self._values(self._expected), 0.0, self._slack)

    def _values(self, bits: list[int]) -> Tensor:
        return torch.tensor(bits, dtype=self._integer, device="cpu").view(self._dtype).double()


def _places(length: int, count: int) -> Tensor:
    """The two ends, and one at random from each stretch: a fixed step would miss whole columns."""
    step = max(length // max(count, 1), 1)
    starts = torch.arange(0, length, step, device="cpu")
    within = torch.randint(step, starts.shape, generator=torch.Generator(), device="cpu")
    return torch.cat([starts[:1], starts + within, starts[:1] + length]).clamp(max=length - 1)


def _kinds(given: list[Tensor]) -> list[tuple[torch.Size, torch.dtype]]:
    return [(tensor.shape, tensor.dtype) for tensor in given]
