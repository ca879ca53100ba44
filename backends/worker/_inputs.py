"""Seeded inputs."""

import hashlib
import random
import sys
from typing import Any

import torch

from .._wire import Case, Shape
from . import _tensors, _user_code


def make_inputs(case: Case, shape: Shape) -> tuple[Any, ...]:
    function = _user_code.find(case.variant.inputs)
    seed(case.measure.seed)
    return _tensors.as_arguments(_user_code.call_with_shape(function, shape))


def checked_shape(case: Case) -> Shape:
    return case.shape | case.variant.check_with


def seed(value: int) -> None:
    random.seed(value)
    torch.manual_seed(value)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(value)


def checksums(inputs: tuple[Any, ...]) -> list[int]:
    return [_tensors.checksum(tensor) for tensor in _tensors.tensors(inputs)]


def version(case: Case) -> str:
    """Changes with the definition of the inputs, but not with torch's random numbers."""
    source = _user_code.normalised_source(_user_code.find(case.variant.inputs))
    return hashlib.sha256(f"{case.measure.seed}:{source}".encode()).hexdigest()[:12]
