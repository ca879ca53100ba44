"""What a call returned, as memory: outputs that put off their work, exact copies, and poison."""

import ctypes
import sys
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from . import tensors

# Through PyDLL it keeps the GIL, so that no Python thread can finish its work first.
_memcmp = ctypes.PyDLL(None).memcmp
_memcmp.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t]
_MOST_COPIED_ON_DEVICE_BYTES = 256 * 2**20
_PLAIN = (Tensor, torch.nn.Parameter, bool, int, float, complex, str, type(None))


def deferring_type(value: Any) -> type | None:
    """The first type in it whose own code runs when its values are read."""
    kind = type(value)
    if kind in _PLAIN:
        return None
    if isinstance(value, Tensor):
        return None if kind.__torch_dispatch__ is Tensor.__torch_dispatch__ else kind
    if isinstance(value, dict) and kind.__getitem__ is dict.__getitem__:
        return deferring_type(list(value.values()))
    if isinstance(value, tuple | list) and kind.__iter__ in (tuple.__iter__, list.__iter__):
        return next(filter(None, map(deferring_type, value)), None)
    if fields := tensors.tensor_fields(value):
        return deferring_type(fields)
    return None if kind.__module__ == "numpy" else kind


def computed(value: Any) -> Any:
    """The same values, with nothing left to compute."""
    if not deferring_type(value):
        return value
    if isinstance(value, Tensor):
        return torch.empty(value.shape, dtype=value.dtype, device=value.device).copy_(value)
    if isinstance(value, Mapping):
        return {key: computed(value[key]) for key in value}
    if isinstance(value, tuple | list):
        return tuple(map(computed, value))
    if tensors.tensor_fields(value):
        return tensors.map_tensors(computed, value)
    try:
        return torch.as_tensor(value)
    except (TypeError, RuntimeError, ValueError):
        return value  # the check says what is wrong with it


def computing(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments: computed(function(*arguments))


def stored(tensor: Tensor) -> Tensor:
    """What its memory holds, past any method that a subclass or the instance has replaced."""
    if type(tensor) in _PLAIN and not any(hasattr(Tensor, name) for name in vars(tensor)):
        return tensor
    with torch._C.DisableTorchFunctionSubclass():  # type: ignore[no-untyped-call]
        return Tensor.as_subclass(tensor, Tensor)


def as_tensors(value: Any) -> list[Tensor]:
    """Those of its leaves that the check can compare."""
    found = []
    numpy = sys.modules.get("numpy")
    for leaf in tensors.leaves(value):
        if isinstance(leaf, Tensor):
            found.append(stored(leaf))
        elif isinstance(leaf, float):
            found.append(torch.tensor(leaf, dtype=torch.float64))
        elif numpy and isinstance(leaf, numpy.ndarray) and min(leaf.strides, default=0) < 0:
            found.append(torch.as_tensor(leaf.copy()))
        else:
            try:
                found.append(torch.as_tensor(leaf))
            except (TypeError, RuntimeError, ValueError):
                continue
    return found


def copy_of(tensor: Tensor) -> Tensor:
    """Beside the original if there is surely room, and otherwise on the host."""
    tensor = tensor.detach()
    if not tensors.has_address(tensor) or tensor.nbytes > _MOST_COPIED_ON_DEVICE_BYTES:
        tensor = tensors.to_host(tensor)
    return tensor.clone()


def same_bits(these: list[Tensor], copies: list[Tensor]) -> bool:
    return len(these) == len(copies) and all(map(_same_bits, these, copies))


def _same_bits(tensor: Tensor, copy: Tensor) -> bool:
    if tensor.shape != copy.shape or tensor.dtype != copy.dtype:
        return False
    if tensor.device != copy.device or not tensors.is_dense(tensor):
        tensor, copy = tensors.to_host(tensor), copy.cpu()
    if tensor.is_conj() or tensor.is_neg() or tensor.stride() != copy.stride():
        tensor, copy = (t.resolve_conj().resolve_neg().contiguous() for t in (tensor, copy))
    if not tensor.numel():
        return True
    # A copy has no gaps, so neither has a tensor with the same strides.
    if tensor.device.type == "cpu":
        return not _memcmp(tensor.data_ptr(), copy.data_ptr(), tensor.nbytes)
    flat = [t.detach().as_strided((t.numel(),), (1,)).view(torch.uint8) for t in (tensor, copy)]
    return torch.equal(*flat)


def overlap(first: Tensor, second: Tensor) -> bool:
    """Whether their storages do. One that came through NumPy may start inside another."""
    if not (tensors.has_address(first) and tensors.has_address(second)):
        return tensors.share_memory(first, second)
    ours, theirs = first.untyped_storage(), second.untyped_storage()
    return -ours.nbytes() < ours.data_ptr() - theirs.data_ptr() < theirs.nbytes()


def equal_elements(first: Tensor, second: Tensor) -> Tensor:
    return comparable(first) == comparable(second)


def comparable(tensor: Tensor) -> Tensor:
    """float8 has few operators."""
    return tensor.float() if tensor.is_floating_point() and tensor.element_size() == 1 else tensor
