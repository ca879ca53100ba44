"""Tells whether a call gave an answer that has passed, at so little cost that timed calls can.

A comparison would bring a second copy of the results into the caches, and torch's operators their
own code. A fingerprint reads only memory that the call has just written, and only so much of it.
"""

import zlib
from typing import Any

import torch
from torch import Tensor

from . import outputs, tensors
from .tolerance import as_float64

# For `memoryview`, by an element's size. A complex128 is read as two elements.
_FORMATS = {1: "b", 2: "h", 4: "i", 8: "q", 16: "q"}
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
        self._kinds = _kinds(passed)
        self._earlier = earlier if _kinds(earlier) == self._kinds else passed
        self._each: dict[tuple[int, tuple[int, ...]], _Fingerprint] = {}

    def match(self, results: list[Tensor]) -> bool:
        if _kinds(results) != self._kinds or not all(map(can_be_read, results)):
            return False
        for index, result in enumerate(results):
            key = index, result.stride()
            if key not in self._each:
                passed, earlier = self._passed[index], self._earlier[index]
                if not result.stride() == passed.stride() == earlier.stride():  # it has gaps
                    if not outputs.same_bits([result], [passed]):
                        return False
                    passed = earlier = result
                self._each[key] = _Fingerprint(passed, earlier, self._most_bytes)
            if not self._each[key].matches(result):
                return False
        return True


class _Fingerprint:
    """A checksum of a result's memory, or else elements from all over it."""

    def __init__(self, passed: Tensor, earlier: Tensor, most_bytes: int) -> None:
        last = sum(
            (size - 1) * step for size, step in zip(passed.shape, passed.stride(), strict=True)
        )
        length = last + 1 if passed.numel() else 0
        self._bytes, self._dtype = length * passed.element_size(), passed.dtype
        self._step = 0
        if length and (self._bytes > most_bytes or earlier is not passed):
            self._step = _step(passed, length * _BYTES_AN_ELEMENT // max(most_bytes, 1))
        self._expected, self._slack = self._of(passed), 0.0
        if self._step and earlier is not passed:
            apart = self._values(self._expected) - self._values(self._of(earlier))
            self._slack = _SLACK * float(apart.abs().nan_to_num(0.0, 0.0).max())

    def matches(self, result: Tensor) -> bool:
        found = self._of(result)
        if found == self._expected or not self._slack:
            return found == self._expected
        return torch.allclose(self._values(found), self._values(self._expected), 0.0, self._slack)

    def _of(self, tensor: Tensor) -> bytes:
        memory: Any = tensors.memory_at(tensor, self._bytes)
        if not self._step:
            return zlib.crc32(memory).to_bytes(4, "big")
        elements = memory.cast(_FORMATS[self._dtype.itemsize])
        return bytes(elements[:: self._step]) + bytes(elements[-1:])

    def _values(self, elements: bytes) -> Tensor:
        dtype = torch.float64 if self._dtype == torch.complex128 else self._dtype
        return as_float64(torch.frombuffer(bytearray(elements), dtype=dtype))


def _step(tensor: Tensor, about: int) -> int:
    """The golden ratio of a row past whole rows, so that the elements fall in all the columns."""
    row = max((stride for stride in tensor.stride() if 0 < stride <= about), default=1)
    return (about // row * row + int(0.618 * row)) | 1


def _kinds(given: list[Tensor]) -> list[tuple[torch.Size, torch.dtype]]:
    return [(tensor.shape, tensor.dtype) for tensor in given]
